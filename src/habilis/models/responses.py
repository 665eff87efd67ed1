"""Speak OpenAI's Responses API, statelessly: every request carries the whole history."""

from typing import Any

import msgspec
from msgspec import Struct

from habilis.errors import ModelError, Refusal
from habilis.models.codec import (
    Codec,
    Json,
    Reader,
    arguments_text,
    data_url,
    encode,
    result_text,
    valid_function,
)
from habilis.models.failures import Transient, from_payload
from habilis.models.providers import PDF
from habilis.text import Text
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult, ToolSpec, Usage


class ResponsesCodec(Codec):
    """Encodes the system prompt as a first message, as `instructions` is not always cached."""

    path = "/responses"
    history_field = "input"

    def defaults(self, system: str) -> Json:
        if self.provider == "azure":  # OpenAI itself sends encrypted reasoning unasked
            return {"store": False, "include": ["reasoning.encrypted_content"]}
        return {"store": False}

    def tool(self, tool: ToolSpec) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,  # when left out, optional arguments become required
        }

    def forced_choice(self, name: str) -> Json:
        return {"type": "function", "name": name}

    def message(self, message: Message) -> bytes:
        if not message.media:
            return encode({"role": "user", "content": message.text})
        text = [{"type": "input_text", "text": message.text}] if message.text else []
        return encode({"role": "user", "content": [*map(_media, message.media), *text]})

    def plain_reply(self, reply: Reply) -> bytes:
        message = {"type": "message", "role": "assistant", "content": reply.text}
        return encode([*([message] if reply.text else []), *map(_call, reply.calls)])[1:-1]

    def result(self, result: ToolResult) -> bytes:
        output = result_text(result)
        return encode({"type": "function_call_output", "call_id": result.call_id, "output": output})

    def reader(self, used_ids: set[str]) -> Reader:
        return _Reader(used_ids)


def _media(media: Media) -> Json:
    if media.media_type == PDF:
        return {"type": "input_file", "filename": media.name, "file_data": data_url(media)}
    return {"type": "input_image", "image_url": data_url(media), "detail": "auto"}


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, **valid_function(call)}


class _CacheCounts(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _CacheCounts | None = None


class _Response(Struct, gc=False):
    id: str | None = None
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int = 0
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_LAST_EVENTS = {f"response.{end}" for end in ("completed", "incomplete", "failed", "cancelled")}


class _Reader(Reader):
    def __init__(self, used_ids: set[str]) -> None:
        super().__init__(used_ids)
        self._response = _Response()
        self._done: dict[tuple[int, Any], Json] = {}
        self._in_commentary = False

    def feed_body(self, body: bytes) -> None:
        self._set_response(_decode_response(body))

    def _set_response(self, response: _Response) -> None:
        self._response, self.finished = response, True
        if response.status in ("queued", "in_progress") and response.id and not response.error:
            self.pending_id = response.id

    def feed(self, events: list[bytes]) -> list[str]:
        texts = []
        for data in events:
            if data == b"[DONE]":
                break
            event = _decode_event(data)
            if event.type == "response.output_text.delta":
                # Commentary is the reply's text only if no final answer follows, so it waits.
                if isinstance(event.delta, str) and event.delta and not self._in_commentary:
                    texts.append(event.delta)
            elif event.type == "response.output_item.added" and event.item:
                self._in_commentary = event.item.get("phase") == "commentary"
            elif event.type == "response.output_item.done" and event.item:
                self._done[event.output_index, event.item.get("id")] = event.item
            elif event.type in _LAST_EVENTS and event.response:
                event.response.status = event.response.status or event.type.partition(".")[2]
                self._set_response(event.response)
                break
            elif event.type == "error" or event.error:
                raise from_payload(msgspec.json.decode(data) | {"type": None})
        return texts

    def reply(self) -> Reply:
        cut_off = self._check_ending()
        items = self._response.output or []
        if len(self._done) >= len(items):
            items = [self._done[key] for key in sorted(self._done, key=lambda key: key[0])]
        kept = [
            item
            for item in items
            if item.get("type") != "function_call" or self._add_call_item(item)
        ]
        while kept and kept[-1].get("type") == "reasoning":  # refused without what followed it
            kept.pop()
        native = encode(kept).decode()
        return Reply(_text(kept), tuple(self._calls), self.usage(), cut_off, native)

    def _add_call_item(self, item: Json) -> bool:
        """Record a call, and say whether the history keeps its item."""
        arguments = arguments_text(item.get("arguments"))
        call = self._add_call(
            str(item.get("call_id") or ""), str(item.get("name") or ""), arguments
        )
        if call:
            item.update(_call(call))
        return call is not None

    def _check_ending(self) -> bool:
        """Raise unless there is a reply to use. True if it ran out of output tokens."""
        response = self._response
        if not self.finished:
            raise Transient(Text("the stream ended before the reply did"))
        if response.error:
            raise from_payload(response.error)
        if response.status in ("completed", None):
            return False
        if response.status == "failed":
            raise Transient(Text("the response failed, and no reason was given"), code="failed")
        if response.status != "incomplete":
            raise ModelError(
                Text("the response is {status}", status=response.status), code=response.status
            )
        reason = (response.incomplete_details or {}).get("reason")
        if reason == "content_filter":
            raise Refusal(Text("the provider's content filter stopped the reply"), code=reason)
        if reason not in ("max_output_tokens", None):
            raise ModelError(
                Text("the response is incomplete: {reason}", reason=reason), code=reason
            )
        return True

    def usage(self) -> Usage:
        usage = self._response.usage or _Usage()
        cache = usage.input_tokens_details or _CacheCounts()
        return Usage(
            1,
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            cache.cached_tokens or 0,
            cache.cache_write_tokens or 0,
        )


def _text(items: list[Json]) -> str:
    """Return the final answer's text, or else the commentary's. Raises Refusal."""
    messages = [item for item in items if item.get("type") == "message"]
    final = [message for message in messages if message.get("phase") != "commentary"]
    parts = [part for message in final or messages for part in message.get("content") or ()]
    for part in parts:
        if part.get("type") == "refusal":
            raise Refusal(part.get("refusal") or Text("the model declined"), code="refusal")
    return "".join(part["text"] for part in parts if part.get("type") == "output_text")
