"""One reply from the model itself, with no tools and nothing stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from habilis.entries import INTERRUPTED
from habilis.errors import UsageError
from habilis.events import Result, RunFinished
from habilis.gate import Budget
from habilis.models import Context, Model
from habilis.transcript import Message, Reply, Usage
from habilis.web.runs import Run
from habilis.web.threads import Said, decoded

_SYSTEM_ROLES = ("system", "developer")
_WATCHERS: set[asyncio.Task[None]] = set()  # The event loop holds tasks only weakly.


def context_for(model: Model, instructions: str, messages: Sequence[Said]) -> Context:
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


def start(context: Context, budget: Budget, abandoned: Callable[[], Awaitable[None]]) -> Run:
    """Ask for the next reply, as a run with no conversation. It stops when `abandoned` returns."""
    run = Run("", gathering=lambda: 0)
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


async def _reply(context: Context, budget: Budget, run: Run) -> Reply:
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


def _message(said: Said) -> Message:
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
