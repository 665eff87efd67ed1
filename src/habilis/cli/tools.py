"""`habilis tools list`, `show`, `search`, `add` and `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from habilis.cli.declaring import Argument, Option, command
from habilis.cli.options import Home, Json, Limits, Permissions
from habilis.cli.terminal import note, out, print_json

if TYPE_CHECKING:
    from habilis.agent.runtime import Events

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
    from habilis.upkeep import records

    summaries = await records.summaries(home.runtime().library, every_state=every_state)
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

    from habilis.upkeep import records

    library = home.runtime().library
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
    from habilis.gate.catalog import MAX_OFFERS
    from habilis.library.standing import DamagedVersion

    library = home.runtime().library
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
    limits: Limits,
    permissions: Permissions,
    replace: Annotated[
        bool, Option("--replace", help="Take the name even if the stored tool's tests fail.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Test a file of your own and store it. With no test file it is marked untested."""
    from habilis.library.source import read_files

    order = read_files(file) | {"replace": replace}
    return await call_directly("add_tool", order, limits, permissions, as_json)


@command
async def run(
    name: str,
    limits: Limits,
    permissions: Permissions,
    args: Annotated[str, Option(metavar="JSON", help="The arguments, as an object.")] = "{}",
    as_json: Json = False,
) -> int:
    """Run a tool, with no model."""
    return await call_directly(name, args, limits, permissions, as_json)


async def call_directly(
    name: str, arguments: Any, limits: Limits, permissions: Permissions, as_json: bool
) -> int:
    from habilis.cli.asking import approver
    from habilis.cli.reporting import report_call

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
