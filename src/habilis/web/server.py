"""Listening on a port, and stopping in good order."""

import re
import socket
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module

import uvicorn

from habilis.api.library import Library
from habilis.errors import UsageError
from habilis.text import Text
from habilis.web.app import LazyMcp, application
from habilis.web.guard import url_host
from habilis.web.state import ServerState

BACKLOG = 2048
STOP_SECONDS = 3
# Longer than clients keep a connection, or it could close just as they send a request on it.
IDLE_SECONDS = 120


class Server(uvicorn.Server):
    """The HTTP server. Its port is open once it is made, so `link` can be printed at once."""

    def __init__(
        self, site: ServerState, token: str, host: str, port: int, names: Collection[str] = ()
    ) -> None:
        if not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
            raise UsageError(
                Text("HABILIS_TOKEN may hold only ASCII letters, digits and . _ ~ + / = -")
            )
        self._site = site
        self._mcp = LazyMcp(site)
        self._listener = _listen(host, port)
        name = url_host({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host))
        self.url = f"http://{name}:{self._listener.getsockname()[1]}"
        # A browser sends the fragment to no server, so the token stays out of every log.
        self.link = f"{self.url}/#token={token}"
        config = uvicorn.Config(
            application(site, self._mcp, token, [name, *names]),
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        super().__init__(config)

    async def run_site(self) -> None:
        with self._listener:
            await self.serve([self._listener])

    async def warm_up(self) -> None:
        """Do the work that would otherwise fall on the first requests."""
        import_module("habilis.models.transport")
        self._site.uploads.sweep()
        await Library.of(self._site.runtime).search("index", 1)
        if not self._site.defaults.queue:
            with suppress(UsageError):  # With no model, the library still works.
                self._site.runtime.prepare()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """End the runs first, each ready to be resumed, which ends the streams that follow them."""
        await self._site.runs.close()
        await self._mcp.close()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        raise UsageError(
            Text(
                "Cannot listen on {host}, port {port}: {error}. See --port.",
                host=host,
                port=port,
                error=error,
            )
        ) from None
    # Connections inherit this. Without it a first token can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
