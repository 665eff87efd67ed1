"""The routines that call a tool, and rechecking them when it changes."""

from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from habilis.library.toolset import Toolset
    from habilis.library.version import Version

NEEDED_BY = """SELECT name FROM dependencies JOIN tools USING (toolset, name)
    WHERE toolset = ? AND tool = ? AND number = version AND state <> 'removed' ORDER BY name"""


class Checkable(Protocol):
    """A routine as a tool. Both methods return its problems."""

    async def test(self) -> list[str]: ...

    async def recheck(self) -> list[str]:
        """Its pins move to the current versions if it still works with those."""


async def as_checkable(toolset: "Toolset", routine: "Version") -> Checkable:
    return cast(Checkable, await toolset.as_tool(routine))


async def recheck_routines(
    toolset: "Toolset", name: str, through: tuple[str, ...] = ()
) -> dict[str, list[str]]:
    """Each routine that calls the tool, even through another, with what keeps it as it was."""
    outcomes = {}
    for (needing,) in await toolset.database.read(NEEDED_BY, (toolset.name, name)):
        if needing not in through and (routine := await toolset.find(needing)):
            outcomes[needing] = await (await as_checkable(toolset, routine)).recheck()
            if await toolset.find(needing) != routine:
                outcomes |= await recheck_routines(toolset, needing, (*through, name))
    return outcomes


def describe_rechecks(outcomes: dict[str, list[str]]) -> list[str]:
    return [
        f"{routine} stays on the version that it had: {'; '.join(problems)}"
        if problems
        else f"{routine} still works"
        for routine, problems in outcomes.items()
    ]
