"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from typing import Any

from habilis.errors import HabilisError, UsageError

EXIT_CODES = {"done": 0, "failed": 1, "paused": 3}
EXIT_USAGE = 2
# Control codes, and the marks that reorder text, with which output could pose as a prompt.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: "" if match[0] == "\r" else ascii(match[0])[1:-1], text)


def out(text: str, end: str = "\n") -> None:
    print(safe(text), end=end, flush=True)


def note(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False)
    print(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def fail(error: HabilisError) -> int:
    note(f"habilis: {error}")
    return EXIT_USAGE if isinstance(error, UsageError) else EXIT_CODES["failed"]
