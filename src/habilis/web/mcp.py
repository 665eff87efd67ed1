"""`/mcp`. The SDK takes over a second to import, so it is loaded by the first request."""

import asyncio
from importlib import import_module

from starlette.types import ASGIApp, Receive, Scope, Send

from habilis.web.site import Site


class LazyMcp:
    def __init__(self, site: Site) -> None:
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
        """A task of its own, since the SDK's lifespan must end in the task that entered it."""
        try:
            module = await asyncio.to_thread(import_module, "habilis.mcp_server")
            app = module.HttpApp(self._site.runtime, self._site.allow)
        except Exception as error:
            self._ready = None
            ready.set_exception(error)
            return
        async with app.lifespan():
            ready.set_result(app)
            await asyncio.Event().wait()
