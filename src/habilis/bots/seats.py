"""Which bot has a conversation, as its journal records it."""

import random
import time
from typing import Any

import msgspec

from habilis.entries import Asked, Entry, Noted
from habilis.store import Journal

# Notes about the conversation as a whole go under this in place of a call's id.
OWNER = "bot"


class Seat(msgspec.Struct, frozen=True):
    """All that a bot's system prompt depends on, so that it stays the same in any process.

    `first` is the path of the bot that the person named, and `path` that of the present one.
    `back` is the dispatcher to which it may hand back. `hand_overs` counts within one run.
    """

    first: str
    path: str
    memory: Any = None
    back: str | None = None
    hand_overs: int = 0
    now: str = msgspec.field(default_factory=lambda: time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
    seed: int = msgspec.field(default_factory=lambda: random.getrandbits(32))

    @property
    def note(self) -> Noted:
        return Noted(OWNER, "seat", msgspec.to_builtins(self))


def seat_in(journal: Journal) -> Seat | None:
    """None unless the conversation's latest run was a bot's."""
    for entry in reversed(journal.entries):
        if is_seat(entry):
            assert isinstance(entry, Noted)
            return msgspec.convert(entry.value, Seat)
        if isinstance(entry, Asked):
            break
    return None


def first_bot(journal: Journal) -> str | None:
    """The path with which `Agent.from_bot` takes up that conversation, if it is a bot's."""
    seat = seat_in(journal)
    return seat.first if seat else None


def is_seat(entry: Entry) -> bool:
    return isinstance(entry, Noted) and (entry.call, entry.key) == (OWNER, "seat")
