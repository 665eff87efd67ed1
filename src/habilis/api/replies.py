"""One reply of a model, with no tools and no journal, for a client that keeps its own history."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing

from habilis.api.runtime import Runtime
from habilis.events import Result, RunFinished
from habilis.gate import Budget
from habilis.models import ModelContext
from habilis.runner.request import Events
from habilis.store import Journal
from habilis.transcript import Message, Reply, Usage


def plain_reply(
    runtime: Runtime,
    bot: str,
    system: Iterable[str],
    history: Iterable[Message | Reply],
    budget: Budget,
) -> Events:
    """Ask for the next reply, as events that end in `RunFinished`.

    A bot keeps its model and its instructions. Of the budget, only the time applies.
    """
    prefix = runtime.run_config(bot).for_conversation(Journal(runtime.resources.journals)).prefix
    instructions = [prefix.system if bot else "", *system]
    context = prefix.model.open("\n\n".join(filter(None, instructions)), [])
    for item in history:
        context.append(item)
    return _events(context, budget)


async def _events(context: ModelContext, budget: Budget) -> Events:
    deadline = (
        None if budget.seconds is None else asyncio.get_running_loop().time() + budget.seconds
    )
    discarded = Usage()
    async with aclosing(context.reply(stream=True)) as pieces:
        while True:
            try:
                async with asyncio.timeout_at(deadline):  # It must not span a yield.
                    piece = await anext(pieces)
            except TimeoutError:
                raise budget.out_of_time() from None
            if isinstance(piece, Reply):
                break
            if isinstance(piece, Usage):
                discarded += piece
            else:
                yield piece
    usage = piece.usage + discarded
    yield RunFinished(Result("done", piece.text, "", None, [], usage, cut_short=piece.cut_off))
