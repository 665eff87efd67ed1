"""Writing to the terminal. Results go to standard output, and all else to standard error."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from habilis.errors import HabilisError, UsageError

EXIT_CODES = {"done": 0, "failed": 1, "paused": 3}
EXIT_USAGE = 2
# Control codes, and the marks that reorder text, with which output could pose as a prompt.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: "" if match[0] == "\r" else ascii(match[0])[1:-1], text)


def out(text: str, end: str = "\n") -> None:
    _write(safe(text) + end)


def note(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print_json_text(json.dumps(value, ensure_ascii=False))


def print_json_text(text: str) -> None:
    _write(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n")


def fail(error: HabilisError) -> int:
    note(f"habilis: {error}")
    return EXIT_USAGE if isinstance(error, UsageError) else EXIT_CODES["failed"]


def fail_on_system_error(error: OSError) -> int:
    """Report a full disk or the like in one line, and return the exit code."""
    place = f"{error.filename}: " if error.filename else ""
    with suppress(OSError):
        note(f"habilis: {place}{error.strerror or error}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return EXIT_CODES["failed"]


def _write(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except OSError as error:
        error.filename = "standard output"
        raise
