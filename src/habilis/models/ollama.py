"""Speak Ollama's own API, which keeps a model's sampling settings and reports an overflow.

Its Chat Completions endpoint sets the temperature to 1 and drops messages that do not fit.
"""

import re
from base64 import b64encode
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from habilis.errors import ContextOverflow, ModelError
from habilis.models.chat import assistant_message
from habilis.models.codec import (
    Codec,
    Json,
    Reader,
    as_object,
    encode,
    result_text,
    valid_name,
)
from habilis.models.failures import Transient, from_payload
from habilis.models.protocol import ToolChoice
from habilis.models.providers import IMAGES
from habilis.text import Text
from habilis.transcript import Message, Reply, ToolResult, ToolSpec, Usage

if TYPE_CHECKING:
    from habilis.models.transport import Transport

# In tokens. Another size reloads the model, and each token of room costs memory.
FIRST_CONTEXT = 16_384
LARGEST_CONTEXT = 65_536
_TOP_LEVEL_OPTIONS = ("format", "think", "keep_alive", "truncate", "shift")


class _ShowReply(Struct):
    parameters: str = ""
    capabilities: list[str] = []
    model_info: Json | None = None


class _LoadedModel(Struct):
    name: str = ""
    context_length: int = 0


class _PsReply(Struct):
    models: list[_LoadedModel] | None = None


class OllamaModel:
    """What Ollama says of one model, and the context size that its requests ask for."""

    def __init__(self, transport: "Transport", details: _ShowReply, loaded_context: int) -> None:
        info = details.model_info or {}
        self.transport = transport
        self.has_tools = "tools" in details.capabilities
        self.media_types = IMAGES if "vision" in details.capabilities else frozenset()
        self.parameter_count = int(info.get("general.parameter_count") or 0)
        trained = int(info.get(f"{info.get('general.architecture')}.context_length") or 0)
        own = re.search(r"^num_ctx\s+(\d+)", details.parameters, re.MULTILINE)
        wanted = max(int(own[1]) if own else FIRST_CONTEXT, loaded_context)
        self.context = min(wanted, trained or wanted)
        self._largest = min(max(wanted, LARGEST_CONTEXT), trained or wanted)

    @classmethod
    async def find(cls, transport: "Transport", name: str) -> "OllamaModel":
        """Ask the server about a model. Raises ModelError, or ValueError for another reply."""
        try:
            details = await transport.query("/api/show", encode({"model": name}))
        except ModelError as error:
            if error.status != 404:
                raise
            raise ModelError(
                Text("{error}. Fetch it with: ollama pull {name}", error=error, name=name),
                status=404,
            ) from None
        loaded = 0
        with suppress(ModelError, ValueError):  # Ollama's cloud has no such list.
            running = msgspec.json.decode(await transport.query("/api/ps"), type=_PsReply)
            sizes = {model.name: model.context_length for model in running.models or ()}
            loaded = sizes.get(name) or sizes.get(f"{name}:latest", 0)
        return cls(transport, msgspec.json.decode(details, type=_ShowReply), loaded)

    def grow(self, too_small: int) -> bool:
        """Ask for twice the context that overflowed, if the model has that room."""
        self.context = max(self.context, min(too_small * 2, self._largest))
        return self.context > too_small


class OllamaCodec(Codec):
    """Encodes options as sampling settings, except the few that Ollama takes at top level."""

    path = "/api/chat"

    def __init__(
        self,
        provider: str,
        model: str,
        options: Json,
        headers: dict[str, str],
        model_info: OllamaModel,
    ) -> None:
        super().__init__(provider, model, options, headers)
        self._info = model_info
        self._context = 0
        self._is_fixed = False
        self._names: dict[str, str] = {}

    def fields(self, system: str) -> Json:
        sampling = {name: value for name, value in self.options.items() if value is not None}
        top = {name: sampling.pop(name) for name in _TOP_LEVEL_OPTIONS if name in sampling}
        sampling |= sampling.pop("options", {})
        for limit in {"max_tokens", "max_completion_tokens"} & sampling.keys():
            sampling["num_predict"] = sampling.pop(limit)
        if isinstance(stop := sampling.get("stop"), str):
            sampling["stop"] = [stop]
        if effort := sampling.pop("reasoning_effort", None):
            top.setdefault("think", effort != "none" and effort)
        self._is_fixed = "num_ctx" in sampling
        self._context = sampling.setdefault("num_ctx", self._info.context)
        return self.defaults(system) | top | {"options": sampling}

    def defaults(self, system: str) -> Json:
        return {"truncate": False, "shift": False}

    def stream_fields(self, stream: bool) -> Json:
        return {"stream": stream}

    def body(self, history: list[bytes], *, stream: bool, use_tools: ToolChoice) -> bytes:
        if not self._is_fixed and self._context != self._info.context:
            self.change_options(self.options)
        return super().body(history, stream=stream, use_tools=True)  # It has no `tool_choice`.

    def adapt(self, error: ModelError) -> str:
        """Ask for a larger context after an overflow, unless the user fixed its size."""
        overflowed = isinstance(error, ContextOverflow) and not self._is_fixed
        if overflowed and self._info.grow(self._context):
            return f"The model is loaded again, with room for {self._info.context:,} tokens."
        return ""

    def schema_fields(self, schema: Json) -> Json:
        return {"format": schema}

    def tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": msgspec.structs.asdict(tool)}

    def message(self, message: Message) -> bytes:
        images = [b64encode(media.data).decode() for media in message.media]
        entry = {"role": "user", "content": message.text}
        return encode(entry | {"images": images} if images else entry)

    def history_reply(self, reply: Reply) -> bytes:
        """Encode a reply, which is stored in Chat Completions form so both can send it."""
        [stored] = msgspec.json.decode(reply.native or "[{}]")
        thinking = stored.get("reasoning")
        return encode(self._assistant(reply) | ({"thinking": thinking} if thinking else {}))

    def plain_reply(self, reply: Reply) -> bytes:
        return encode(self._assistant(reply))

    def result(self, result: ToolResult) -> bytes:
        called = {"tool_call_id": result.call_id, "tool_name": self._names.get(result.call_id, "")}
        return encode({"role": "tool", "content": result_text(result), **called})

    def reader(self, used_ids: set[str]) -> Reader:
        return _Reader(used_ids, self._context)

    def _assistant(self, reply: Reply) -> Json:
        calls = []
        for call in reply.calls:
            name = self._names[call.id] = valid_name(call.name)
            function = {"name": name, "arguments": as_object(call.arguments) or {}}
            calls.append({"id": call.id, "function": function})
        entry = {"role": "assistant", "content": reply.text}
        return entry | {"tool_calls": calls} if calls else entry


class _Function(Struct, gc=False):
    name: str = ""
    arguments: msgspec.Raw = msgspec.Raw(b"{}")


class _Call(Struct, gc=False):
    function: _Function
    id: str = ""


class _Message(Struct, gc=False):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class _Reader(Reader):
    by_lines = True

    def __init__(self, used_ids: set[str], context: int) -> None:
        super().__init__(used_ids)
        self._context = context
        self._messages: list[_Message] = []
        self._last = _Line()

    def feed_body(self, body: bytes) -> None:
        self.feed([body])

    def feed(self, events: list[bytes]) -> list[str]:
        before = len(self._messages)
        for event in events:
            line = self._last = _decode(event)
            if line.error:
                raise from_payload(line.error)
            if line.message:
                self._messages.append(line.message)
            self.finished = line.done
        return [message.content for message in self._messages[before:] if message.content]

    def reply(self) -> Reply:
        last = self._last
        if not self.finished:
            raise Transient(Text("the stream ended before the reply did"))
        cut_off = last.done_reason == "length"
        if cut_off and last.prompt_eval_count + last.eval_count >= self._context:
            raise ContextOverflow(
                Text("the reply ran past the context of {context:,} tokens", context=self._context)
            )
        for message in self._messages:
            for call in message.tool_calls or ():
                self._add_call(call.id, call.function.name, bytes(call.function.arguments).decode())
        text = "".join(message.content for message in self._messages)
        thinking = "".join(message.thinking for message in self._messages)
        stored = assistant_message(text, self._calls, {"reasoning": thinking})
        native = encode([stored]).decode() if thinking else ""
        return Reply(text, tuple(self._calls), self.usage(), cut_off, native)

    def usage(self) -> Usage:
        return Usage(1, self._last.prompt_eval_count, self._last.eval_count)
