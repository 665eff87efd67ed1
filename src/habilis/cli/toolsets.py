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
    agent_from,
    as_flags,
)
from habilis.cli.terminal import EXIT_CODES, note, out
from habilis.cli.tools import print_data

if TYPE_CHECKING:
    from collections.abc import Collection

    from habilis.api.runtime import Events
    from habilis.events import Result
    from habilis.upkeep.learning import Learning, PlannedTool


@command
async def toolsets(home: Home, as_json: Json = False) -> None:
    """List the toolsets, with the number of tools in each."""
    from habilis.library import records

    found = await records.toolsets(home.runtime().toolset)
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
    from habilis.upkeep import exporting

    library = home.runtime().toolset
    done = await exporting.export(
        library, folder, skill=skill, private=private, reviewed=reviewed or ()
    )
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
    for name, why in done.withheld.items():
        note(f"Withheld {name}: {why}")
        if not private and name not in (reviewed or ()) and await library.find(name):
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
    from habilis.cli import display
    from habilis.cli.questions import approver
    from habilis.events import Progress
    from habilis.upkeep.importing import import_folder

    async def follow(events: "Events") -> "Result":
        async def told() -> "Events":
            async for event in events:
                if isinstance(event, Progress) and not as_json:
                    note(f"  {event.tool}: {event.text}")
                yield event

        return (await display.follow(told(), None))[0]

    outcomes = await import_folder(
        limits.runtime(), folder, allow=permissions.allow(), approve=approver(), follow=follow
    )
    if as_json:
        print_data(
            [
                {"name": name, "status": status, "detail": detail} | _waiting(result)
                for name, status, detail, result in outcomes
            ]
        )
    for each in () if as_json else outcomes:
        out(f"{'✓' if each.status == 'done' else '✗'} {each.name}: {each.detail}")
        if each.result and each.result.questions:
            note("\n".join(display.what_next(each.result, as_flags(limits))))
    return _exit_code({each.status for each in outcomes})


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

    from habilis.cli import display
    from habilis.upkeep.learning import Learning, sample_requests

    if file is None and os.path.isfile(description):
        description, file = "", Path(description)
    field = "\n\n".join(filter(None, [description, sample_requests(file) if file else ""]))
    learning = Learning(agent_from(models, permissions, bounds), field, max_tools)
    await _study(learning, as_json)
    if as_json:
        lessons = [_lesson(each) for each in learning.lessons]
        print_data({"lessons": lessons, "stopped": learning.stopped, "usage": learning.usage})
    else:
        for lesson in learning.lessons:
            out(f"{', '.join(lesson.built) or lesson.status}: {lesson.job}")
            if lesson.result and lesson.result.questions:
                note("\n".join(display.what_next(lesson.result, as_flags(models))))
        if learning.stopped:
            note(f"habilis: {learning.stopped} What was built is kept; learn again to go on.")
        note(f"— {len(learning.lessons)} planned · {_tokens(learning)}")
    statuses = {each.status for each in learning.lessons}
    return EXIT_CODES["failed"] if learning.stopped else _exit_code(statuses)


async def _study(learning: "Learning", quietly: bool) -> None:
    from contextlib import aclosing

    from habilis.cli.display import Display
    from habilis.events import RunFinished
    from habilis.upkeep.learning import PlannedTool

    shown = Display()
    if not quietly:
        note("Planning the tools")
    async with aclosing(learning.events()) as events:
        async for event in events:
            if quietly or isinstance(event, RunFinished):
                continue
            if isinstance(event, PlannedTool):
                place = f"{learning.lessons.index(event) + 1} of {len(learning.lessons)}"
                shown.line(f"[{place}, {_tokens(learning)} so far] {event.job}")
            else:
                shown.show(event)


def _lesson(lesson: "PlannedTool") -> dict[str, Any]:
    return {"job": lesson.job, "status": lesson.status, "built": lesson.built} | _waiting(
        lesson.result
    )


def _tokens(learning: "Learning") -> str:
    return f"{learning.usage.input_tokens + learning.usage.output_tokens:,} tokens"


def _waiting(result: "Result | None") -> dict[str, Any]:
    return {
        "conversation": result and result.conversation,
        "questions": result.questions if result else (),
    }


def _exit_code(statuses: "Collection[str]") -> int:
    return next((EXIT_CODES[each] for each in ("failed", "paused") if each in statuses), 0)
