"""A call's outcome as the model reads it."""

import re
from pathlib import Path
from typing import Any

import msgspec

from habilis.entries import CallFinished, ErrorKind
from habilis.errors import Declined, NotAdmitted, Outage, ToolError
from habilis.store import Journal
from habilis.store.filesystem import atomic_write, make_private_folders

MAX_SHOWN = 12_000
MAX_ERROR = 8_000
MAX_FILES_NAMED = 20
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)

UNKNOWN = (
    "The run was interrupted during this call, so whether it took effect is unknown. "
    "It was not run again. Check, or ask the person, before repeating it."
)
MAY_HAVE_RUN = "It may still have taken effect."
DECLINED = "The person declined, so nothing ran. Do not try another way."
_KINDS: dict[type[Exception], ErrorKind] = {
    Declined: "declined",
    Outage: "outage",
    NotAdmitted: "not_admitted",
}


def as_text(result: Any) -> str:
    """A sentence stays a sentence. All else is JSON, so 0, false, [] and null stay distinct."""
    return result if isinstance(result, str) and result else msgspec.json.encode(result).decode()


def json_in(reply: str) -> Any:
    """The value in a reply that was to be only JSON, fenced or not. Raises ValueError."""
    fenced = None if reply.lstrip().startswith(("{", "[", '"')) else _FENCED.search(reply)
    try:
        return msgspec.json.decode(fenced[1] if fenced else reply)
    except RecursionError:
        raise ValueError("the JSON nests too deep") from None


def clip(text: str, limit: int) -> str:
    """The start and the end of a text, in about `limit` characters."""
    if len(text) <= limit:
        return text
    head, tail = limit * 3 // 4, limit // 4
    return (
        f"{text[:head]}[… {len(text) - head - tail:,} characters cut …]{text[len(text) - tail :]}"
    )


def save_whole(result: Any, folder: Path) -> str:
    """Keep a result that is too long to show, and return the file's path."""
    make_private_folders(folder)
    path = folder / f"whole-result.{'txt' if isinstance(result, str) else 'json'}"
    with atomic_write(path, private=True) as draft:
        draft.write_text(as_text(result), encoding="utf-8")
    return str(path)


def for_model(call: CallFinished, files: list[str], has_plans: bool) -> str:
    if call.error is not None:
        return call.error
    text = as_text(call.result)
    if len(text) > MAX_SHOWN:
        items = f", {len(call.result):,} items" if isinstance(call.result, list | dict) else ""
        plan = f', and is result("{call.id}") in run_plan' if has_plans else ""
        text = (
            f"{clip(text, MAX_SHOWN // 3)}\n[A preview. The whole result ({len(text):,} "
            f"characters{items}) is in the last file below{plan}.]"
        )
    if unnamed := [path for path in files if path not in text]:
        text += f"\n[Files made: {', '.join(unnamed[-MAX_FILES_NAMED:])}]"
    return text


class Diverged(ToolError):
    """A resumed call asked for something other than what its journal holds."""

    def __init__(self, before: str, now: str) -> None:
        super().__init__(
            f"This cannot be resumed: it went on to {before} before, and to {now} now. "
            "Nothing more was run."
        )


def failed_call(call_id: str, name: str, arguments: Any, error: str) -> CallFinished:
    """Return the outcome of a call that is refused without being run."""
    return CallFinished(call_id, name, arguments, error=error, error_kind="error")


def error_kind(failure: Exception) -> ErrorKind:
    return next((kind for base, kind in _KINDS.items() if isinstance(failure, base)), "error")


def fatal_failure(call: CallFinished, journal: Journal) -> CallFinished | None:
    """The call, or one that it made, that the person declined or whose outcome is unknown."""
    within = (each for each in journal.grave.values() if f"{each.id}.".startswith(f"{call.id}."))
    return next(within, None)
