"""`habilis learn`, and `habilis tools toolsets`, `export` and `import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import (
    Home,
    Json,
    ModelOptions,
    Names,
    Permissions,
    RunLimits,
    ToolLimits,
    as_flags,
)
from habilis.cli.terminal import EXIT_CODES, note, out
from habilis.cli.tools import library_from, print_data

if TYPE_CHECKING:
    from collections.abc import Collection

    from habilis.api.learning import Learned, PlannedTool
    from habilis.events import Result


@command
async def toolsets(home: Home, as_json: Json = False) -> None:
    """List the toolsets, with the number of tools in each."""
    found = await library_from(home).toolsets()
    if as_json:
        return print_data([{"name": name, "tools": count} for name, count in found.items()])
    lines = "\n".join(f"{name}  {count:,}" for name, count in found.items())
    return out(lines) if lines else note("The library is empty.")


@command
async def export(
    folder: Annotated[Path, Argument(help="A new folder.")],
    home: Home,
    skill: Annotated[bool, Option("--skill", help="Write an Agent Skills folder.")] = False,
    private: Annotated[
        bool, Option("--private", help="For your own use: keep requests, examples and routines in.")
    ] = False,
    reviewed: Annotated[
        Names,
        Option(metavar="NAME", help="Export that routine, or that tool though it was withheld."),
    ] = None,
    as_json: Json = False,
) -> int:
    """Write a toolset as plain files that pass under pytest."""
    library = library_from(home)
    done = await library.export(folder, skill=skill, private=private, reviewed=reviewed or ())
    if as_json:
        print_data(done)
        return int(bool(done.withheld))
    if done.tools:
        out(f"Exported to {folder}: {', '.join(done.tools)}")
    if done.routines_left:
        note(f"Routines hold your data, so these stay here: {', '.join(done.routines_left)}")
        note("  Read one with `tools show` and add --reviewed NAME, or see --private.")
    if done.cases_left:
        note(f"Your own examples and failed calls ({done.cases_left}) stay here. See --private.")
    damaged = {tool.name for tool in await library.list(every_state=True) if tool.damaged}
    for name, why in done.withheld.items():
        note(f"Withheld {name}: {why}")
        if not private and name not in (reviewed or ()) and name not in damaged:
            note(f"  Change it with `tools edit`, or add --reviewed {name}.")
    return int(bool(done.withheld))


@command
async def import_tools(
    folder: Annotated[Path, Argument(help="An export, or any folder of NAME.py and test_NAME.py.")],
    limits: ToolLimits,
    permissions: Permissions,
    as_json: Json = False,
) -> int:
    """Test and store a folder of tools, asking afresh for what they need."""
    from habilis.cli import report
    from habilis.events import Event, Progress

    def show(event: Event) -> None:
        if isinstance(event, Progress) and not as_json:
            note(f"  {event.tool}: {event.text}")

    outcomes = await library_from(limits, permissions).import_folder(folder, on_event=show)
    if as_json:
        print_data(
            [
                {"name": name, "status": status, "detail": detail} | _waiting(result)
                for name, status, detail, result in outcomes
            ]
        )
    for tool in () if as_json else outcomes:
        out(f"{'✓' if tool.status == 'done' else '✗'} {tool.name}: {tool.detail}")
        if tool.result and tool.result.questions:
            note("\n".join(report.what_next(tool.result, as_flags(limits))))
    return _exit_code({tool.status for tool in outcomes})


@command
async def learn(
    models: ModelOptions,
    permissions: Permissions,
    bounds: RunLimits,
    description: Annotated[str, Argument(help="The field, in your own words.")] = "",
    file: Annotated[Path | None, Option(metavar="PATH", help="Sample requests.")] = None,
    max_tools: Annotated[int, Option(min=1, max=100, help="Plan no more than this.")] = 10,
    as_json: Json = False,
) -> int:
    """Build a field's tools ahead of time, within a budget."""
    import os

    from habilis.cli import display, report
    from habilis.events import Event, RunFinished

    shown = display.Display()

    def show_job(job: "PlannedTool", so_far: "Learned") -> None:
        place = f"{so_far.jobs.index(job) + 1} of {len(so_far.jobs)}"
        shown.line(f"[{place}, {_tokens(so_far)} so far] {job.job}")

    def show(event: Event) -> None:
        if not isinstance(event, RunFinished):
            shown.show(event)

    if file is None and os.path.isfile(description):
        file = Path(description)
        description = ""
    if not as_json:
        note("Planning the tools")
    learned = await library_from(models, permissions).learn(
        description,
        file=file,
        max_tools=max_tools,
        max_rounds=bounds.max_rounds,
        budget=bounds.budget(),
        on_job=None if as_json else show_job,
        on_event=None if as_json else show,
    )
    if as_json:
        jobs = [
            {"job": job.job, "status": job.status, "built": job.built} | _waiting(job.result)
            for job in learned.jobs
        ]
        print_data({"lessons": jobs, "stopped": learned.stopped, "usage": learned.usage})
    else:
        for job in learned.jobs:
            out(f"{', '.join(job.built) or job.status}: {job.job}")
            if job.result and job.result.questions:
                note("\n".join(report.what_next(job.result, as_flags(models))))
        if learned.stopped:
            note(f"habilis: {learned.stopped} What was built is kept; learn again to go on.")
        note(f"— {len(learned.jobs)} planned · {_tokens(learned)}")
    statuses = {job.status for job in learned.jobs}
    return EXIT_CODES["failed"] if learned.stopped else _exit_code(statuses)


def _tokens(learned: "Learned") -> str:
    return f"{learned.usage.input_tokens + learned.usage.output_tokens:,} tokens"


def _waiting(result: "Result | None") -> dict[str, Any]:
    return {
        "conversation": result and result.conversation,
        "questions": result.questions if result else (),
    }


def _exit_code(statuses: "Collection[str]") -> int:
    return next((EXIT_CODES[status] for status in ("failed", "paused") if status in statuses), 0)
