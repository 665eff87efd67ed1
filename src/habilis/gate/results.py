"""Recording a call's outcome, and wording it for the model."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from habilis import call_ids
from habilis.constants import MAX_SHOWN
from habilis.entries import CallFinished, ErrorKind
from habilis.errors import (
    CallRefused,
    CutOff,
    Declined,
    HabilisError,
    ModelError,
    NotAdmitted,
    Outage,
    Rejected,
    ToolError,
    UsageError,
)
from habilis.filesystem import atomic_write, make_private_folders
from habilis.gate.approval import Paused
from habilis.store import Journal
from habilis.text import Text, joined, message_of, model_text
from habilis.values import as_text, clip

MAX_ERROR = 8_000
MAX_FILES_NAMED = 20

UNKNOWN = (
    "The run was interrupted during this call, so whether it took effect is unknown. "
    "It was not run again. Check, or ask the person, before repeating it."
)
INTERRUPTED_CALL = Text(
    "The run was interrupted during this call, so whether it took effect is unknown. It was not "
    "run again. Check before you repeat it."
).to_model(UNKNOWN)
DECLINED = "The person declined, so nothing ran. Do not try another way."
_KINDS: dict[type[Exception], ErrorKind] = {
    Declined: "declined",
    Outage: "outage",
    NotAdmitted: "not_admitted",
}


def save_whole(result: Any, folder: Path) -> str:
    """Save a result that is too long to show, and return the file's path."""
    make_private_folders(folder)
    path = folder / f"whole-result.{'txt' if isinstance(result, str) else 'json'}"
    with atomic_write(path, private=True) as draft:
        draft.write_text(as_text(result), encoding="utf-8")
    return str(path)


def for_model(call: CallFinished, files: list[str], has_plans: bool) -> str:
    """Return the text that the model reads as a call's result."""
    if (error := call.error_for_model) is not None:
        return error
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

    def __init__(self, before: Text | str, now: Text | str) -> None:
        super().__init__(
            Text(
                "This cannot be resumed: it went on to {before} before, and to {now} now. Nothing "
                "more was run.",
                before=before,
                now=now,
            )
        )


def failed_call(call_id: str, name: str, arguments: Any, error: str) -> CallFinished:
    """Return the outcome of a call that is refused without being run."""
    return CallFinished(call_id, name, arguments, error=error, error_kind="error")


def refused_call(call_id: str, name: str, arguments: Any, refusal: CallRefused) -> CallFinished:
    """Return the outcome of a call that `before_call` refused."""
    error = str(refused(explain(refusal))).rstrip()
    return CallFinished(call_id, name, arguments, error=error, error_kind="refused")


def refused(reason: Text | str) -> Text:
    """Say that `before_call` refused a call."""
    return joined(" ", [Text("The application refused this call, so it was not run."), reason])


def with_doubt(error: Text | str) -> Text:
    """Add to an error that the call may have taken effect."""
    separator = " " if model_text(error).endswith(".") else ". "
    return joined(separator, [error, Text("It may still have taken effect.")])


def with_failure(
    call: CallFinished, failure: Exception, *, sent: bool, repeatable: bool
) -> CallFinished:
    """Add a failure to a call's outcome.

    Once a request has been sent, only the server's own refusal settles what became of it.
    """
    error = explain(failure)
    kind = next((kind for base, kind in _KINDS.items() if isinstance(failure, base)), "error")
    call = replace(call, error=error, error_kind=kind)
    if repeatable:
        return call
    if isinstance(failure, CutOff) or (sent and not isinstance(failure, Rejected)):
        call = replace(call, error=str(with_doubt(error)), in_doubt=True)
    return replace(call, sent=sent)


def ends_the_run(failure: Exception, *, composite: bool) -> bool:
    """Tell whether a failure is past the model's help, as a spent budget or a full disk is."""
    if isinstance(failure, ModelError | UsageError):
        return composite  # From a user's function, it is about an agent of their own.
    return isinstance(failure, Paused | HabilisError) and not isinstance(failure, ToolError)


def explain(error: Exception) -> str:
    """Word an exception for the model, within a bounded length."""
    is_own = isinstance(error, ToolError)
    text = model_text(message_of(error)) if is_own else f"{type(error).__name__}: {error}"
    return clip(text, MAX_ERROR).encode(errors="replace").decode()


def fatal_failure(call: CallFinished, journal: Journal) -> CallFinished | None:
    """Find the call, or one that it made, that the user declined or whose outcome is unknown."""
    for failure in journal.fatal.values():
        if failure.id == call.id or call_ids.is_under(failure.id, call.id):
            return failure
    return None
