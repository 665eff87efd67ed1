"""Failures that nothing may carry on past as though they were ordinary."""

from habilis.entries import CallFinished
from habilis.errors import ToolError
from habilis.store import Journal

UNKNOWN = (
    "The run was interrupted during this call, so whether it took effect is unknown. "
    "It was not run again. Check, or ask the person, before repeating it."
)
MAY_HAVE_RUN = "It may still have taken effect."
DECLINED = "The person declined, so nothing ran. Do not try another way."


class Diverged(ToolError):
    """A resumed call asked for something other than what its journal holds."""

    def __init__(self, before: str, now: str) -> None:
        super().__init__(
            f"This cannot be resumed: it went on to {before} before, and to {now} now. "
            "Nothing more was run."
        )


def in_doubt(call: CallFinished) -> bool:
    return call.error is not None and (UNKNOWN in call.error or MAY_HAVE_RUN in call.error)


def grave_failure(call: CallFinished, journal: Journal) -> CallFinished | None:
    """The call, or one that it made, that the person declined or whose outcome is unknown."""
    if in_doubt(call) or DECLINED in (call.error or ""):
        return call
    number = 1
    while inner := journal.finished.get(f"{call.id}.{number}"):
        if found := grave_failure(inner, journal):
            return found
        number += 1
    return None
