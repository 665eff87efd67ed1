"""What each tool cost to build, how it has been used, and what that may have saved."""

import time
from collections.abc import Sequence

from habilis import models
from habilis.library.records import DailyUse, Day, Stats, ToolSummary
from habilis.library.store import DAY, ConversationUse, ToolStore
from habilis.library.version import Origin

DAYS = 30


async def stats(store: ToolStore) -> list[Stats]:
    """Return the statistics of every tool that is not removed, the most used first."""
    origins = await store.origins()
    refused = await store.refused_builds()
    uses = await store.uses_by_conversation()
    tools = {tool.name: tool for tool in await store.summaries(every_state=True)}
    found = [
        _stats(name, tools.get(name), origins[name], refused[name], uses[name])
        for name in {**tools, **refused}
    ]
    return sorted((tool for tool in found if tool.state != "removed"), key=lambda tool: -tool.uses)


async def daily_use(store: ToolStore, name: str | None, utc_offset: int) -> DailyUse:
    """Count the last days' calls and build tokens, for one tool or for all.

    Days begin at midnight, `utc_offset` seconds east of UTC.
    """
    now = time.time()
    first = now - (now + utc_offset) % DAY - (DAYS - 1) * DAY
    starts = [first + number * DAY for number in range(DAYS)]
    days = [Day(start, *await store.count_uses(name, start, start + DAY)) for start in starts]
    by_tool = [*(await store.origins(name)).values(), *(await store.refused_builds(name)).values()]
    builds = [
        build for origins in by_tool for build in _builds(origins) if first <= build.at <= now
    ]
    for build in builds:
        days[int((build.at - first) // DAY)].build_tokens += _tokens([build])
    return DailyUse(days, _dollars(builds) if name else None)


def _stats(
    name: str,
    tool: ToolSummary | None,
    origins: list[Origin],
    refused: list[Origin],
    uses: list[ConversationUse],
) -> Stats:
    admitted = _builds(origins)
    first_price = _dollars(admitted[:1])
    building = {origin.conversation for origin in origins}
    reuses = sum(
        use.successes > 0 and not use.run_failed and use.conversation not in building
        for use in uses
    )
    return Stats(
        name=name,
        state=tool.state if tool else "refused",
        strength=tool.strength if tool else None,
        build_tokens=_tokens(admitted + refused),
        estimated_build_dollars=_dollars(admitted + refused),
        uses=sum(use.calls for use in uses),
        failures=sum(use.calls - use.successes for use in uses),
        seconds=round(sum(use.seconds for use in uses), 4),
        last_used=max((use.last for use in uses), default=None),
        reuses=reuses,
        estimated_tokens_saved=reuses * _tokens(admitted[:1]),
        estimated_dollars_saved=None if first_price is None else reuses * first_price,
        refused_build_tokens=_tokens(refused),
    )


def _builds(origins: list[Origin]) -> list[Origin]:
    return [origin for origin in origins if origin.usage.model_calls]


def _tokens(builds: Sequence[Origin]) -> int:
    return sum(build.usage.input_tokens + build.usage.output_tokens for build in builds)


def _dollars(builds: Sequence[Origin]) -> float | None:
    """Total the builds' prices, or return None if there are none or one has no known price."""
    prices = [models.cost(build.writer, build.usage) for build in builds]
    return sum(filter(None, prices)) if prices and None not in prices else None
