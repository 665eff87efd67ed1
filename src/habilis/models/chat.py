"""Speak Chat Completions, as OpenAI defined it and as other servers vary it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from habilis.errors import MalformedCall, Refusal
from habilis.literals import float_or_literal
from habilis.models.codec import (
    Codec,
    Json,
    Reader,
    arguments_text,
    as_object,
    data_url,
    encode,
    result_text,
    valid_function,
)
from habilis.models.failures import Transient, from_payload
from habilis.models.providers import PDF
from habilis.text import Text
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult, ToolSpec, Usage


class ChatCodec(Codec):
    """Encodes Chat Completions requests, with the variations that some providers need."""

    path = "/chat/completions"

    def defaults(self, system: str) -> Json:
        if self.provider == "openrouter" and self.model.startswith("anthropic/"):
            return {"cache_control": {"type": "ephemeral"}}  # Claude caches only when asked
        return {}

    def stream_fields(self, stream: bool) -> Json:
        fields = super().stream_fields(stream)
        if stream and "stream_options" not in self.options:
            fields["stream_options"] = {"include_usage": True}
        return fields

    def tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": msgspec.structs.asdict(tool)}

    def forced_choice(self, name: str) -> Json:
        return {"type": "function", "function": {"name": name}}

    def schema_fields(self, schema: Json) -> Json:
        wanted = {"name": "reply", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def message(self, message: Message) -> bytes:
        if not message.media:
            return encode({"role": "user", "content": message.text})
        text = [{"type": "text", "text": message.text}] if message.text else []
        return encode({"role": "user", "content": [*map(self._media, message.media), *text]})

    def plain_reply(self, reply: Reply) -> bytes:
        message = assistant_message(reply.text, reply.calls, self._required_fields())
        if reply.calls and self.provider == "gemini":  # It refuses a call that has no signature.
            unsigned = {"thought_signature": "skip_thought_signature_validator"}
            message["tool_calls"][0]["extra_content"] = {"google": unsigned}
        return encode(message)

    def result(self, result: ToolResult) -> bytes:
        return encode(
            {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
        )

    def reader(self, used_ids: set[str]) -> Reader:
        return _Reader(used_ids, self._required_fields())

    def _required_fields(self) -> Json:
        """Return the fields that this provider wants in every assistant message."""
        return {"reasoning_content": ""} if self.provider == "deepseek" else {}

    def _media(self, media: Media) -> Json:
        if media.media_type == PDF and self.provider != "gemini":  # it has no `file` part
            return {"type": "file", "file": {"filename": media.name, "file_data": data_url(media)}}
        return {"type": "image_url", "image_url": {"url": data_url(media)}}


def assistant_message(text: str, calls: Sequence[ToolCall], more_fields: Json) -> Json:
    """Build an assistant's message for the history."""
    return _assistant(text, [*map(_call, calls)], more_fields)


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": valid_function(call)}


def _assistant(content: str | list[Json], calls: list[Json], echoed: Json) -> Json:
    if calls:
        return {"role": "assistant", "content": content or None, "tool_calls": calls, **echoed}
    return {"role": "assistant", "content": content, **echoed}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _CacheCounts(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cost: Any = None
    prompt_tokens_details: _CacheCounts | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk, float_hook=float_or_literal).decode
_EMPTY_DELTA = _Delta()


class _PartialCall:
    """A tool call that is still arriving."""

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.extra_content: Json = {}

    def is_continued_by(self, call_id: str, name: str, arguments: str) -> bool:
        if (call_id and self.id and call_id != self.id) or (name and self.name not in ("", name)):
            return False
        # With no id or index to go by, a second object after a whole one is a second call.
        restarts = name and arguments.startswith("{")
        return not (restarts and as_object("".join(self.arguments)) is not None)


class _Reader(Reader):
    def __init__(self, used_ids: set[str], echoed: Json) -> None:
        super().__init__(used_ids)
        self._echoed = echoed
        self._text: list[str] = []
        self._other_parts: list[Json] = []
        self._pieces: dict[str, list[str]] = {}
        self._partial_calls: list[_PartialCall] = []
        self._usage = _Usage()
        self._finish_reason = ""
        self._streamed = True

    def feed_body(self, body: bytes) -> None:
        self._streamed = False
        self.feed([body])
        self.finished = True

    def feed(self, events: list[bytes]) -> list[str]:
        known = len(self._text)
        for event in events:
            if event == b"[DONE]":
                self.finished = True
                break
            chunk = _decode(event)
            if chunk.error:
                raise from_payload(chunk.error)
            if chunk.usage:
                self._usage = chunk.usage  # some servers send running totals
            for choice in chunk.choices or ():
                if choice.index:
                    continue
                if choice.error:
                    raise from_payload(choice.error)
                if choice.finish_reason:
                    self._finish_reason = choice.finish_reason
                if delta := choice.delta or choice.message:
                    if (text := delta.content) and isinstance(text, str):
                        self._text.append(text)
                        delta.content = None
                    if delta != _EMPTY_DELTA:
                        self._read_other_fields(delta)
        return self._text[known:]

    def _read_other_fields(self, delta: _Delta) -> None:
        for call in delta.tool_calls or ():
            self._read_call(call)
        if isinstance(delta.content, list):
            for part in delta.content:
                self._read_part(part)
        for field in ("refusal", "reasoning", "reasoning_content"):
            if (piece := getattr(delta, field)) is not None:
                self._pieces.setdefault(field, []).append(piece)
        for detail in delta.reasoning_details or ():
            self._read_reasoning_detail(detail)
        if delta.extra_content:
            self._echoed["extra_content"] = delta.extra_content

    def _read_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call_id = "" if delta.id is None else str(delta.id)
        name, arguments = function.name or "", arguments_text(function.arguments)
        partial = self._newest_partial(delta.index) if self._streamed else None
        if partial is None or not partial.is_continued_by(call_id, name, arguments):
            self._partial_calls.append(partial := _PartialCall(delta.index))
        partial.id, partial.name = partial.id or call_id, partial.name or name
        partial.arguments.append(arguments)
        partial.extra_content = delta.extra_content or partial.extra_content

    def _newest_partial(self, index: int | None) -> _PartialCall | None:
        return next(
            (
                partial
                for partial in reversed(self._partial_calls)
                if index in (None, partial.index)
            ),
            None,
        )

    def _read_part(self, part: Json) -> None:
        last = self._other_parts[-1] if self._other_parts else {}
        if part.get("type") == "text":
            if text := part.get("text"):
                self._text.append(str(text))
        elif self._streamed and "thinking" in part and "thinking" in last:
            last["thinking"] += part.pop("thinking")
            last.update(part)
        else:
            self._other_parts.append(part)

    def _read_reasoning_detail(self, detail: Json) -> None:
        """Join a reasoning block that OpenRouter streams in pieces but signs whole."""
        details = self._echoed.setdefault("reasoning_details", [])
        last = details[-1] if details and self._streamed else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            detail.get("type", "")
        )
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            details.append(detail)

    def reply(self) -> Reply:
        for field, pieces in self._pieces.items():
            self._echoed[field] = "".join(pieces)
        self._check_ending(self._echoed.pop("refusal", ""))
        calls: list[Json] = []
        for partial in self._partial_calls:
            if not partial.name and not any(partial.arguments):
                # Gemini may send a call's signature as if it were a further call.
                if calls and partial.extra_content:
                    calls[-1].setdefault("extra_content", partial.extra_content)
            elif call := self._add_call(partial.id, partial.name, "".join(partial.arguments)):
                extra = {"extra_content": partial.extra_content} if partial.extra_content else {}
                calls.append(_call(call) | extra)
        text = "".join(self._text)
        parts = self._other_parts and [*self._other_parts, {"type": "text", "text": text}]
        native = encode([_assistant(parts or text, calls, self._echoed)]).decode()
        cut_off = self._finish_reason in ("length", "model_length")
        return Reply(text, tuple(self._calls), self.usage(), cut_off, native)

    def _check_ending(self, refusal: str) -> None:
        """Raise unless the response ended with a reply to use."""
        reason = self._finish_reason
        if refusal:
            raise Refusal(refusal, code="refusal")
        if reason.startswith("content_filter"):
            raise Refusal(Text("the provider's content filter stopped the reply"), code=reason)
        if "malformed_function_call" in reason.lower():
            raise MalformedCall(Text("the tool call could not be parsed"), code=reason)
        if reason in ("error", "insufficient_system_resource"):
            raise Transient(Text("the server failed partway through the reply"), code=reason)
        if not (reason or self.finished):
            raise Transient(Text("the stream ended before the reply did"))

    def usage(self) -> Usage:
        usage = self._usage
        cache = usage.prompt_tokens_details or _CacheCounts()
        read = usage.prompt_tokens or 0
        # Gemini counts its thinking only in the total.
        written = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read)
        return Usage(
            1,
            read,
            written,
            cache.cached_tokens or 0,
            cache.cache_write_tokens or 0,
            usage.cost if isinstance(usage.cost, float) else 0,
        )
