"""An MCP server that is in use, and the background event loop that holds its connection.

Connections have a loop of their own so that they outlast each loop of the caller's.
"""

import asyncio
import atexit
import os
import threading
import time
import weakref
from collections.abc import Coroutine
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from habilis.errors import ToolError
from habilis.text import Text
from habilis.tools.mcp.config import ServerConfig
from habilis.tools.mcp.listing import Listing

if TYPE_CHECKING:
    from mcp_types import CallToolResult

    from habilis.tools.mcp.session import Session


T = TypeVar("T")
CLOSING_SECONDS = 5

# A request waits this long for a list, and then goes on without it.
LIST_WAIT_SECONDS = 10
# Not every server says when its list changes.
LIST_SECONDS = 60
_IN_USE: "weakref.WeakValueDictionary[tuple[int, bytes], Server]" = weakref.WeakValueDictionary()


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on the background loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop()))


def loop() -> asyncio.AbstractEventLoop:
    """Return this process's background loop, which starts on first use."""
    with _starting:
        return _loop_of(os.getpid())  # A fork inherits no thread.


_starting = threading.Lock()


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    own = asyncio.new_event_loop()
    threading.Thread(target=own.run_forever, name="habilis-mcp", daemon=True).start()
    atexit.register(_close, own, process)
    return own


def _close(own: asyncio.AbstractEventLoop, process: int) -> None:
    if process == os.getpid():
        asyncio.run_coroutine_threadsafe(_end_tasks(), own).result()


async def _end_tasks() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=CLOSING_SECONDS)


class Server:
    """Lists and calls one server's tools, from any loop. `failure` is why it is unavailable."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.listing: Listing | None = None
        self.failure = ""
        self._session: Session | None = None
        self._reading: asyncio.Task[None] | None = None
        self._reading_since = 0.0

    @classmethod
    def of(cls, config: ServerConfig) -> "Server":
        """Return the shared server for a config. It runs for as long as an agent holds it."""
        key = os.getpid(), repr(msgspec.to_builtins(config)).encode()
        return _IN_USE.get(key) or _IN_USE.setdefault(key, cls(config))

    async def for_search(self) -> Listing | None:
        """Return the tools for a search. A failed server is retried without being waited for."""
        if not self._is_current():
            await run(self._read(wait_to_end=False))
        return self.listing

    async def for_call(self, name: str | None = None) -> Listing | None:
        """Return the tools for a call, listed again if `name` is unknown, since it may be new."""
        if not (self._is_current() and self.listing and name in self.listing.tools):
            await run(self._read(wait_to_end=True))
        return self.listing

    async def call(self, tool: str, arguments: dict[str, Any]) -> "CallToolResult":
        return await run(self._call(tool, arguments))

    async def _call(self, tool: str, arguments: dict[str, Any]) -> "CallToolResult":
        if not (self._session and self._session.usable):
            await self._read(wait_to_end=True)
            if self.failure:
                raise ToolError(self.failure)
        assert self._session
        return await self._session.call(tool, arguments)

    def _is_current(self) -> bool:
        session, listing = self._session, self.listing
        if not (session and listing) or self._reading:
            return False
        fresh = time.monotonic() - listing.at < LIST_SECONDS
        return session.usable and fresh and not session.changed

    async def _read(self, *, wait_to_end: bool) -> None:
        """List the tools. Callers share one request, which goes on if they stop waiting."""
        if self._reading is None:
            self._reading = asyncio.create_task(self._list())
            self._reading_since = time.monotonic()
        left = 0 if self.failure else self._reading_since + LIST_WAIT_SECONDS - time.monotonic()
        _, pending = await asyncio.wait([self._reading], timeout=None if wait_to_end else left)
        if pending and not self.failure:
            self.failure = f"The MCP server {self.config.name} is slow to list its tools."

    async def _list(self) -> None:
        try:
            self.listing = Listing(self.config.name, await self._live_session().list_tools())
            self.failure = ""
        except ToolError as error:
            self.failure = str(error)
        finally:
            self._reading = None

    def _live_session(self) -> "Session":
        if self.config.problem:
            raise ToolError(
                Text(
                    "The MCP server {server} did not start: {problem}.",
                    server=self.config.name,
                    problem=self.config.problem,
                )
            )
        if not (self._session and self._session.usable):
            from habilis.tools.mcp.session import Session

            self._session = session = Session(self.config)
            on_loop = asyncio.get_running_loop().call_soon_threadsafe
            retirement = weakref.finalize(self, on_loop, session.retire)
            session.task.add_done_callback(lambda _: retirement.detach())
        return self._session
