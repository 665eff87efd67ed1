"""`habilis tools tidy`, `stats`, and the changes that `undo` takes back."""

from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, ToolLimits
from habilis.cli.terminal import note, out
from habilis.cli.tools import MAX_VERSION, library_from, print_data

if TYPE_CHECKING:
    from habilis.api.library import Stats, Tidying

_DOUBTS = {
    "files": "they take files, which cannot be generated",
    "clock": "their results depend on the time",
    "slow": "they take too long on some inputs",
    "few_inputs": "too few generated inputs gave different results",
}


@command
async def remove(name: str, home: Home, as_json: Json = False) -> None:
    """Take a tool out of use. Its versions are kept."""
    _tell((await library_from(home).remove(name)).lines(), as_json)


@command
async def restore(name: str, home: Home, as_json: Json = False) -> None:
    """Bring back a removed, archived or merged tool."""
    _tell((await library_from(home).restore(name)).lines(), as_json)


@command
async def archive(name: str, home: Home, as_json: Json = False) -> None:
    """Stop offering a tool. It still runs when called by name."""
    _tell((await library_from(home).archive(name)).lines(), as_json)


@command
async def pin(
    name: str,
    home: Home,
    off: Annotated[bool, Option("--off", help="Unpin it.")] = False,
    as_json: Json = False,
) -> None:
    """Keep a tool from being archived or merged away."""
    _tell((await library_from(home).pin(name, not off)).lines(), as_json)


@command
async def rollback(
    name: str,
    limits: ToolLimits,
    version: Annotated[
        int | None, Argument(min=1, max=MAX_VERSION, help="By default, the one before.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make another stored version the current one."""
    _tell((await library_from(limits).rollback(name, version)).lines(), as_json)


@command
async def undo(home: Home, as_json: Json = False) -> None:
    """Take back the last change to the toolset, or to your grants in it."""
    undone = await library_from(home).undo()
    _tell([f"Undone. {change.name}: {change.action}" for change in undone], as_json)


@command
async def tidy(
    limits: ToolLimits,
    apply: Annotated[bool, Option("--apply", "--yes", help="Do it without asking.")] = False,
    as_json: Json = False,
) -> None:
    """Show what could be merged or archived, then do it."""
    from habilis.api.library import describe_rechecks

    library = library_from(limits)
    found = await library.plan_tidy(progress=None if as_json else note)
    changes = bool(found.merges or found.archives)
    if not as_json:
        out("\n".join(_proposals(found)) or "There is nothing to tidy.")
    applied = changes and (apply or (not as_json and await _agreed()))
    routines = await library.tidy(found) if applied else {}
    if as_json:
        merges = [
            {"name": merge.merged.name, "into": merge.survivor.name, "inputs": merge.inputs}
            for merge in found.merges
        ]
        print_data(
            {
                "merges": merges,
                "disagreements": [pair._asdict() for pair in found.disagreements],
                "undecided": [pair._asdict() for pair in found.undecided],
                "archives": found.archives,
                "applied": applied,
                "routines": routines,
            }
        )
    elif applied:
        for line in describe_rechecks(routines):
            out(line)
        note("Done. `habilis tools undo` takes it all back.")
    elif changes:
        note("Nothing was changed. To do it, add --apply.")


@command
async def stats(limits: ToolLimits, as_json: Json = False) -> None:
    """Show what each tool cost, how it is used, and an estimate of what it has saved."""
    found = await library_from(limits).stats()
    if as_json:
        return print_data(found)
    if not found:
        return note("The library is empty.")
    head = [
        "tool",
        "build tokens",
        "uses",
        "failures",
        "seconds",
        "strength",
        "tokens saved (est.)",
    ]
    rows = [head, *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        out("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]))
    return note("Dollars and savings are estimates: each reuse counts as one build avoided.")


def _tell(lines: list[str], as_json: bool) -> None:
    print_data({"status": "done", "changes": lines}) if as_json else out("\n".join(lines))


def _proposals(found: "Tidying") -> list[str]:
    lines = [
        f"merge {merge.merged.name} into {merge.survivor.name}: each passes the other's tests, "
        f"and they agree on {merge.inputs:,} inputs"
        for merge in found.merges
    ]
    lines += [f"archive {name}: {why}" for name, why in found.archives.items()]
    for names, calls in found.disagreements:
        lines += [f"{' and '.join(names)} are alike but disagree, so both stay:"]
        lines += [f"    {call}" for call in calls]
    for names, doubt in found.undecided:
        lines += [f"{' and '.join(names)} pass each other's tests, but both stay: {_DOUBTS[doubt]}"]
    return lines


async def _agreed() -> bool:
    from habilis.cli.questions import ask, attended
    from habilis.entries import Question

    return attended() and await ask(Question("", "", "", "Go ahead?")) == "yes"


def _row(tool: "Stats") -> list[str]:
    def priced(tokens: int, dollars: float | None) -> str:
        return f"{tokens:,}" + ("" if dollars is None else f" (≈${dollars:.3f})")

    return [
        tool.name if tool.state == "active" else f"{tool.name} ({tool.state})",
        priced(tool.build_tokens, tool.estimated_build_dollars),
        f"{tool.uses:,}",
        f"{tool.failures:,}",
        f"{tool.seconds:.2f}",
        "-" if tool.strength is None else f"{tool.strength:.0%}",
        priced(tool.estimated_tokens_saved, tool.estimated_dollars_saved),
    ]
