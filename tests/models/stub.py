"""A loopback server that sends exactly the bytes it is given, and ways to write those bytes."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field

from habilis.events import TextDelta
from habilis.models import connect
from habilis.transcript import Message, ToolSpec

PROVIDERS = ("chat", "openai", "anthropic")
PROBES = ("/models", "/api/version", "/api/show", "/api/ps")
ADD = ToolSpec("add", "Add two integers.", {"type": "object", "properties": {"a": {}, "b": {}}})


@dataclass
class Answer:
    """`body` is JSON, text or a list of chunks. `end` is done, drop, stall or unsent."""

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "done"

    def chunks(self):
        if isinstance(self.body, list):
            return self.body
        return [(self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()]


@dataclass
class Seen:
    line: str
    headers: dict
    body: dict | None


class Stub:
    """Gives its answers in turn, and the last one from then on."""

    def __init__(self, answers):
        self.answers = [
            answer if isinstance(answer, Answer) else Answer(answer) for answer in answers
        ]
        self.about = {}  # What the server says of itself, by path.
        self.seen = []
        self.handlers = []
        self.hung_up = asyncio.Event()

    async def start(self, tls=None):
        self.server = await asyncio.start_server(self._handle, "127.0.0.1", 0, ssl=tls)
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    async def stop(self):
        self.server.close()
        for handler in self.handlers:
            handler.cancel()
        await asyncio.gather(*self.handlers, return_exceptions=True)

    @property
    def bodies(self):
        return [request.body for request in self.seen]

    def open(self, provider, *items, **settings):
        return start(provider, settings.pop("base_url", self.url), *items, **settings)

    async def _handle(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._exchange(reader, writer):
                pass
        self.hung_up.set()
        writer.close()

    async def _exchange(self, reader, writer):
        line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {
            name.lower(): value for name, value in (header.split(": ", 1) for header in lines)
        }
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        if line.split()[1].partition("?")[0].endswith(PROBES):
            about = self.about.get(line.split()[1], {})
            text = json.dumps(about).encode()
            status = 200 if about else 404
            writer.write(
                b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(text), text)
            )
            return True
        self.seen.append(Seen(line, headers, json.loads(body) if body else None))
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if answer.end != "unsent":
            extra = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
            head = f"HTTP/1.1 {answer.status} X\r\ntransfer-encoding: chunked\r\n{extra}\r\n"
            writer.write(head.encode())
            for chunk in filter(None, answer.chunks()):
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                await writer.drain()
                for _ in range(4):  # lets the client read this chunk by itself
                    await asyncio.sleep(0)
        if answer.end == "done":
            writer.write(b"0\r\n\r\n")
        elif answer.end != "drop":
            await reader.read()
        return answer.end == "done"


def start(provider, url, *items, tools=(ADD,), name="m", **settings):
    model = connect(f"{provider}:{name}", base_url=url, **{"environ": {}} | settings)
    context = model.open("Be brief.", tools)
    for item in items or [Message("Hello")]:
        context.append(item)
    return context


async def ask(context, stream=False, **settings):
    return [piece async for piece in context.reply(stream=stream, **settings)]


async def reply_of(context, stream=False, **settings):
    return (await ask(context, stream, **settings))[-1]


def streamed_text(pieces):
    return "".join(piece.text for piece in pieces if isinstance(piece, TextDelta))


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def chat_body(finish_reason="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


def chat_stream(*deltas):
    return sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")


def response(*output, status="completed", **fields):
    return {"id": "resp_1", "status": status, "output": list(output), **fields}


def said(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def claude(*content, stop_reason="end_turn", **fields):
    return {"content": list(content), "stop_reason": stop_reason, **fields}


def text_block(text):
    return {"type": "text", "text": text}


def hello(provider, text="Hi"):
    bodies = chat_body(content=text), response(said(text)), claude(text_block(text))
    return bodies[PROVIDERS.index(provider)]


def unfinished_stream(provider):
    """The start of a stream that says "Hi"."""
    return {
        "chat": sse({"choices": [{"delta": {"content": "Hi"}}]}),
        "openai": sse({"type": "response.output_text.delta", "delta": "Hi"}),
        "anthropic": sse({"type": "content_block_start", "content_block": text_block("Hi")}),
    }[provider]


def error(status, message="No.", headers=None, **fields):
    return Answer({"error": {"message": message, **fields}}, status, headers or {})
