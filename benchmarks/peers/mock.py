"""Stateless scripted mock on loopback: Chat Completions, Responses and Messages, JSON or SSE.

The prompt carries the script (`common.prompt`). The reply depends only on how many tool
results the request holds. A result is recognised by its value, so a client advances only
if it really ran the tool and sent the whole history back. Prints its port, then serves.
"""

import asyncio
import json
import re
from functools import cache
from typing import Any

Json = dict[str, Any]
SCRIPT = re.compile(rb"steps=(\d+) delay=(\d+) deltas=(\d+) gap=(\d+)")
LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
RESULT = b"987654000"  # prefix of a + b below
WORD = "tok "


def dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def chat(step: int, call: Json | None, words: int, stream: bool) -> list[Json]:
    head = {"id": f"chatcmpl-{step}", "created": 1, "model": "gpt-4o"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    calls = [{"id": f"call_{step}", "type": "function", "function": call}] if call else []
    finish = "tool_calls" if call else "stop"
    if not stream:
        message: Json = {"role": "assistant", "content": WORD * words or None}
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return [{**head, "object": "chat.completion", "choices": [choice], "usage": usage}]
    head["object"] = "chat.completion.chunk"
    deltas: list[Json] = [{"role": "assistant"}, *[{"content": WORD}] * words]
    deltas += [{"tool_calls": [{"index": 0, **c}]} for c in calls]
    choices: list[Json] = [{"index": 0, "delta": d, "finish_reason": None} for d in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    return [{**head, "choices": [c]} for c in choices] + [{**head, "choices": [], "usage": usage}]


def responses(step: int, call: Json | None, words: int, stream: bool) -> list[Json]:
    at = {"item_id": f"item_{step}", "output_index": 0}
    item: Json = {"id": at["item_id"], "status": "completed"}
    inner: list[tuple[str, Json]]
    if call:
        item |= {"type": "function_call", "call_id": f"call_{step}", **call}
        empty: Json = {"arguments": ""}
        inner = [
            ("function_call_arguments.delta", {**at, "delta": call["arguments"]}),
            ("function_call_arguments.done", {**at, **call}),
        ]
    else:
        part = {"type": "output_text", "text": WORD * words, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        empty = {"content": []}
        at["content_index"] = 0
        inner = [
            ("content_part.added", {**at, "part": {**part, "text": ""}}),
            *[("output_text.delta", {**at, "delta": WORD, "logprobs": []})] * words,
            ("output_text.done", {**at, "text": part["text"], "logprobs": []}),
            ("content_part.done", {**at, "part": part}),
        ]
    usage: Json = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    done: Json = {"id": f"resp_{step}", "object": "response", "created_at": 1, "model": "gpt-4o"}
    done |= {"status": "completed", "output": [item], "usage": usage}
    done |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if not stream:
        return [done]
    events: list[tuple[str, Json]] = [
        ("created", {"response": {**done, "status": "in_progress", "output": [], "usage": None}}),
        ("output_item.added", {"output_index": 0, "item": item | empty}),
        *inner,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": done}),
    ]
    return [{"type": f"response.{t}", "sequence_number": n, **e} for n, (t, e) in enumerate(events)]


def messages(step: int, call: Json | None, words: int, stream: bool) -> list[Json]:
    if call:
        empty: Json = {"type": "tool_use", "id": f"toolu_{step}", "name": call["name"], "input": {}}
        block = empty | {"input": json.loads(call["arguments"])}
        deltas = [{"type": "input_json_delta", "partial_json": call["arguments"]}]
    else:
        empty = {"type": "text", "text": ""}
        block = empty | {"text": WORD * words}
        deltas = [{"type": "text_delta", "text": WORD}] * words
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 10, "output_tokens": 5}
    head = {"id": f"msg_{step}", "type": "message", "role": "assistant", "model": "gpt-4o"}
    if not stream:
        return [head | stop | {"content": [block], "usage": usage}]
    return [
        {"type": "message_start", "message": head | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


APIS = {b"/v1/chat/completions": chat, b"/v1/responses": responses, b"/v1/messages": messages}


@cache
def render(path: bytes, stream: bool, step: int, words: int, final_tool: bool) -> list[bytes]:
    """One HTTP response as a list of writes; `words` is 0 on a tool step."""
    call = None
    if not words:
        call = {"name": "add", "arguments": dumps({"a": 900000000000 + step, "b": 87654000000})}
    elif final_tool:  # smolagents ends a run through a tool
        call = {"name": "final_answer", "arguments": dumps({"answer": WORD * words})}
    events = APIS[path](step, call, words, stream)
    ok = b"HTTP/1.1 200 OK\r\ncontent-type: "
    if not stream:
        body = dumps(events[0]).encode()
        return [ok + b"application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]
    if APIS[path] is chat:
        lines = [f"data: {dumps(e)}\n\n" for e in events] + ["data: [DONE]\n\n"]
    else:
        lines = [f"event: {e['type']}\ndata: {dumps(e)}\n\n" for e in events]
    chunks = [b"%x\r\n%b\r\n" % (len(line), line.encode()) for line in [*lines, ""]]
    return [ok + b"text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n", *chunks]


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while length := LENGTH.search(head := await reader.readuntil(b"\r\n\r\n")):
            body = await reader.readexactly(int(length[1]))
            if not (script := SCRIPT.search(body)):
                writer.write(b"HTTP/1.1 400 No script\r\ncontent-length: 0\r\n\r\n")
                break
            steps, delay, deltas, gap = map(int, script.groups())
            step = body.count(RESULT)
            stream = b'"stream":true' in body or b'"stream": true' in body
            words = deltas if step + 1 >= steps else 0
            path = head.split()[1].partition(b"?")[0]
            writes = render(path, stream, step, words, b'"final_answer"' in body)
            if delay:
                await asyncio.sleep(delay / 1000)
            for data in writes if gap else [b"".join(writes)]:
                if writer.is_closing():
                    return
                writer.write(data)
                if gap:
                    await asyncio.sleep(gap / 1000)
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
