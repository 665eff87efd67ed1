"""A conversation with a model on the user's own server, whose tool calling may be weak."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from habilis.errors import ContextOverflow, EmptyReply, MalformedCall, ModelError
from habilis.models.constrained import ConstrainedTurn
from habilis.models.protocol import Context, Piece, ToolUse
from habilis.models.servers import Server
from habilis.models.written_calls import written_calls
from habilis.transcript import Item, Reply, ToolSpec

if TYPE_CHECKING:
    from habilis.models.model import RemoteModel


class SelfHostedContext:
    """Uses the API's own tool calling until that fails, and then constrained decoding.

    A small model, or one with no tool calling, is constrained from the start.
    """

    def __init__(self, model: "RemoteModel", system: str, tools: Sequence[ToolSpec]) -> None:
        self._model, self._system, self._declared = model, system, tools
        self._tools = {tool.name: tool for tool in tools}
        self._items: list[Item] = []
        self._native: Context | None = None
        self._calling_failed = False

    def append(self, item: Item) -> None:
        self._items.append(item)
        if self._native:
            self._native.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        self._tools |= {tool.name: tool for tool in tools}

    async def reply(
        self, *, stream: bool, use_tools: ToolUse = True
    ) -> AsyncGenerator[Piece, None]:
        server = await self._server()
        weak = server.is_small or not server.has_tools or self._calling_failed
        if not (self._tools and server.can_constrain and weak):
            try:
                async with aclosing(self._native_reply(stream, use_tools)) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except ModelError as error:
                refused = _refuses_tools(error)
                self._calling_failed |= refused or isinstance(error, EmptyReply | MalformedCall)
                if not (refused and self._tools and (server := await self._server()).can_constrain):
                    raise
        turn = ConstrainedTurn(self._model, self._system, self._items, server.is_small)
        async with aclosing(turn.reply([*self._tools.values()], stream, use_tools)) as pieces:
            async for piece in pieces:
                small = server.is_small
                yield replace(piece, small_model=small) if isinstance(piece, Reply) else piece

    async def _server(self) -> Server:
        """Ask the server what it is, unless that would only cost a hosted service's round trip."""
        is_near = self._tools and self._model.endpoint.startswith("http:")
        if is_near or self._calling_failed or self._model.name.startswith("ollama:"):
            return await self._model.server()
        return Server()

    async def _native_reply(self, stream: bool, use_tools: ToolUse) -> AsyncGenerator[Piece, None]:
        if self._native is None:
            self._native = self._model.open_native(self._system, self._declared)
            for item in self._items:
                self._native.append(item)
        async with aclosing(self._native.reply(stream=stream, use_tools=use_tools)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Reply) and not piece.calls:
                    self._calling_failed |= bool(written_calls(piece.text, self._tools))
                yield piece


def _refuses_tools(error: ModelError) -> bool:
    """Whether the request's tools may be what was rejected, as when a server's parser is off.

    vLLM and Ollama answer that with 400, and llama.cpp with 500.
    """
    return error.status in (400, 500) and not isinstance(error, ContextOverflow)
