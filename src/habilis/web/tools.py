"""The JSON API for the library: search, a tool's page, its changes, and calling it."""

from typing import Annotated

from msgspec import Meta, Raw, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis.api.library import Library, Version, decode_arguments
from habilis.web.conversations import begun
from habilis.web.http import body_of, query_of, reply
from habilis.web.markup import highlighted
from habilis.web.state import site_of

PAGE = 50
RUNS_SHOWN = 20
Number = Annotated[int, Meta(ge=1, le=10**9)]


class _Query(Struct):
    q: Annotated[str, Meta(max_length=1000)] = ""
    page: Number = 1
    version: Number | None = None
    against: Number | None = None
    tool: str | None = None
    utc_offset: Annotated[int, Meta(ge=-86_400, le=86_400)] = 0


class _Calling(Struct, forbid_unknown_fields=True):
    """A request to call a tool. `by_person` says that the user typed, and so approves, it."""

    arguments: Raw = Raw(b"{}")  # As text, so that a Decimal gets every digit.
    by_person: bool = False
    wait: bool = False


class _Rollback(Struct, forbid_unknown_fields=True):
    version: Number | None = None


async def listing(request: Request) -> Response:
    """List a page of tools. Only that page is decoded, however many tools there are."""
    library = _library(request)
    query = query_of(request, _Query)
    names = await library.names(query.q.strip(), PAGE)
    shown = [await library.summary(name) for name in names[(query.page - 1) * PAGE :][:PAGE]]
    page = [{"summary": tool, "description": tool.description} for tool in shown]
    return reply({"total": len(names), "pages": -(-len(names) // PAGE), "tools": page})


async def show(request: Request) -> Response:
    library, current = await _named(request)
    name = current.name
    version = await library.get(name, query_of(request, _Query).version)
    return reply(
        {
            "current": current.number,
            "version": version.number,
            "spec": version.spec,
            "requirement": version.contract and version.contract.requirement,
            "origin": version.origin,
            "needs": version.needs,
            "grant": (await library.grants(name)).get(name, {}),
            "source_html": highlighted(version.source, "python"),
            "tests_html": version.tests and highlighted(version.tests, "python"),
            "cases": version.own_cases,
            "versions": (await library.history(name)).versions,
            "runs": (await library.runs(name))[:RUNS_SHOWN],
        }
    )


async def diff(request: Request) -> Response:
    library, current = await _named(request)
    query = query_of(request, _Query)
    text = (await library.diff(current.name, query.against, query.version)).diff
    return reply({"diff": text, "html": text and highlighted(text, "diff")})


async def usage(request: Request) -> Response:
    query = query_of(request, _Query)
    return reply(await _library(request).daily_use(query.tool, query.utc_offset))


async def run(request: Request) -> Response:
    given = await body_of(request, _Calling)
    _, version = await _named(request)
    arguments = decode_arguments(bytes(given.arguments), version)
    started = await site_of(request).call(version.spec, arguments, given.by_person)
    return await begun(started, given.wait)


async def rollback(request: Request) -> Response:
    given = await body_of(request, _Rollback)
    library, version = await _named(request)
    return reply({"changes": (await library.rollback(version.name, given.version)).lines()})


async def revoke(request: Request) -> Response:
    library, version = await _named(request)
    await library.revoke(version.name)
    return reply({"revoked": version.name})


def _library(request: Request) -> Library:
    return Library.of(site_of(request).runtime)


async def _named(request: Request) -> tuple[Library, Version]:
    """Return the library and the tool that the path names, or answer 404."""
    library = _library(request)
    name = request.path_params["name"]
    if version := await library.find(name):
        return library, version
    raise HTTPException(404, f"There is no tool named {name!r}.")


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
