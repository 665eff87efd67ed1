"""The figures behind the library's chart: calls, and what building cost, day by day."""

import time

import msgspec
from msgspec import Struct

from habilis import models
from habilis.library import Library, Origin
from habilis.library.standing import DAY

DAYS = 30


class Day(Struct):
    start: float
    calls: int = 0
    failures: int = 0
    build_tokens: int = 0


class Use(Struct):
    """`build_dollars` is for one tool's builds in those days, at the writer's list price."""

    days: list[Day]
    build_dollars: float | None


class _Made(Struct):
    origin: Origin


_decode = msgspec.json.Decoder(_Made).decode


async def daily_use(library: Library, tool: str | None, utc_offset: int) -> Use:
    """For one tool or for all. Days begin at midnight, `utc_offset` seconds east of UTC."""
    now = time.time()
    first = now - (now + utc_offset) % DAY - (DAYS - 1) * DAY
    days = [Day(first + number * DAY) for number in range(DAYS)]
    where = "WHERE toolset = ?" + " AND name = ?" * bool(tool)
    scope = (library.toolset, tool) if tool else (library.toolset,)
    for day in days:
        [(day.calls, successes)] = await library.database.read(
            f"SELECT count(*), sum(succeeded) FROM uses {where} AND at >= ? AND at < ?",
            (*scope, day.start, day.start + DAY),
        )
        day.failures = day.calls - (successes or 0)
    rows = await library.database.read(f"SELECT body FROM versions {where}", scope)
    origins = (_decode(body).origin for (body,) in rows)
    builds = [each for each in origins if each.usage.model_calls and first <= each.at <= now]
    for build in builds:
        tokens = build.usage.input_tokens + build.usage.output_tokens
        days[int((build.at - first) // DAY)].build_tokens += tokens
    prices = [models.cost(each.writer, each.usage) for each in builds] if tool else []
    return Use(days, sum(filter(None, prices)) if prices and None not in prices else None)
