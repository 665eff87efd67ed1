"""`habilis tools keep`."""

from typing import Annotated

from habilis.cli.declaring import Argument, Option, command
from habilis.cli.options import Home, Json, Names
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError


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
    from habilis.library.standing import together
    from habilis.plans.keeping import keep_from
    from habilis.store import Journal
    from habilis.upkeep.strengthening import strengthen_if_possible

    pairs = [each.split("=", 1) for each in param or ()]
    if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise UsageError("Write each --param once, as NAME=LITERAL, such as month=2026-03.")
    journal = await Journal.load(home.runtime().database, conversation)
    home.toolset = home.toolset or journal.asked.toolset
    runtime = home.runtime()
    with together():
        kept = await keep_from(
            runtime.library,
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
