"""Fills in the typed fields that entries of format 1 lack, from the words that it wrote.

This is done on reading. Steps in a shared database are signed by the home that wrote them, so no
migration may rewrite one. The texts are those of the released format, and must never change.
"""

import msgspec
from msgspec.structs import replace

from habilis.entries import (
    BotActivated,
    BotState,
    CallFinished,
    CallStarted,
    Checkpoint,
    DiscardedReply,
    Entry,
    ErrorKind,
    HandedOver,
    RunEnded,
    ToolModelReply,
)

_IN_DOUBT = (
    "The run was interrupted during this call, so whether it took effect is unknown.",
    "It may still have taken effect.",
)
_KINDS: dict[str, ErrorKind] = {
    "The person declined, so nothing ran. Do not try another way.": "declined",
    "This is an outage, not a fault in the tool, so do not fix or rebuild it.": "outage",
    "was not admitted and cannot be called": "not_admitted",
}


class Upgrader:
    """Upgrades one conversation's entries, given in order. Newer ones pass unchanged."""

    def __init__(self) -> None:
        self._started: set[str] = set()

    def upgrade(self, entry: Entry) -> Entry:
        match entry:
            case CallStarted():
                self._started.add(entry.id)
            case CallFinished(error=str(error), error_kind=None):
                return replace(
                    entry,
                    error_kind=next((_KINDS[text] for text in _KINDS if text in error), "error"),
                    in_doubt=any(text in error for text in _IN_DOUBT),
                    # Nothing says what left, so any call with side effects counts as having sent.
                    sent=entry.id in self._started,
                )
            case RunEnded(error="Interrupted.", reason=None):
                return replace(entry, reason="interrupted")
            case ToolModelReply(role="") | DiscardedReply(role="") if entry.call:
                role = "plan" if entry.key.startswith("ask ") else entry.key.partition(".")[0]
                return replace(entry, role=role)
            case Checkpoint("bot", "seat"):
                return BotActivated(msgspec.convert(entry.value, BotState))
            case Checkpoint("bot", "transfer"):
                return msgspec.convert(entry.value, HandedOver)
        return entry
