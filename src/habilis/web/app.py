"""The server's routes, behind its guard."""

import asyncio
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from habilis.errors import HabilisError, StoreError
from habilis.web import completions, conversations, page_stream, tools
from habilis.web.guard import Guard
from habilis.web.http import refusal
from habilis.web.openai_history import Threads
from habilis.web.state import ServerState

STATIC = Path(__file__).with_name("static")


def application(site: ServerState, mcp: ASGIApp, token: str, names: Collection[str]) -> ASGIApp:
    """Build the ASGI app. `names` are the host names that reach it, besides loopback's."""
    app = Starlette(
        routes=[
            *completions.ROUTES,
            *conversations.ROUTES,
            *page_stream.ROUTES,
            *tools.ROUTES,
            Route("/mcp", mcp),
            Route("/", _page),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        exception_handlers=dict.fromkeys([HTTPException, HabilisError, ClientDisconnect], _refuse),
    )
    app.state.site, app.state.threads = site, Threads(site.runtime.conversations)
    return Guard(app, token, names)


async def _page(request: Request) -> Response:
    return FileResponse(STATIC / "index.html")


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(500 if isinstance(error, StoreError) else 400, str(error))
    return refusal(error)


class LazyMcp:
    """Starts the MCP app at its first request, since the SDK takes over a second to import."""

    def __init__(self, site: ServerState) -> None:
        self._site = site
        self._ready: asyncio.Future[ASGIApp] | None = None
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._ready is None:
            self._ready = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._serve(self._ready))
        await (await asyncio.shield(self._ready))(scope, receive, send)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _serve(self, ready: asyncio.Future[ASGIApp]) -> None:
        """Run the app. The SDK's lifespan must end in the task that entered it."""
        try:
            module = await asyncio.to_thread(import_module, "habilis.mcp_server")
            app = module.HttpApp(self._site.runtime, self._site.defaults.allow)
        except Exception as error:
            self._ready = None
            ready.set_exception(error)
            return
        async with app.lifespan():
            ready.set_result(app)
            await asyncio.Event().wait()
