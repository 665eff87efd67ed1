"""One pool of connections for each event loop, closed when that loop ends."""

import asyncio
import atexit
from collections.abc import AsyncGenerator
from contextlib import suppress

import aiohttp

_open: dict[
    asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
] = {}


async def current_session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _open:
        for abandoned in [each for each in list(_open) if each.is_closed()]:
            _close(abandoned)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        keeper = _keep(loop, session)
        _open[loop] = session, keeper
        await anext(keeper)
    return _open[loop][0]


async def _keep(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """`asyncio.run` finalises every suspended async generator before it closes its loop."""
    try:
        yield
    finally:
        _open.pop(loop, None)
        await session.close()


def _close(loop: asyncio.AbstractEventLoop) -> None:
    """Close the session of a loop that is managed by hand and never finalised its generators."""
    if (entry := _open.pop(loop, None)) is None:
        return
    closing = entry[1].aclose()
    if loop.is_closed():
        with suppress(StopIteration):  # with its loop gone, closing has nothing to wait for
            closing.send(None)
    elif loop.is_running():
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(asyncio.wait_for(closing, 1), loop).result(1)
    else:
        loop.run_until_complete(closing)


@atexit.register
def _close_all() -> None:
    for loop in list(_open):
        _close(loop)
