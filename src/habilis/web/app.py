"""The server's routes, behind its guard."""

from collections.abc import Collection
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from habilis.errors import HabilisError, StoreError
from habilis.web import completions, conversations, tools, watching
from habilis.web.guard import Guard
from habilis.web.site import Site
from habilis.web.threads import Threads
from habilis.web.wire import refusal

STATIC = Path(__file__).with_name("static")


def application(site: Site, mcp: ASGIApp, token: str, names: Collection[str]) -> ASGIApp:
    """`names` are the host names, besides loopback's, under which the server is reached."""
    app = Starlette(
        routes=[
            *completions.ROUTES,
            *conversations.ROUTES,
            *watching.ROUTES,
            *tools.ROUTES,
            Route("/mcp", mcp),
            Route("/", _page),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        exception_handlers=dict.fromkeys([HTTPException, HabilisError, ClientDisconnect], _refuse),
    )
    app.state.site, app.state.threads = site, Threads(site.runtime.database)
    return Guard(app, token, names)


async def _page(request: Request) -> Response:
    return FileResponse(STATIC / "index.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(500 if isinstance(error, StoreError) else 400, str(error))
    return refusal(error)
