"""The agent that `Agent.from_bot` returns."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from habilis.agent import Agent
from habilis.bots.cast import Cast
from habilis.bots.listing import find_bot
from habilis.bots.role import BotRole
from habilis.bots.seats import new_seat
from habilis.settings import load_settings
from habilis.store import Journal


class BotAgent(Agent):
    """A conversation that `bot` began stays with the bot that it was last handed to."""

    def __init__(self, bot: str | os.PathLike[str], **options: Any) -> None:
        home = Path(load_settings(home=options.get("home")).home)
        self._given = options | {"tools": list(options.get("tools", ()))}
        self._cast = Cast(home, self._given)
        self.bot = self._cast.bot(find_bot(bot, home))
        super().__init__(**self._cast.agent_options(self.bot))
        self._cast.keep(self.bot, self)

    def role_in(self, journal: Journal, resuming: bool = False) -> BotRole:
        seat, path = journal.seat, str(self.bot.path)
        if seat is None or seat.first != path:
            seat = new_seat(path, path)
        return self._cast.role(seat if resuming else replace(seat, hand_overs=0))

    def _rebuilt(self, toolset: str, bot: str | None) -> "BotAgent":
        return BotAgent(self.bot.path, **self._given | {"toolset": toolset})
