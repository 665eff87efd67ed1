"""`habilis tools list`, `show`, `search`, `add`, `run`, `grants` and `keep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, Names, Permissions, ToolLimits
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.api.library import Library
    from habilis.api.runtime import Events

MAX_VERSION = 2**31 - 1
Number = Annotated[
    int | None, Option("--version", metavar="N", min=1, max=MAX_VERSION, help="That version.")
]


def library_from(settings: Home, permissions: Permissions | None = None) -> "Library":
    """Open the library that the flags name. With `permissions`, it asks at the terminal."""
    from habilis.api.library import Library

    if permissions is None:
        return Library.of(settings.runtime())
    from habilis.cli.questions import approver

    return Library.of(settings.runtime(), allow=permissions.allow(), approve=approver())


@command
async def list_tools(
    home: Home,
    every_state: Annotated[
        bool, Option("--all", help="Also those that are archived, merged or removed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the tools."""
    summaries = await library_from(home).list(every_state=every_state)
    if as_json:
        print_data(summaries)
    elif summaries:
        out("\n".join(f"{tool.signature}\n    {tool.marks}" for tool in summaries))
    else:
        note("The library is empty. Ask for something with `habilis run`, or `habilis tools add`.")


@command
async def show(name: str, home: Home, number: Number = None, as_json: Json = False) -> None:
    """Show a tool's contract, code and tests."""
    import msgspec

    library = library_from(home)
    version = await library.get(name, number)
    summary = (await library.history(name)).versions[version.number - 1]
    if as_json:
        whole = msgspec.to_builtins(version)
        shown = msgspec.structs.asdict(summary) | {"routine": whole.get("routine")}
        return print_json(whole | shown | {"tests": version.tests})
    origin = version.origin
    makers = f"writer {origin.writer}, examiner {origin.examiner}" if origin.writer else "added"
    out(f"{version.line}\n{summary.marks}; {makers}")
    if version.contract:
        out(f"\n{version.contract.requirement}")
    source, tests = version.files.values()
    out(f"\n# ---- {name}.py\n{source}")
    if tests:
        out(f"# ---- test_{name}.py\n{tests}")
    if cases := version.own_cases:
        out("\n".join(["# ---- your own cases, which every version must pass", *cases]))
    return None


@command
async def search(query: str, home: Home, as_json: Json = False) -> None:
    """Show the tools that a request would be offered."""
    library = library_from(home)
    hits = await library.search(query)
    for tool in await library.list():
        if tool.damaged:
            note(tool.description)
    if as_json:
        print_json([{"name": hit.name, "signature": hit.line, "score": hit.score} for hit in hits])
    elif hits:
        out("\n".join(hit.line for hit in hits))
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
    events = library_from(limits, permissions).stream_add(file, replace=replace)
    return await report(events, limits, as_json)


@command
async def run(
    name: str,
    limits: ToolLimits,
    permissions: Permissions,
    args: Annotated[str, Option(metavar="JSON", help="The arguments, as an object.")] = "{}",
    as_json: Json = False,
) -> int:
    """Run a tool, with no model."""
    events = library_from(limits, permissions).stream(name, args, by_user=True)
    return await report(events, limits, as_json)


async def report(events: "Events", settings: Home, as_json: bool) -> int:
    """Show a direct call as it goes, and return the exit code."""
    from habilis.cli.report import report_call

    return await report_call(events, as_json, settings)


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

    library = library_from(home)
    widens = always or internal or update
    if name is None and (revoke or widens):
        raise UsageError(Text("Name the tool whose grants are to change."))
    if name is not None and revoke:
        await library.revoke(name)
        given = {}
    else:
        if name is not None and widens:
            await library.grant(
                name, always=always, internal_hosts=internal or (), update=update or ()
            )
        given = await library.grants(name)
    held = {
        tool: {k: v for k, v in msgspec.to_builtins(grant).items() if k != "source"}
        for tool, grant in given.items()
    }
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
    pairs = [text.split("=", 1) for text in param or ()]
    if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise UsageError(Text("Write each --param once, as NAME=LITERAL, such as month=2026-03."))
    kept = await library_from(home).keep(
        conversation,
        name,
        call=call,
        parameters=dict(pairs),
        description=description,
        replace=replace,
        strengthen=strengthen,
        toolset=home.toolset,
    )
    for outcome in kept.strengthened:
        for line in outcome.lines():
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
