"""What the loop asks of a model."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from habilis.events import Notice, Retrying, TextDelta
from habilis.transcript import Item, Reply, ToolSpec, Usage

# A `Usage` stands for a reply that was paid for and is not the one that is returned.
Piece = TextDelta | Retrying | Notice | Usage | Reply
# Whether the model may call tools, or the name of the one that it is to call.
ToolUse = bool | str


class Context(Protocol):
    """One model's view of a conversation. It only grows, and each item is encoded once."""

    def append(self, item: Item) -> None: ...

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """Take note of tools outside the array, which the model is being told of in words."""

    def reply(self, *, stream: bool, use_tools: ToolUse = True) -> AsyncGenerator[Piece, None]:
        """Ask for the next reply, which is the last piece yielded and is not yet appended.

        Text deltas come only with `stream`. Without `use_tools` the model is told to call
        nothing, while the tools array stays as it was. A named tool is forced only where the
        server allows that, so the caller must check the reply. Raises `ModelError`.
        """


class Model(Protocol):
    @property
    def name(self) -> str:
        """As the user writes it: `provider:model`."""

    @property
    def endpoint(self) -> str:
        """Where requests go, without credentials."""

    def open(self, system: str, tools: Sequence[ToolSpec]) -> Context: ...
