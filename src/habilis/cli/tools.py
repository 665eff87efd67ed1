"""`habilis tools list`, `show`, `search`, `add` and `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from habilis.cli.options import Home, Json, Limits, Permissions, command
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError

if TYPE_CHECKING:
    from habilis.library import Library, Version


@command
async def list_tools(home: Home, as_json: Json = False) -> None:
    """List the tools."""
    library = home.runtime().library
    summaries = [await _summary(library, version) for version in await library.all()]
    if as_json:
        return print_json(summaries)
    for each in summaries:
        out(f"{each['signature']}\n    {_standing(each)}")
    if not summaries:
        note("The library is empty. Ask for something with `habilis run`, or `habilis tools add`.")
    return None


@command
async def show(name: str, home: Home, as_json: Json = False) -> None:
    """Show a tool's contract, code and tests."""
    import msgspec

    library = home.runtime().library
    version = await library.require(name)
    summary = await _summary(library, version)
    if as_json:
        return print_json(msgspec.to_builtins(version) | summary | {"tests": version.tests})
    origin = version.origin
    makers = f"writer {origin.writer}, examiner {origin.examiner}" if origin.writer else "added"
    out(f"{version.line}\n{_standing(summary)}; {makers}")
    if version.contract:
        out(f"\n{version.contract.requirement}")
    out(f"\n# ---- {name}.py\n{version.source}")
    if version.tests:
        out(f"# ---- test_{name}.py\n{version.tests}")
    return None


@command
async def search(query: str, home: Home, as_json: Json = False) -> None:
    """Show the tools that a request would be offered."""
    from habilis.gate.catalog import MAX_OFFERS

    offers = await home.runtime().library.search(query, MAX_OFFERS)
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
    tests = file.with_name(f"test_{file.name}")
    arguments = {
        "name": file.stem,
        "source": _python_source(file),
        "tests": _python_source(tests) if tests.exists() else "",
        "replace": replace,
    }
    return await _call("add_tool", arguments, limits, permissions, as_json)


@command
async def run(
    name: str,
    limits: Limits,
    permissions: Permissions,
    args: Annotated[str, Option(metavar="JSON", help="The arguments, as an object.")] = "{}",
    as_json: Json = False,
) -> int:
    """Run a tool, with no model."""
    return await _call(name, args, limits, permissions, as_json)


async def _call(
    name: str, arguments: Any, limits: Limits, permissions: Permissions, as_json: bool
) -> int:
    from habilis.cli.asking import approver
    from habilis.cli.reporting import report_call

    events = limits.runtime().call(
        name, arguments, by_person=True, allow=permissions.allow(), approve=approver()
    )
    return await report_call(events, as_json, limits)


async def _summary(library: "Library", version: "Version") -> dict[str, Any]:
    return {
        "name": version.name,
        "version": version.number,
        "signature": version.line,
        "tested": bool(version.verdict.passed),
        "verdict": str(version.verdict),
        "blind": version.verdict.blind,
        "provisional": await library.is_provisional(version),
    }


def _standing(summary: dict[str, Any]) -> str:
    marks = [f"version {summary['version']}", summary["verdict"]]
    marks += ["tests written blind"] * summary["blind"]
    marks += ["provisional until a live call succeeds"] * summary["provisional"]
    return ", ".join(marks)


def _python_source(path: Path) -> str:
    import tokenize

    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path} as Python source: {error}") from error
