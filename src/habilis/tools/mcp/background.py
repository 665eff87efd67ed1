"""The event loop that holds the connections, so that they outlast each loop of the caller's."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
CLOSING_SECONDS = 5


async def run(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop()))


def loop() -> asyncio.AbstractEventLoop:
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
