"""Which bot has a conversation, as its journal records it."""

import random
import time
from typing import Any

from habilis.entries import BotState
from habilis.store import Journal


def new_seat(
    first: str, path: str, memory: Any = None, back: str | None = None, hand_overs: int = 0
) -> BotState:
    """Make a seat with the present time and a fresh random seed."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return BotState(first, path, now, random.getrandbits(32), memory, back, hand_overs)


def first_bot(journal: Journal) -> str | None:
    """The path with which `Agent.from_bot` takes up that conversation, if it is a bot's."""
    return journal.seat.first if journal.seat else None
