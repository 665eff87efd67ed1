"""Use a self-hosted model, falling back to constrained decoding where its tool calls fail."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from habilis.errors import ContextOverflow, EmptyReply, MalformedCall, ModelError
from habilis.models.codec import Codec, Json
from habilis.models.endpoint import Endpoint
from habilis.models.failures import Transient
from habilis.models.ollama import OllamaCodec, OllamaModel
from habilis.models.protocol import ModelContext, ReplyPiece, ToolChoice
from habilis.models.remote import RemoteModel
from habilis.models.written_calls import written_calls
from habilis.transcript import Item, Reply, ToolSpec

if TYPE_CHECKING:
    from habilis.models.transport import Transport


# Under this many parameters, a model's own tool calling is too unreliable to be tried first.
SMALL_MODEL_PARAMETERS = 5e9
# What llama.cpp, vLLM, LM Studio and Ollama give as a model's owner.
_CONSTRAINING_OWNERS = {"llamacpp", "vllm", "organization_owner", "library"}
_BILLIONS = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", re.IGNORECASE)


class SelfHostedModel(RemoteModel):
    """A model on the user's own server, which is asked what it is and what it can do."""

    _server: "_ServerInfo | None" = None

    def open(self, system: str, tools: Sequence[ToolSpec]) -> ModelContext:
        if self._server and not self._server.can_constrain:  # There is nothing to fall back on.
            return self.open_native(system, tools)
        return _SelfHostedContext(self, system, tools)

    async def server(self) -> "_ServerInfo":
        """Ask the server what it can do, and keep its first answer."""
        if self._server is None:
            try:
                server = await _inspect_server(self._endpoint, self._provider, self._model)
            except ModelError as error:
                raise self.redacted(error) from None
            self._server = self._server or server
        return self._server

    def _api(self, options: Json) -> tuple[Codec, "Transport", frozenset[str]]:
        if not (self._server and (ollama := self._server.ollama)):
            return super()._api(options)
        codec = OllamaCodec(self._provider, self._model, options, self._endpoint.headers, ollama)
        return codec, ollama.transport, ollama.media_types


class _SelfHostedContext:
    """Uses the API's own tool calling until that fails, and then constrained decoding.

    A small model, or one with no tool calling, is constrained from the start.
    """

    def __init__(self, model: SelfHostedModel, system: str, tools: Sequence[ToolSpec]) -> None:
        self._model, self._system, self._declared = model, system, tools
        self._tools = {tool.name: tool for tool in tools}
        self._items: list[Item] = []
        self._native: ModelContext | None = None
        self._calling_failed = False

    def append(self, item: Item) -> None:
        self._items.append(item)
        if self._native:
            self._native.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        self._tools |= {tool.name: tool for tool in tools}

    async def reply(
        self, *, stream: bool, use_tools: ToolChoice = True
    ) -> AsyncGenerator[ReplyPiece, None]:
        server = await self._server_info()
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
                if not (
                    refused and self._tools and (server := await self._server_info()).can_constrain
                ):
                    raise
        from habilis.models.constrained import ConstrainedTurn  # Most models never need it.

        turn = ConstrainedTurn(self._model, self._system, self._items, server.is_small)
        async with aclosing(turn.reply([*self._tools.values()], stream, use_tools)) as pieces:
            async for piece in pieces:
                small = server.is_small
                yield replace(piece, small_model=small) if isinstance(piece, Reply) else piece

    async def _server_info(self) -> "_ServerInfo":
        """Ask the server what it is, unless that would only cost a hosted service's round trip."""
        is_local_with_tools = self._tools and self._model.endpoint.startswith("http:")
        if is_local_with_tools or self._calling_failed or self._model.name.startswith("ollama:"):
            return await self._model.server()
        return _ServerInfo()

    async def _native_reply(
        self, stream: bool, use_tools: ToolChoice
    ) -> AsyncGenerator[ReplyPiece, None]:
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


class _ServerInfo(NamedTuple):
    """What a server can do, and what it says of the model."""

    can_constrain: bool = False
    is_small: bool = False
    has_tools: bool = True
    ollama: OllamaModel | None = None


class _Meta(Struct):
    n_params: int = 0


class _ListedModel(Struct):
    id: str = ""
    owned_by: str | None = None
    meta: _Meta | None = None


class _ModelList(Struct):
    data: list[_ListedModel]


class _Version(Struct):
    version: str


async def _inspect_server(endpoint: Endpoint, provider: str, model: str) -> _ServerInfo:
    """Ask the server about itself. One that does not say is taken for plain Chat Completions.

    Raises Transient if Ollama cannot be reached, and ModelError if it lacks the model.
    """
    from habilis.models.transport import Transport

    if provider == "ollama":
        transport = Transport(endpoint, endpoint.base.removesuffix("/v1"))
        try:
            msgspec.json.decode(await transport.query("/api/version"), type=_Version)
        except (ModelError, ValueError) as error:  # A gateway may pass on only /v1.
            if isinstance(error, Transient) and error.status is None:
                raise
        else:
            with suppress(ValueError):
                ollama = await OllamaModel.find(transport, model)
                is_small = 0 < ollama.parameter_count < SMALL_MODEL_PARAMETERS
                return _ServerInfo(True, is_small, ollama.has_tools, ollama)
    try:
        listed = msgspec.json.decode(
            await Transport(endpoint).query("/models"), type=_ModelList
        ).data
    except (ModelError, ValueError):
        return _ServerInfo()
    if not any(entry.owned_by in _CONSTRAINING_OWNERS for entry in listed):
        return _ServerInfo()
    # llama.cpp serves its one model under any name.
    served = next(
        (entry for entry in listed if entry.id == model or len(listed) == 1), _ListedModel()
    )
    sizes_in_name = _BILLIONS.findall(f"{model} {served.id}")
    size = served.meta.n_params if served.meta else max(map(float, sizes_in_name), default=0) * 1e9
    return _ServerInfo(True, 0 < size < SMALL_MODEL_PARAMETERS)
