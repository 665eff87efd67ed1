"""`/v1/models` and `/v1/chat/completions`. A bot is a model, and nothing here can approve."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis.api.runtime import resume_command, server_flags
from habilis.bots import list_bots
from habilis.entries import INTERRUPTED
from habilis.errors import UsageError
from habilis.events import ModelReplied, Result, Retrying, RunFinished, TextDelta
from habilis.gate import Budget
from habilis.models import Model, ModelContext
from habilis.store import Journal
from habilis.transcript import Message, Reply, Usage
from habilis.web.http import KEEP_ALIVE, body_of, closed, error_body, event_stream, frame, reply
from habilis.web.openai_history import ClientMessage, Threads, decoded, retold, uploaded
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


class _Order(Struct):
    """Other fields, such as `temperature` and `tools`, are the agent's to choose."""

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
            raise UsageError("The last message must be the user's.")
        if self.tool_choice not in (None, "auto", "none"):
            raise UsageError("tool_choice cannot force a call: Habilis calls only its own tools.")
        if self.response_format and self.response_format.type != "text":
            raise UsageError("response_format can only be text.")


async def models(request: Request) -> Response:
    return reply({"object": "list", "data": _models(request)})


async def model(request: Request) -> Response:
    for each in _models(request):
        if each["id"] == request.path_params["name"]:
            return reply(each)
    raise HTTPException(404, "There is no such model. See /v1/models.")


async def complete(request: Request) -> Response:
    order = await body_of(request, _Order)
    order.check()
    if order.model == NO_TOOLS or order.tool_choice == "none":
        return await _plain_answer(request, order).response()
    return await (await _agent_answer(request, order)).response()


def _plain_answer(request: Request, order: _Order) -> "_Answer":
    """Start one model call with no tools. A bot keeps its model and its instructions."""
    site, name = site_of(request), PLAIN if order.model == NO_TOOLS else order.model
    agent = site.agents.local(name)
    prefix = agent.role_in(Journal(site.runtime.database)).prefix
    context = context_for(prefix.model, "" if name == PLAIN else prefix.system, order.messages)
    run = start(context, agent.budget, lambda: closed(request))
    return _Answer(order, run, page="", remember=lambda text: None)


async def _agent_answer(request: Request, order: _Order) -> "_Answer":
    """Start a run, in the conversation that the messages came from or in a new one."""
    site = site_of(request)
    threads: Threads = request.app.state.threads
    messages, owner = order.messages, repr((order.model, order.user))
    conversation, requests = await threads.take(owner, messages[:-1])
    news = messages[-1:] if conversation else messages
    files = await uploaded(news, site.uploads)
    run = await site.ask(retold(news), order.model, conversation, files)
    site.runs.tie(run, lambda: closed(request))  # Hanging up is a front end's only way to stop.

    def remember(text: str) -> None:
        threads.keep(
            owner, [*messages, ClientMessage("assistant", text)], run.conversation, requests + 1
        )

    page = f"{request.base_url}#/chat/{run.conversation}"
    command = resume_command(run.conversation, server_flags(site.runtime, with_models=True))
    return _Answer(order, run, page, remember, command)


class _Answer:
    """`page` is where the person can answer questions and download files, if the run has one.

    `command` resumes the run at a terminal.
    """

    def __init__(
        self,
        order: _Order,
        run: LiveRun,
        page: str,
        remember: Callable[[str], None],
        command: str = "",
    ) -> None:
        self._command = command
        self._order, self._run, self._page, self._remember = order, run, page, remember
        self._head = {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "created": int(time.time()),
            "model": order.model,
        }

    async def response(self) -> Response:
        conversation = self._run.conversation
        headers = {"x-habilis-conversation": conversation} if conversation else {}
        if self._order.stream:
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
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(result)}
        return self._head | body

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
        if self._order.stream_options and self._order.stream_options.include_usage:
            yield self._frame(choices=[], usage=_usage(result))
        yield b"data: [DONE]\n\n"

    async def _texts(self) -> AsyncIterator[str]:
        """What was sent cannot be taken back, so each reply or retry begins a paragraph."""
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


def context_for(model: Model, instructions: str, messages: Sequence[ClientMessage]) -> ModelContext:
    """Open a context that holds a client's messages. Raises UsageError."""
    system = [instructions, *(said.text for said in messages if said.role in _SYSTEM_ROLES)]
    context = model.open("\n\n".join(filter(None, system)), [])
    for said in messages:
        if said.role in _SYSTEM_ROLES:
            continue
        message = _message(said)
        if message.text.strip() or message.media:
            context.append(Reply(message.text) if said.role == "assistant" else message)
        elif said is messages[-1]:
            raise UsageError("The request is empty.")
    return context


def start(
    context: ModelContext, budget: Budget, abandoned: Callable[[], Awaitable[None]]
) -> LiveRun:
    """Ask for the next reply, as a run with no conversation. It stops when `abandoned` returns."""
    run = LiveRun("", gathering=lambda: 0)
    replying = asyncio.create_task(_reply(context, budget, run))

    async def watch() -> None:
        try:
            await abandoned()
        finally:
            replying.cancel()

    _WATCHERS.add(watching := asyncio.create_task(watch()))
    watching.add_done_callback(_WATCHERS.remove)
    replying.add_done_callback(lambda _: run.add(RunFinished(_result(replying))))
    return run


async def _reply(context: ModelContext, budget: Budget, run: LiveRun) -> Reply:
    pieces, discarded = context.reply(stream=True), Usage()
    try:
        async with asyncio.timeout(budget.seconds), aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, Usage):
                    discarded += piece
                elif not isinstance(piece, Reply):
                    run.add(piece)
    except TimeoutError:
        raise budget.out_of_time() from None
    assert isinstance(piece, Reply)
    return replace(piece, usage=piece.usage + discarded)


def _result(replying: "asyncio.Task[Reply]") -> Result:
    error = INTERRUPTED if replying.cancelled() else replying.exception()
    if error is not None:
        return Result("failed", "", "", str(error) or repr(error), [], Usage())
    reply = replying.result()
    return Result("done", reply.text, "", None, [], reply.usage, cut_short=reply.cut_off)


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
                f"With no tools, the model cannot read {file.name}. "
                "Send an image, a PDF or UTF-8 text."
            ) from None
    return Message("\n\n".join(filter(None, texts)), tuple(media))
