"""Write a reply in each API's JSON, whole or as a stream of server-sent events."""

import json
import os
from collections.abc import Iterator
from typing import Any

from habilis.models.codec import Json, as_object
from habilis.transcript import Reply, ToolCall

_PIECE_LENGTH = 16


def chat(reply: Reply, model: str) -> Json:
    """Write a Chat Completions response."""
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call)} for call in reply.calls
        ]
    reason = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
    return {
        "id": _new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": _openai_usage(reply, "prompt", "completion"),
    }


def chat_stream(whole: Json) -> Iterator[str]:
    """Split a Chat Completions response into events."""
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    message, reason = whole["choices"][0]["message"], whole["choices"][0]["finish_reason"]

    def chunk(reason: str | None = None, **delta: Any) -> str:
        return _data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    yield chunk(role="assistant")
    for piece in _pieces(message["content"] or ""):
        yield chunk(content=piece)
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = {"index": index, "function": call["function"] | {"arguments": ""}}
        yield chunk(tool_calls=[call | opening])
        for piece in _pieces(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(reason)
    yield _data(head | {"choices": [], "usage": whole["usage"]})
    yield "data: [DONE]\n\n"


def responses(reply: Reply, model: str) -> Json:
    """Write a Responses response."""
    status = "incomplete" if reply.cut_off else "completed"
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [part]}
    calls = [
        {"type": "function_call", "id": _new_id("fc"), "call_id": call.id, **_function(call)}
        for call in reply.calls
    ]
    return {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "output": [item | {"status": status} for item in ([message] if reply.text else []) + calls],
        "usage": _openai_usage(reply, "input", "output"),
    }


def responses_stream(whole: Json) -> Iterator[str]:
    """Split a Responses response into events."""
    yield _event("response.created", response=whole | {"status": "in_progress", "output": []})
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part = item["content"][0]
            yield _event("response.output_item.added", **at, item=item | {"content": []})
            at["content_index"] = 0
            yield _event("response.content_part.added", **at, part=part | {"text": ""})
            for piece in _pieces(part["text"]):
                yield _event("response.output_text.delta", **at, delta=piece, logprobs=[])
        else:
            yield _event("response.output_item.added", **at, item=item | {"arguments": ""})
            for piece in _pieces(item["arguments"]):
                yield _event("response.function_call_arguments.delta", **at, delta=piece)
        yield _event("response.output_item.done", output_index=index, item=item)
    yield _event(f"response.{whole['status']}", response=whole)


def anthropic(reply: Reply, model: str) -> Json:
    """Write a Messages response."""
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": _input(call)}
        for call in reply.calls
    ]
    usage = reply.usage
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if calls else "end_turn",
        "usage": {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        },
    }


def anthropic_stream(whole: Json) -> Iterator[str]:
    """Split a Messages response into events."""
    yield _event("message_start", message=whole | {"content": [], "stop_reason": None})
    for index, block in enumerate(whole["content"]):
        empty: Json
        if block["type"] == "text":
            empty, kind, field, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
            value = block["input"]
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield _event("content_block_start", index=index, content_block=block | empty)
        for piece in _pieces(text):
            yield _event("content_block_delta", index=index, delta={"type": kind, field: piece})
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=whole["usage"])
    yield _event("message_stop")


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": call.arguments}


def _input(call: ToolCall) -> Json | str:
    """Return a call's arguments. Broken ones go as text, so a script can send them here too."""
    parsed = as_object(call.arguments)
    return call.arguments if parsed is None else parsed


def _openai_usage(reply: Reply, read: str, written: str) -> Json:
    usage = reply.usage
    return {
        f"{read}_tokens": usage.input_tokens,
        f"{written}_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        f"{read}_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
    }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def _pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]


def _data(payload: Json) -> str:
    return f"data: {json.dumps(payload)}\n\n"


def _event(name: str, **fields: Any) -> str:
    return f"event: {name}\n{_data({'type': name, **fields})}"
