"""`/v1/models` and `/v1/chat/completions`. A bot is a model, and nothing here can approve."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis.api import Budget, Events
from habilis.api.replies import plain_reply
from habilis.api.reports import resume_command, server_flags
from habilis.bots import list_bots
from habilis.entries import INTERRUPTED
from habilis.errors import UsageError
from habilis.events import ModelReplied, Result, Retrying, RunFinished, TextDelta
from habilis.text import Text
from habilis.transcript import Message, Reply, Usage
from habilis.web.http import KEEP_ALIVE, body_of, closed, error_body, event_stream, frame, reply
from habilis.web.openai_history import ClientMessage, Threads, as_prompt, decoded, uploaded
from habilis.web.runs import LiveRun
from habilis.web.state import PLAIN, site_of

# For a front end's own requests, such as for a chat's title.
NO_TOOLS = "habilis-plain"

_SYSTEM_ROLES = ("system", "developer")
_WATCHERS: set[asyncio.Task[None]] = set()  # The event loop holds tasks only weakly.


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _Format(Struct):
    type: str


class _Body(Struct):
    """A completion request. Other fields, such as `temperature` and `tools`, are ignored."""

    model: str
    messages: Annotated[list[ClientMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | None = None
    n: Literal[1] | None = None
    tool_choice: Any = None
    response_format: _Format | None = None

    def check(self) -> None:
        if self.messages[-1].role != "user":
            raise UsageError(Text("The last message must be the user's."))
        if self.tool_choice not in (None, "auto", "none"):
            raise UsageError(
                Text("tool_choice cannot force a call: Habilis calls only its own tools.")
            )
        if self.response_format and self.response_format.type != "text":
            raise UsageError(Text("response_format can only be text."))


async def models(request: Request) -> Response:
    return reply({"object": "list", "data": _models(request)})


async def model(request: Request) -> Response:
    for listed in _models(request):
        if listed["id"] == request.path_params["name"]:
            return reply(listed)
    raise HTTPException(404, "There is no such model. See /v1/models.")


async def complete(request: Request) -> Response:
    body = await body_of(request, _Body)
    body.check()
    if body.model == NO_TOOLS or body.tool_choice == "none":
        return await _plain_answer(request, body).response()
    return await (await _agent_answer(request, body)).response()


def _plain_answer(request: Request, body: _Body) -> "_Answer":
    """Start one model call with no tools. A bot keeps its model and its instructions."""
    site, name = site_of(request), PLAIN if body.model == NO_TOOLS else body.model
    system = [said.text for said in body.messages if said.role in _SYSTEM_ROLES]
    budget = site.defaults.budget or Budget()
    events = plain_reply(site.runtime, site.manifest(name), system, _history(body.messages), budget)
    run = _start(events, lambda: closed(request))
    return _Answer(body, run, page="", remember=lambda text: None)


async def _agent_answer(request: Request, body: _Body) -> "_Answer":
    """Start a run, in the conversation that the messages came from or in a new one."""
    site = site_of(request)
    threads: Threads = request.app.state.threads
    messages, owner = body.messages, repr((body.model, body.user))
    conversation, requests = await threads.take(owner, messages[:-1])
    unseen = messages[-1:] if conversation else messages
    files = await uploaded(unseen, site.uploads)
    run = await site.ask(as_prompt(unseen), body.model, conversation, files)
    site.runs.cancel_when(
        run, lambda: closed(request)
    )  # Hanging up is a front end's only way to stop.

    def remember(text: str) -> None:
        threads.keep(
            owner, [*messages, ClientMessage("assistant", text)], run.conversation, requests + 1
        )

    page = f"{request.base_url}#/chat/{run.conversation}"
    command = resume_command(run.conversation, server_flags(site.runtime, with_models=True))
    return _Answer(body, run, page, remember, command)


class _Answer:
    """Sends a run's answer as a chat completion, streamed or whole.

    `page` is where the user can answer questions and download files, if the run has one.
    `command` resumes the run at a terminal.
    """

    def __init__(
        self,
        body: _Body,
        run: LiveRun,
        page: str,
        remember: Callable[[str], None],
        command: str = "",
    ) -> None:
        self._command = command
        self._body, self._run, self._page, self._remember = body, run, page, remember
        self._head = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": body.model,
        }

    async def response(self) -> Response:
        conversation = self._run.conversation
        headers = {"x-habilis-conversation": conversation} if conversation else {}
        if self._body.stream:
            return event_stream(self._chunks(), headers)
        return reply(await self._whole(), headers=headers)

    async def _whole(self) -> dict[str, Any]:
        result = await self._run.finished()
        if result.status == "failed":
            raise HTTPException(502, self._failure(result))
        text = "\n\n".join(filter(None, [result.answer, *self._postscript(result)]))
        self._remember(text)
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(result)}
        fields = {"object": "chat.completion", "choices": [choice], "usage": _usage(result)}
        return self._head | fields

    async def _chunks(self) -> AsyncIterator[bytes]:
        yield self._chunk({"role": "assistant", "content": ""})
        sent: list[str] = []
        async for text in self._texts():
            sent += [text] if text else []
            yield self._chunk({"content": text}) if text else KEEP_ALIVE
        result = await self._run.finished()
        if result.status == "failed":
            yield frame(error_body(self._failure(result), 502))
            return
        missed = [] if result.answer.strip() in "".join(sent) else [result.answer]
        for paragraph in [*missed, *self._postscript(result)]:
            sent.append(f"\n\n{paragraph}" if sent else paragraph)
            yield self._chunk({"content": sent[-1]})
        self._remember("".join(sent))
        yield self._chunk({}, _finish_reason(result))
        if self._body.stream_options and self._body.stream_options.include_usage:
            yield self._frame(choices=[], usage=_usage(result))
        yield b"data: [DONE]\n\n"

    async def _texts(self) -> AsyncIterator[str]:
        """Yield the text. What was sent cannot be taken back, so a retry begins a paragraph."""
        gap, spoken = "", False
        async for batch in self._run.follow(1):
            text = ""
            for event in batch:
                if isinstance(event, TextDelta):
                    text, gap, spoken = text + gap + event.text, "", True
                elif spoken and isinstance(event, ModelReplied | Retrying):
                    gap = "\n\n"
            yield text

    def _postscript(self, result: Result) -> list[str]:
        paragraphs = []
        if names := [Path(path).name for path in result.artifacts]:
            paragraphs.append(f"Files made: {', '.join(names)}. Get them at {self._page}")
        if result.questions:
            paragraphs += [
                "This run is paused, and waits for your approval:",
                *(question.text for question in result.questions),
                f"A reply here cannot approve it. Answer at {self._page} "
                f"or with `{self._command}`.",
            ]
        return paragraphs

    def _failure(self, result: Result) -> str:
        return f"{result.error} To carry on: {self._page}" if self._page else str(result.error)

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _frame(self, **fields: Any) -> bytes:
        return frame(self._head | {"object": "chat.completion.chunk"} | fields)


def _models(request: Request) -> list[dict[str, Any]]:
    bots = [bot.name for bot in list_bots(site_of(request).runtime.home) if not bot.error]
    return [
        {"id": name, "object": "model", "created": 0, "owned_by": "habilis"}
        for name in dict.fromkeys([PLAIN, NO_TOOLS, *bots])
    ]


def _finish_reason(result: Result) -> str:
    return "length" if result.cut_short else "stop"


def _usage(result: Result) -> dict[str, int]:
    read, written = result.usage.input_tokens, result.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


ROUTES = [
    Route("/v1/chat/completions", complete, methods=["POST"]),
    Route("/v1/models", models),
    Route("/v1/models/{name}", model),
]


def _history(messages: Sequence[ClientMessage]) -> Iterator[Message | Reply]:
    """Convert a client's messages, but for its system prompt. Raises UsageError."""
    for said in messages:
        if said.role in _SYSTEM_ROLES:
            continue
        message = _message(said)
        if message.text.strip() or message.media:
            yield Reply(message.text) if said.role == "assistant" else message
        elif said is messages[-1]:
            raise UsageError(Text("The request is empty."))


def _start(events: Events, abandoned: Callable[[], Awaitable[None]]) -> LiveRun:
    """Follow a reply as a run with no conversation. It stops when `abandoned` returns."""
    run = LiveRun("", gathering=lambda: 0)

    async def consume() -> None:
        async with aclosing(events):
            async for event in events:
                run.add(event)

    def end(task: asyncio.Task[None]) -> None:
        error = INTERRUPTED if task.cancelled() else task.exception()
        if run.result is None:
            run.add(RunFinished(Result("failed", "", "", str(error) or repr(error), [], Usage())))

    async def watch() -> None:
        try:
            await abandoned()
        finally:
            replying.cancel()

    replying = asyncio.create_task(consume())
    replying.add_done_callback(end)
    _WATCHERS.add(watching := asyncio.create_task(watch()))
    watching.add_done_callback(_WATCHERS.remove)
    return run


def _message(said: ClientMessage) -> Message:
    """Convert a client's message. With no tool to read it, a text file is given whole."""
    texts, media = [said.text], []
    for file in map(decoded, said.files):
        if file.media_type.startswith("image/") or file.media_type == "application/pdf":
            media.append(file)
            continue
        try:
            texts.append(f"{file.name}:\n{file.data.decode()}")
        except UnicodeError:
            raise UsageError(
                Text(
                    "With no tools, the model cannot read {file}. Send an image, a PDF or UTF-8 "
                    "text.",
                    file=file.name,
                )
            ) from None
    return Message("\n\n".join(filter(None, texts)), tuple(media))
