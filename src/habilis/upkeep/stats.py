"""What each tool cost to build, how it has been used, and what that may have saved."""

from collections import defaultdict

from msgspec import Struct

from habilis import models
from habilis.library import Origin, Toolset
from habilis.library.records import ToolSummary, decode_head, summaries


class Stats(Struct):
    """Dollars are at the writer's list price, and None where no price is known.

    A reuse is a conversation, other than one that built it, in which the tool worked, unless it
    is a routine's run or a batch's row that failed. The savings assume that each reuse would
    otherwise have paid for the first build again.
    """

    name: str
    state: str
    strength: float | None
    build_tokens: int
    estimated_build_dollars: float | None
    uses: int
    failures: int
    seconds: float
    last_used: float | None
    reuses: int
    estimated_tokens_saved: int
    estimated_dollars_saved: float | None


async def stats(toolset: Toolset) -> list[Stats]:
    """For every tool that is not removed, the most used first."""
    database, scope = toolset.database, (toolset.name,)
    origins, uses = defaultdict(list), defaultdict(list)
    for name, body in await database.read(
        "SELECT name, body FROM versions WHERE toolset = ? ORDER BY name, number", scope
    ):
        origins[name].append(decode_head(body).origin)
    for name, *use in await database.read(
        "SELECT name, conversation, count(*), sum(succeeded), sum(seconds), max(at), EXISTS ("
        "SELECT 1 FROM conversations WHERE id = uses.conversation AND kind <> 'chat' "
        "AND status = 'failed') FROM uses WHERE toolset = ? GROUP BY name, conversation",
        scope,
    ):
        uses[name].append(_Uses(*use))
    tools = [each for each in await summaries(toolset, every_state=True) if each.state != "removed"]
    found = [_stats(each, origins[each.name], uses[each.name]) for each in tools]
    return sorted(found, key=lambda each: -each.uses)


class _Uses(Struct):
    conversation: str
    calls: int
    successes: int
    seconds: float
    last: float
    run_failed: bool


def _stats(tool: ToolSummary, origins: list[Origin], uses: list[_Uses]) -> Stats:
    builds = [each for each in origins if each.usage.model_calls]
    tokens = [each.usage.input_tokens + each.usage.output_tokens for each in builds]
    prices = [models.cost(each.writer, each.usage) for each in builds]
    priced = bool(builds) and None not in prices
    building = {each.conversation for each in origins}
    reuses = sum(
        each.successes > 0 and not each.run_failed and each.conversation not in building
        for each in uses
    )
    return Stats(
        name=tool.name,
        state=tool.state,
        strength=tool.strength,
        build_tokens=sum(tokens),
        estimated_build_dollars=sum(filter(None, prices)) if priced else None,
        uses=sum(each.calls for each in uses),
        failures=sum(each.calls - each.successes for each in uses),
        seconds=round(sum(each.seconds for each in uses), 4),
        last_used=max((each.last for each in uses), default=None),
        reuses=reuses,
        estimated_tokens_saved=reuses * sum(tokens[:1]),
        estimated_dollars_saved=reuses * (prices[0] or 0) if priced else None,
    )
