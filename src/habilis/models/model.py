"""A model behind an HTTP API."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from habilis.errors import ModelError, UsageError
from habilis.models.anthropic import AnthropicCodec
from habilis.models.chat import ChatCodec
from habilis.models.codec import Codec, Json, encode
from habilis.models.endpoint import Endpoint
from habilis.models.protocol import Context
from habilis.models.providers import PROVIDERS
from habilis.models.remote import RemoteContext
from habilis.models.responses import ResponsesCodec
from habilis.models.self_hosted import SelfHostedContext, Server, inspect_server
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.models.transport import Transport

MAX_ERROR_CHARACTERS = 4000
_CODECS: dict[str, type[Codec]] = {
    "anthropic": AnthropicCodec,
    "chat": ChatCodec,
    "responses": ResponsesCodec,
}


class RemoteModel:
    """One model at one endpoint, with what has been learnt about it in this process."""

    def __init__(self, provider: str, model: str, endpoint: Endpoint, options: Json) -> None:
        try:
            encode(options)
        except TypeError as error:
            raise UsageError(f"Model options must be JSON values: {error}") from None
        self.name = f"{provider}:{model}"
        self.endpoint = endpoint.base
        self._provider, self._model, self._options = provider, model, options
        self._endpoint = endpoint
        self._server: Server | None = None
        self.wishes: Json = {}
        self.can_force = True
        self.omits_think_tag = False

    def variant(self, model: str | None, wishes: Json) -> "RemoteModel":
        """This model or another, at the same endpoint and with the same key.

        `wishes` are options that give way to the user's own, and to a server that rejects them.
        """
        other = RemoteModel(self._provider, model or self._model, self._endpoint, self._options)
        other.wishes = {name: wishes[name] for name in wishes if name not in self._options}
        return other

    def __repr__(self) -> str:
        return f"<{self.name} at {self.endpoint}>"

    def open(self, system: str, tools: Sequence[ToolSpec]) -> Context:
        if PROVIDERS[self._provider].self_hosted:
            return SelfHostedContext(self, system, tools)
        return self.open_native(system, tools)

    def open_native(
        self,
        system: str,
        tools: Sequence[ToolSpec],
        schema: Json | None = None,
        max_tokens: int | None = None,
    ) -> RemoteContext:
        """A context on the API itself. A `schema` constrains its replies, up to `max_tokens`."""
        provider, ollama = PROVIDERS[self._provider], self._server and self._server.ollama
        given = self._provider, self._model, self.wishes | self._options, self._endpoint.headers
        codec = ollama.codec(*given) if ollama else _CODECS[provider.api](*given)
        if schema:
            codec.options = {"max_tokens": max_tokens} | codec.options | codec.constraint(schema)
        if ollama:
            return RemoteContext(self, codec, ollama.transport, ollama.media_types, system, tools)
        return RemoteContext(self, codec, self._transport, provider.media_types, system, tools)

    async def server(self) -> Server:
        """What a self-hosted server is and can do. It is asked until it has answered once."""
        if self._server is None:
            try:
                server = await inspect_server(self._endpoint, self._provider, self._model)
            except ModelError as error:
                raise self.for_person(error) from None
            self._server = self._server or server
        return self._server

    def for_person(self, error: ModelError) -> ModelError:
        """The error with the model's name and without credentials, fit to be shown and stored."""
        message = f"{self.name}: {self._endpoint.redact(str(error))}"[:MAX_ERROR_CHARACTERS]
        return type(error)(message, status=error.status, code=error.code)

    @cached_property
    def _transport(self) -> "Transport":
        from habilis.models.transport import Transport

        return Transport(self._endpoint)
