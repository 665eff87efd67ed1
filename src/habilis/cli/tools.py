"""`habilis tools list`, `show`, `search`, `add` and `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, Names, Permissions, ToolLimits
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError

if TYPE_CHECKING:
    from habilis.api.runtime import Events


MAX_VERSION = 2**31 - 1
Number = Annotated[
    int | None, Option("--version", metavar="N", min=1, max=MAX_VERSION, help="That version.")
]


@command
async def list_tools(
    home: Home,
    every_state: Annotated[
        bool, Option("--all", help="Also those that are archived, merged or removed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the tools."""
    from habilis.library import records

    summaries = await records.summaries(home.runtime().toolset, every_state=every_state)
    if as_json:
        print_data(summaries)
    elif summaries:
        out("\n".join(f"{each.signature}\n    {each.marks}" for each in summaries))
    else:
        note("The library is empty. Ask for something with `habilis run`, or `habilis tools add`.")


@command
async def show(name: str, home: Home, number: Number = None, as_json: Json = False) -> None:
    """Show a tool's contract, code and tests."""
    import msgspec

    from habilis.library import records

    library = home.runtime().toolset
    version = await records.chosen(library, name, number)
    summary = (await records.versions_of(library, name))[version.number - 1]
    if as_json:
        whole = msgspec.to_builtins(version)
        shown = msgspec.structs.asdict(summary) | {"routine": whole.get("routine")}
        return print_json(whole | shown | {"tests": version.tests})
    origin = version.origin
    makers = f"writer {origin.writer}, examiner {origin.examiner}" if origin.writer else "added"
    out(f"{version.line}\n{summary.marks}; {makers}")
    if version.contract:
        out(f"\n{version.contract.requirement}")
    out(f"\n# ---- {name}.py\n{version.source}")
    if version.tests:
        out(f"# ---- test_{name}.py\n{version.tests}")
    if cases := records.own_cases(version):
        out("\n".join(["# ---- your own cases, which every version must pass", *cases]))
    return None


@command
async def search(query: str, home: Home, as_json: Json = False) -> None:
    """Show the tools that a request would be offered."""
    from habilis.gate.tool import MAX_OFFERS
    from habilis.library.store import DamagedVersion

    library = home.runtime().toolset
    offers = await library.search(query, MAX_OFFERS)
    for name in await library.damaged():
        note(str(DamagedVersion(name)))
    if as_json:
        print_json([{"name": o.name, "signature": o.line, "score": o.score} for o in offers])
    elif offers:
        out("\n".join(offer.line for offer in offers))
    else:
        note("No tool matches.")


@command
async def add(
    file: Annotated[Path, Argument(metavar="FILE.py", help="With test_FILE.py beside it.")],
    limits: ToolLimits,
    permissions: Permissions,
    replace: Annotated[
        bool, Option("--replace", help="Take the name even if the stored tool's tests fail.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Test a file of your own and store it. With no test file it is marked untested."""
    from habilis.library.tool_file import read_files

    order = read_files(file) | {"replace": replace}
    return await call_directly("add_tool", order, limits, permissions, as_json)


@command
async def run(
    name: str,
    limits: ToolLimits,
    permissions: Permissions,
    args: Annotated[str, Option(metavar="JSON", help="The arguments, as an object.")] = "{}",
    as_json: Json = False,
) -> int:
    """Run a tool, with no model."""
    return await call_directly(name, args, limits, permissions, as_json)


async def call_directly(
    name: str, arguments: Any, limits: ToolLimits, permissions: Permissions, as_json: bool
) -> int:
    from habilis.cli.display import report_call
    from habilis.cli.questions import approver

    events = limits.runtime().call(
        name, arguments, by_person=True, allow=permissions.allow(), approve=approver()
    )
    return await report_call(_noting_progress(events) if as_json else events, as_json, limits)


async def _noting_progress(events: "Events") -> "Events":
    """Write progress to standard error, so that under --json a routine's notes are not lost."""
    from contextlib import aclosing

    from habilis.events import Progress

    async with aclosing(events):
        async for event in events:
            if isinstance(event, Progress):
                note(f"  {event.tool}: {event.text}")
            yield event


def print_data(value: Any) -> None:
    import msgspec

    print_json(msgspec.to_builtins(value))


def when(at: float) -> str:
    import time

    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


@command
async def grants(
    home: Home,
    name: Annotated[str | None, Argument(help="Only this tool.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Take back all that it was granted.")] = False,
    always: Annotated[bool, Option("--always", help="Let its calls run without asking.")] = False,
    internal: Annotated[
        Names, Option(metavar="HOST", help="Let that host of the tool's have a private address.")
    ] = None,
    update: Annotated[
        Names, Option(metavar="PATH", help="Let it replace that file, or files in that folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List what tools have been granted, or change one tool's grants."""
    import msgspec

    from habilis.upkeep import moves

    library = home.runtime().toolset
    if name is None and (revoke or always or internal or update):
        raise UsageError("Name the tool whose grants are to change.")
    if name is not None:
        if revoke:
            await moves.revoke(library, name)
        elif always or internal or update:
            await moves.widen(
                library, name, always=always, internal_hosts=internal or [], update=update or ()
            )
        else:
            await library.require(name)
    held = {
        tool: {
            kind: value for kind, value in msgspec.to_builtins(grant).items() if kind != "source"
        }
        for tool, grant in (await library.grants.all()).items()
        if name in (None, tool)
    }
    held = {tool: grant for tool, grant in held.items() if grant.keys() - {"read_only"}}
    if as_json:
        return print_json([{"name": tool} | grant for tool, grant in held.items()])
    for tool, grant in held.items():
        out(tool)
        for kind, value in grant.items():
            out(f"    {kind.replace('_', ' ')}: {'yes' if value is True else ', '.join(value)}")
    if not held:
        note("Nothing is granted.")
    return None


@command
async def keep(
    conversation: Annotated[str, Argument(help="The id of a run in which a plan worked.")],
    name: Annotated[str, Argument(help="What to call the routine.")],
    home: Home,
    param: Annotated[
        Names, Option(metavar="NAME=LITERAL", help="Make that literal a parameter.")
    ] = None,
    call: Annotated[str | None, Option(metavar="ID", help="That plan, not the last.")] = None,
    description: Annotated[str, Option(metavar="TEXT", help="What it does, for search.")] = "",
    replace: Annotated[bool, Option("--replace", help="Replace a routine of that name.")] = False,
    strengthen: Annotated[
        bool,
        Option("--strengthen/--no-strengthen", help="With a model set, add to its tools' tests."),
    ] = True,
    as_json: Json = False,
) -> None:
    """Keep a plan as a routine, which runs with no model."""
    from habilis.library.store import undo_group
    from habilis.plans.saving import keep_from
    from habilis.store import Journal
    from habilis.upkeep.strengthening import strengthen_if_possible

    pairs = [each.split("=", 1) for each in param or ()]
    if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise UsageError("Write each --param once, as NAME=LITERAL, such as month=2026-03.")
    journal = await Journal.load(home.runtime().database, conversation)
    home.toolset = home.toolset or journal.asked.toolset
    runtime = home.runtime()
    with undo_group():
        kept = await keep_from(
            runtime.toolset,
            journal,
            name,
            call_id=call,
            lifts=dict(pairs),
            description=description,
            may_replace=replace,
        )
        for tool in kept.to_strengthen if strengthen else ():
            for line in (await strengthen_if_possible(runtime, tool)).lines():
                note(line)
    version = kept.version
    assert version.routine
    if as_json:
        literals = [{"value": value, "looks_like": kind} for value, kind in kept.literals.items()]
        summary = {"name": name, "version": version.number, "parameters": version.spec.parameters}
        summary |= {"pins": version.routine.pins, "literals": literals}
        return print_json(summary | {"routines": kept.callers})
    out(str(kept))
    if any(kept.literals.values()):
        note("To make one a parameter, keep it again with --replace --param NAME=LITERAL.")
    return None
