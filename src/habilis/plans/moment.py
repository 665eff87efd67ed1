"""A plan's clock and random seed, which are fixed so that a replay takes the same path."""

import os
from datetime import datetime
from typing import NamedTuple

from habilis.gate import CallContext

MOMENT = "moment"


class Moment(NamedTuple):
    now: str
    seed: int


async def moment_of(context: CallContext) -> Moment:
    def present() -> Moment:
        return Moment(datetime.now().astimezone().isoformat(), int.from_bytes(os.urandom(6)))

    return Moment(*await context.note(MOMENT, present))
