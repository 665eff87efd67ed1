"""`habilis run` and `habilis resume`."""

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
    request_from,
)
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.entries import Approval

NoStream = Annotated[bool, Option("--no-stream", help="Ask the model for whole replies.")]


@command
async def run(
    prompt: Annotated[str, Argument(help="What you want done.")],
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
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
    from msgspec.structs import replace

    from habilis.cli.report import report_run

    if queue:
        models.check_for_queue()
    request = replace(
        request_from(permissions, limits, bot, queue=queue),
        prompt=prompt,
        files=file or (),
        conversation=conversation,
        deltas=not no_stream,
    )
    return await report_run(models.runtime().start(request), as_json, models)


@command
async def resume(
    conversation: Annotated[str, Argument(metavar="ID")],
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
    bot: BotName = None,
    approve: Annotated[Names, Option(metavar="CALL", help="Say yes to that call.")] = None,
    deny: Annotated[Names, Option(metavar="CALL", help="Say no to that call.")] = None,
    always: Annotated[
        Names, Option(metavar="CALL", help="Say yes to that call, and always to its tool.")
    ] = None,
    queue: Queue = False,
    no_stream: NoStream = False,
    as_json: Json = False,
) -> int:
    """Resume a run that paused, failed or was killed. A queued one stays with the workers."""
    from msgspec.structs import replace

    from habilis.cli.report import report_call, report_run

    if both := {*(deny or ())} & {*(approve or ()), *(always or ())}:
        raise UsageError(
            Text("{both} cannot be both approved and denied.", both=", ".join(sorted(both)))
        )
    given: dict[Approval, Names] = {"yes": approve, "always": always, "no": deny}
    answers = {call: answer for answer, calls in given.items() for call in calls or ()}
    runtime = models.runtime()
    if queue := queue or await runtime.was_queued(conversation):
        models.check_for_queue()
    request = replace(
        request_from(permissions, limits, bot, queue=queue),
        conversation=conversation,
        answers=answers,
        deltas=not no_stream,
    )
    stored = await runtime.conversations.find(conversation)
    report = report_call if stored and stored.direct_call else report_run
    return await report(runtime.resume(request), as_json, models)
