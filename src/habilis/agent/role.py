"""What an agent is within one conversation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from habilis.entries import BotActivated
from habilis.gate import Catalog, Gate
from habilis.loop import Loop, Prefix
from habilis.settings import Settings

ReadOutput = Callable[[str], Any] | None


@dataclass
class Role:
    """A plain agent's is always the same. A bot's depends on the conversation."""

    catalog: Catalog
    prefix: Prefix
    settings: Settings

    @property
    def notes(self) -> tuple[BotActivated, ...]:
        """What the journal must hold for another process to take up the same role."""
        return ()

    def worded(self, request: str) -> str:
        """The person's words as the model is to read them."""
        return request

    def loop(self, gate: Gate, max_rounds: int, read_output: ReadOutput) -> Loop:
        return Loop(gate, self.prefix, max_rounds, read_output)
