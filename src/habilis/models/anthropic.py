"""Speak Anthropic's Messages API."""

import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from habilis.errors import ContextOverflow, MalformedCall, ModelError, Refusal
from habilis.literals import float_or_literal
from habilis.models.codec import Codec, Json, Reader, arguments_text, as_object, encode, valid_name
from habilis.models.failures import Transient, from_payload
from habilis.models.protocol import ToolChoice
from habilis.models.providers import PDF
from habilis.text import Text
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult, ToolSpec, Usage

# The API requires a limit. The official SDK takes no higher one without a stream, because a
# connection that is silent for so long tends to be dropped.
MAX_UNSTREAMED_TOKENS = 21_000
# Thinking counts toward the limit. This is the most that every current model takes.
MAX_STREAMED_TOKENS = 64_000

_VALID_ID = re.compile(r"[a-zA-Z0-9_-]+")


class AnthropicCodec(Codec):
    """Encodes entries as content blocks. Neighbours in one role share a turn."""

    path = "/messages"
    no_tool_choice = b'{"type":"none"}'
    history_end = b"]}]}"

    def begin(self, system: str, tools: Sequence[ToolSpec]) -> bytes:
        self.headers = self.headers | {"anthropic-version": "2023-06-01"}
        return super().begin(system, tools)

    def defaults(self, system: str) -> Json:
        cache = self.options.get("cache_control", {"type": "ephemeral"})
        fields: Json = {"cache_control": cache}
        if system.strip():
            # A second breakpoint lets other conversations share the tools and the system prompt.
            fields["system"] = [_text(system) | ({"cache_control": cache} if cache else {})]
        return fields

    def system(self, text: str) -> bytes:
        return b""

    def body(self, history: list[bytes], *, stream: bool, use_tools: ToolChoice) -> bytes:
        limit = self.options.get("max_tokens")
        slow = isinstance(limit, int) and limit > MAX_UNSTREAMED_TOKENS
        return super().body(history, stream=stream or slow, use_tools=use_tools)

    def stream_fields(self, stream: bool) -> Json:
        limit = MAX_STREAMED_TOKENS if stream else MAX_UNSTREAMED_TOKENS
        return super().stream_fields(stream) | {"max_tokens": self.options.get("max_tokens", limit)}

    def separator(self, before: str, role: str) -> bytes:
        if before == role:
            return b","
        return b'%b{"role":"%b","content":[' % (b"]}," if before else b"", role.encode())

    def adapt(self, error: ModelError) -> str:
        """Have the server drop thinking that no longer matches the conversation's start."""
        if (
            "bound to a different conversation" not in str(error)
            or "anthropic-beta" in self.headers
        ):
            return ""
        thinking = self.options.get("thinking") or {"type": "adaptive"}
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        self.headers = self.headers | {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
        self.change_options(self.options | {"thinking": thinking | binding})
        return "The conversation's start has changed, so the model's earlier reasoning is dropped."

    def tool(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def message(self, message: Message) -> bytes:
        blocks = [*map(_media, message.media), *_text_blocks(message.text)]
        return encode(blocks or [_text("(empty)")])[1:-1]

    def plain_reply(self, reply: Reply) -> bytes:
        return encode([*_text_blocks(reply.text), *map(_call, reply.calls)])[1:-1]

    def result(self, result: ToolResult) -> bytes:
        block: Json = {"type": "tool_result", "tool_use_id": _valid_id(result.call_id)}
        if result.is_error:
            return encode(block | {"content": result.text or "(empty)", "is_error": True})
        return encode(block | {"content": result.text})

    def reader(self, used_ids: set[str]) -> Reader:
        return _Reader(used_ids)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _text_blocks(text: str) -> list[Json]:
    """Make a text block, or none for white space, which the API refuses."""
    return [_text(text)] if text.strip() else []


def _media(media: Media) -> Json:
    data = b64encode(media.data).decode()
    source = {"type": "base64", "media_type": media.media_type, "data": data}
    return {"type": "document" if media.media_type == PDF else "image", "source": source}


def _valid_id(call_id: str) -> str:
    """Encode another provider's call id if it holds characters that this API refuses."""
    return call_id if _VALID_ID.fullmatch(call_id) else f"x{call_id.encode().hex()}"


def _call(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": _valid_id(call.id),
        "name": valid_name(call.name),
        "input": as_object(call.arguments) or {},
    }


class _Message(Struct, gc=False):
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    usage: Json | None = None
    error: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citation: Json | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | None = None
    usage: Json | None = None
    error: Any = None


_decode_message = msgspec.json.Decoder(_Message, float_hook=float_or_literal).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    def __init__(self, used_ids: set[str]) -> None:
        super().__init__(used_ids)
        self._message = _Message()
        self._blocks: dict[int, Json] = {}
        self._deltas: dict[int, list[_Delta]] = {}

    def feed_body(self, body: bytes) -> None:
        self._message, self.finished = _decode_message(body), True
        if self._message.error:
            raise from_payload(self._message.error)

    def feed(self, events: list[bytes]) -> list[str]:
        texts = []
        for data in events:
            if data == b"[DONE]":
                break
            event = _decode_event(data)
            if event.type == "content_block_delta" and (delta := event.delta):
                self._deltas[event.index].append(delta)
                if delta.text:
                    texts.append(delta.text)
            elif event.type == "content_block_start" and (block := event.content_block):
                self._blocks[event.index], self._deltas[event.index] = block, []
                if (text := block.get("text")) and isinstance(text, str):
                    texts.append(text)
            else:
                self._read_event(event)
        return texts

    def _read_event(self, event: _Event) -> None:
        message = self._message
        if event.error:
            raise from_payload(event.error)
        if event.type == "message_start" and event.message:
            self._message = event.message
        elif event.type == "message_delta" and event.delta:
            message.stop_reason = event.delta.stop_reason
            message.stop_details = event.delta.stop_details
            counts = {name: count for name, count in (event.usage or {}).items() if count}
            message.usage = (message.usage or {}) | counts
        elif event.type == "message_stop":
            self.finished = True

    def reply(self) -> Reply:
        self._check_ending()
        streamed = [
            _apply_deltas(block, self._deltas[index]) for index, block in self._blocks.items()
        ]
        blocks = streamed or self._message.content or []
        text = "".join(block["text"] for block in blocks if block.get("type") == "text")
        native = encode([block for block in blocks if self._add_block(block)]).decode()
        reason = self._message.stop_reason
        self.paused = reason == "pause_turn" and not self._calls
        return Reply(text, tuple(self._calls), self.usage(), reason == "max_tokens", native)

    def _add_block(self, block: Json) -> bool:
        """Record a block's call, if it is one, and say whether the history keeps the block."""
        if block.get("type") == "text":
            return bool(block["text"].strip())
        if block.get("type") != "tool_use":
            return True
        call_id, name = str(block.get("id") or ""), str(block.get("name") or "")
        call = self._add_call(
            call_id and _valid_id(call_id), name, arguments_text(block.get("input"))
        )
        if call:
            block.update(_call(call))
        return call is not None

    def _check_ending(self) -> None:
        """Raise unless the response ended with a reply to use."""
        reason = self._message.stop_reason
        if not self.finished:
            raise Transient(Text("the stream ended before the reply did"))
        if reason == "refusal":
            explanation = (self._message.stop_details or {}).get("explanation")
            raise Refusal(explanation or Text("the model declined"), code=reason)
        if reason == "model_context_window_exceeded":
            raise ContextOverflow(
                Text("the reply ran past the end of the context window"), code=reason
            )
        if reason == "schema_enforcement_failed":
            raise MalformedCall(Text("the output could not be held to its schema"), code=reason)

    def usage(self) -> Usage:
        usage = self._message.usage or {}
        fresh, written, cache_read, cache_write = (
            int(usage.get(f"{name}_tokens") or 0)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        return Usage(1, fresh + cache_read + cache_write, written, cache_read, cache_write)


def _apply_deltas(block: Json, deltas: list[_Delta]) -> Json:
    for field in ("text", "thinking", "signature"):
        if joined := "".join([getattr(delta, field) or "" for delta in deltas]):
            block[field] = (block.get(field) or "") + joined
    if citations := [delta.citation for delta in deltas if delta.citation]:
        block["citations"] = citations
    arguments = "".join([delta.partial_json or "" for delta in deltas])
    if block.get("type") == "tool_use":
        # A call's arguments stay text, so that broken ones reach the loop as they were written.
        block["input"] = arguments or block.get("input") or ""
    elif arguments:
        block["input"] = as_object(arguments) or {}
    return block
