"""`habilis run` and `habilis resume`."""

import dataclasses
from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import (
    BotName,
    Json,
    ModelOptions,
    Names,
    Permissions,
    Queue,
    RunLimits,
    agent_from,
    queued_from,
)
from habilis.cli.terminal import note
from habilis.errors import UsageError

if TYPE_CHECKING:
    from habilis.api.runtime import Events
    from habilis.entries import Approval

NoStream = Annotated[bool, Option("--no-stream", help="Ask the model for whole replies.")]


@command
async def run(
    prompt: Annotated[str, Argument(help="What you want done.")],
    models: ModelOptions,
    permissions: Permissions,
    bounds: RunLimits,
    bot: BotName = None,
    file: Annotated[Names, Option(metavar="PATH", help="Attach a file or folder.")] = None,
    conversation: Annotated[
        str | None, Option("--continue", metavar="ID", help="Add to that conversation.")
    ] = None,
    queue: Queue = False,
    no_stream: NoStream = False,
    as_json: Json = False,
) -> int:
    """Answer one request."""
    from habilis.bots.state import first_bot
    from habilis.store import Journal

    if conversation and bot is None and not queue:
        bot = first_bot(await Journal.load(models.runtime().database, conversation))
    agent = (queued_from if queue else agent_from)(models, permissions, bounds, bot)
    events = agent.stream(prompt, files=file or (), conversation=conversation, deltas=not no_stream)
    return await _report(events, as_json, models)


@command
async def resume(
    conversation: Annotated[str, Argument(metavar="ID")],
    models: ModelOptions,
    permissions: Permissions,
    bounds: RunLimits,
    bot: BotName = None,
    approve: Annotated[Names, Option(metavar="CALL", help="Say yes to that call.")] = None,
    deny: Annotated[Names, Option(metavar="CALL", help="Say no.")] = None,
    always: Annotated[Names, Option(metavar="CALL", help="Say yes to that tool for good.")] = None,
    queue: Queue = False,
    no_stream: NoStream = False,
    as_json: Json = False,
) -> int:
    """Carry on a run that paused, failed or was killed. A queued one stays with the workers."""
    from habilis.api.runtime import Resumption, Runner
    from habilis.cli.display import report_call
    from habilis.cli.questions import approver

    if both := {*(deny or ())} & {*(approve or ()), *(always or ())}:
        raise UsageError(f"{', '.join(sorted(both))} cannot be both approved and denied.")
    given: dict[Approval, Names] = {"yes": approve, "always": always, "no": deny}
    answers = {call: answer for answer, calls in given.items() for call in calls or ()}
    run = await Resumption.load(models.runtime(), conversation, queue=queue or None)

    def assemble() -> Runner:
        settings = dataclasses.replace(models, toolset=run.toolset)
        make = queued_from if run.queued else agent_from
        return make(settings, permissions, bounds, bot or run.bot)

    events = run.events(
        answers, assemble, allow=permissions.allow(), approve=approver(), deltas=not no_stream
    )
    return await (report_call if run.is_direct else _report)(events, as_json, models)


async def _report(events: "Events", as_json: bool, models: ModelOptions) -> int:
    from habilis.cli.display import report_run

    return await report_run(_noting(events) if as_json else events, as_json, models)


async def _noting(events: "Events") -> "Events":
    """JSON has no place for notices, so they go to standard error."""
    from contextlib import aclosing

    from habilis.events import Notice

    async with aclosing(events):
        async for event in events:
            if isinstance(event, Notice):
                note(f"! {event.text}")
            yield event
