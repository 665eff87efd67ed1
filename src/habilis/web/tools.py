"""The JSON API for the library: search, a tool's page, its changes, and calling it."""

import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, convert
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis import models
from habilis.arguments import parse, with_decimals
from habilis.errors import ToolError, UsageError
from habilis.library import Origin, Toolset, Version, records
from habilis.library.store import DAY, DamagedVersion
from habilis.literals import decode_exact
from habilis.upkeep import moves
from habilis.web.conversations import begun
from habilis.web.http import body_of, query_of, reply
from habilis.web.markup import highlighted
from habilis.web.state import site_of

PAGE = 50
RUNS_SHOWN = 20
Number = Annotated[int, Meta(ge=1, le=10**9)]

DAYS = 30


class _Query(Struct):
    q: Annotated[str, Meta(max_length=1000)] = ""
    page: Number = 1
    version: Number | None = None
    against: Number | None = None
    tool: str | None = None
    utc_offset: Annotated[int, Meta(ge=-86_400, le=86_400)] = 0


class _Calling(Struct, forbid_unknown_fields=True):
    """`by_person` says that the person typed the arguments, which is their approval of them."""

    arguments: Raw = Raw(b"{}")  # As text, so that a Decimal gets every digit.
    by_person: bool = False
    wait: bool = False


class _Rollback(Struct, forbid_unknown_fields=True):
    version: Number | None = None


async def listing(request: Request) -> Response:
    """Only one page of tools is decoded, however many there are."""
    library, query = site_of(request).runtime.toolset, query_of(request, _Query)
    names = await _matching(library, query.q.strip())
    page = [await _row(library, name) for name in names[(query.page - 1) * PAGE :][:PAGE]]
    return reply({"total": len(names), "pages": -(-len(names) // PAGE), "tools": page})


async def show(request: Request) -> Response:
    library, current = await _named(request)
    name = current.name
    version = await records.chosen(library, name, query_of(request, _Query).version)
    return reply(
        {
            "current": current.number,
            "version": version.number,
            "spec": version.spec,
            "requirement": version.contract and version.contract.requirement,
            "origin": version.origin,
            "needs": version.needs,
            "grant": await library.grants.get(name),
            "source_html": highlighted(version.source, "python"),
            "tests_html": version.tests and highlighted(version.tests, "python"),
            "cases": records.own_cases(version),
            "versions": await records.versions_of(library, name),
            "runs": (await records.runs_of(library, name))[:RUNS_SHOWN],
        }
    )


async def diff(request: Request) -> Response:
    (library, current), query = await _named(request), query_of(request, _Query)
    new = await records.chosen(library, current.name, query.version)
    old = await library.version(new.name, query.against or new.number - 1)
    text = records.difference(old, new)
    return reply({"diff": text, "html": text and highlighted(text, "diff")})


async def usage(request: Request) -> Response:
    query = query_of(request, _Query)
    return reply(await daily_use(site_of(request).runtime.toolset, query.tool, query.utc_offset))


async def run(request: Request) -> Response:
    given, (_, version) = await body_of(request, _Calling), await _named(request)
    try:
        written = parse(convert(decode_exact(bytes(given.arguments)), dict[str, Any]))
    except (ValueError, RecursionError, ToolError) as error:
        raise UsageError(f"The request's arguments are wrong: {error}") from None
    arguments = with_decimals(written, version.spec.parameters)
    started = await site_of(request).call(version.spec, arguments, given.by_person)
    return await begun(started, given.wait)


async def rollback(request: Request) -> Response:
    given, (library, version) = await body_of(request, _Rollback), await _named(request)
    return reply({"changes": await moves.rollback(library, version.name, given.version)})


async def revoke(request: Request) -> Response:
    library, version = await _named(request)
    await moves.revoke(library, version.name)
    return reply({"revoked": version.name})


async def _named(request: Request) -> tuple[Toolset, Version]:
    library, name = site_of(request).runtime.toolset, request.path_params["name"]
    if held := await library.holder(name):
        return library, held.version
    raise HTTPException(404, f"There is no tool named {name!r}.")


async def _matching(library: Toolset, query: str) -> list[str]:
    """What a request in those words would be offered, then each name that contains them."""
    sql = "SELECT name FROM tools WHERE toolset = ? AND state != 'removed' ORDER BY name"
    names = [name for (name,) in await library.database.read(sql, (library.name,))]
    if not query:
        return names
    offered = [offer.name for offer in await library.search(query, PAGE)]
    part = query.casefold().replace(" ", "_")
    return [*dict.fromkeys([*offered, *(name for name in names if part in name.casefold())])]


async def _row(library: Toolset, name: str) -> dict[str, Any]:
    summary = await records.summary_of(library, name)
    current = await library.find(name)
    description = current.spec.description if current else str(DamagedVersion(name))
    return {"summary": summary, "description": description.partition("\n")[0]}


_ONE = "/api/tools/{name}"
ROUTES = [
    Route("/api/tools", listing),
    Route("/api/usage", usage),
    Route(_ONE, show),
    Route(f"{_ONE}/diff", diff),
    Route(f"{_ONE}/run", run, methods=["POST"]),
    Route(f"{_ONE}/rollback", rollback, methods=["POST"]),
    Route(f"{_ONE}/grants", revoke, methods=["DELETE"]),
]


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


async def daily_use(library: Toolset, tool: str | None, utc_offset: int) -> Use:
    """For one tool or for all. Days begin at midnight, `utc_offset` seconds east of UTC."""
    now = time.time()
    first = now - (now + utc_offset) % DAY - (DAYS - 1) * DAY
    days = [Day(first + number * DAY) for number in range(DAYS)]
    where = "WHERE toolset = ?" + " AND name = ?" * bool(tool)
    scope = (library.name, tool) if tool else (library.name,)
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
