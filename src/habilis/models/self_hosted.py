"""A conversation with a model on the user's own server."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from habilis.models.protocol import Context, Piece, ToolUse
from habilis.transcript import Item, ToolSpec

if TYPE_CHECKING:
    from habilis.models.model import RemoteModel


class SelfHostedContext:
    def __init__(self, model: "RemoteModel", system: str, tools: Sequence[ToolSpec]) -> None:
        self._model, self._system, self._tools = model, system, tools
        self._items: list[Item] = []
        self._inner: Context | None = None

    def append(self, item: Item) -> None:
        self._items.append(item)
        if self._inner:
            self._inner.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        pass

    async def reply(
        self, *, stream: bool, use_tools: ToolUse = True
    ) -> AsyncGenerator[Piece, None]:
        if self._inner is None:
            await self._model.server()
            self._inner = self._model.open_native(self._system, self._tools)
            for item in self._items:
                self._inner.append(item)
        async with aclosing(self._inner.reply(stream=stream, use_tools=use_tools)) as pieces:
            async for piece in pieces:
                yield piece
