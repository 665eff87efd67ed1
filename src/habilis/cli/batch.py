"""`habilis batch` and `habilis worker`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import (
    BotName,
    ModelOptions,
    Names,
    Permissions,
    Queue,
    RunLimits,
    agent_from,
    as_flags,
)
from habilis.cli.terminal import safe
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.api import Approver
    from habilis.batch import Task
    from habilis.worker import QueuedAgent

AT_ONCE = 8


@command
async def batch(
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
    file: Annotated[Path | None, Argument(help="CSV, .xlsx or JSON Lines.")] = None,
    glob: Annotated[str | None, Option(metavar="PATTERN", help="Files, in place of rows.")] = None,
    prompt: Annotated[str | None, Option(help="Ask this. {column} is the row's cell.")] = None,
    tool: Annotated[
        str | None, Option(metavar="NAME", help="Call that tool, with no model.")
    ] = None,
    args: Annotated[str, Option(metavar="JSON", help="The tool's other arguments.")] = "{}",
    attach: Annotated[
        Names, Option(metavar="COLUMN", help="Attach the files that this column names.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv or .jsonl file.")] = None,
    concurrency: Annotated[int | None, Option(min=1, help=f"Rows at once: {AT_ONCE}.")] = None,
    restart: Annotated[bool, Option("--restart", help="Do finished rows again.")] = False,
    bot: BotName = None,
    queue: Queue = False,
) -> int:
    """Run a prompt or a tool over many rows or files. Run it again to resume."""
    from habilis.api import Budget
    from habilis.batch import Batch, PromptTask, ToolTask, files_matching, read_table
    from habilis.batch.output import check_not_named, check_output, is_output
    from habilis.batch.rows import FILE
    from habilis.cli.batch_progress import BatchProgress

    if (file is None) == (glob is None):
        raise UsageError(Text("Give either a FILE of rows or a --glob, in quotes."))
    if (prompt is None) == (tool is None) or (tool and bot) or (prompt and args != "{}"):
        raise UsageError(
            Text("Give either --prompt, with a --bot or not, or --tool, with --args or not.")
        )
    if output:
        check_output(output, file)
    if queue:
        models.check_for_queue()
    progress = BatchProgress(output, as_flags(models))
    columns = [FILE] if glob else attach or []
    task: Task
    if tool is None:
        agent = (_queued_agent if queue else agent_from)(models, permissions, limits, bot)
        agent.approve = progress.approver
        task = PromptTask(agent, prompt or "", columns)
    else:
        task = await _tool_task(tool, args, columns, models, permissions, progress.approver, queue)
    if glob and isinstance(task, ToolTask):
        task.take_files()
    if file:
        table = read_table(file, task.wanted)
        if output:
            check_not_named(output, table)
    else:
        table = files_matching(glob or "", skip=lambda path: is_output(path, output))
    budget = limits.budget()
    # Workers bound themselves, and rows that they hold go on if this machine sleeps.
    at_once = concurrency or (len(table.rows) if queue and budget == Budget() else AT_ONCE)
    return await progress.follow(
        Batch(task, table, concurrency=at_once, budget=budget), table, restart
    )


async def _tool_task(
    name: str,
    args: str,
    attach: list[str],
    models: ModelOptions,
    permissions: Permissions,
    approve: "Approver | None",
    queue: bool,
) -> "Task":
    from habilis.api.library import Library
    from habilis.arguments import parse
    from habilis.batch import ToolTask
    from habilis.errors import ToolError

    runtime = models.runtime()
    spec = (await Library.of(runtime).get(name)).spec
    try:
        fixed = parse(args)
    except ToolError as error:
        raise UsageError(Text("--args: {error}", error=error)) from None
    allow = permissions.allow()
    return ToolTask(runtime, spec, fixed, attach, allow=allow, approve=approve, queue=queue)


def _queued_agent(
    models: ModelOptions, permissions: Permissions, limits: RunLimits, bot: str | None
) -> "QueuedAgent":
    from habilis.worker import QueuedAgent

    return QueuedAgent(
        bot=bot,
        max_rounds=limits.max_rounds,
        budget=limits.budget(),
        allow=permissions.allow(),
        **dataclasses.asdict(models),
    )


@command
async def worker(
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
    bot: BotName = None,
    concurrency: Annotated[int, Option(min=1, help="Runs at once.")] = AT_ONCE,
    stall_seconds: Annotated[
        float, Option(min=1, help="Take over from a worker that is silent this long.")
    ] = 30,
) -> None:
    """Take runs from the team's queue. The --allow flags say what they may use here."""
    import asyncio
    import logging
    import signal
    from contextlib import suppress

    from habilis.api import RunRequest
    from habilis.worker import Worker

    class Safe(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return safe(super().format(record))

    models.runtime().check(RunRequest(queue=True))  # Before a missing model can be reported.
    (handler := logging.StreamHandler()).setFormatter(Safe("%(asctime)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("habilis.worker").setLevel(logging.INFO)
    agent = agent_from(models, permissions, limits, bot)
    queue_worker = Worker(agent, concurrency=concurrency, stall_seconds=stall_seconds)
    working = asyncio.create_task(queue_worker.run())
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, working.cancel)
    with suppress(asyncio.CancelledError):
        await working
