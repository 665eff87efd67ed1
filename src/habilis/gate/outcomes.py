"""What kind of failure a call had, and which failures nothing may carry on past."""

from typing import Any

from habilis.entries import CallFinished, ErrorKind
from habilis.errors import Declined, NotAdmitted, Outage, ToolError
from habilis.store import Journal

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


def grave_failure(call: CallFinished, journal: Journal) -> CallFinished | None:
    """The call, or one that it made, that the person declined or whose outcome is unknown."""
    within = (each for each in journal.grave.values() if f"{each.id}.".startswith(f"{call.id}."))
    return next(within, None)
