"""Which bot has a conversation, as its journal records it."""

import random
import time
from typing import Any

from habilis.entries import BotState


def new_state(
    first: str, path: str, memory: Any = None, back: str | None = None, hand_overs: int = 0
) -> BotState:
    """Make a bot's state with the present time and a fresh random seed."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return BotState(first, path, now, random.getrandbits(32), memory, back, hand_overs)
