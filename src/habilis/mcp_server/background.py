"""A call that runs in a task of its own, so that it can outlive the request that began it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from habilis.agent.runtime import Events
from habilis.errors import HabilisError
from habilis.events import Progress

# Many hosts give up on a request after 60 seconds, and some only after a silence.
WAIT_SECONDS = 45
PROGRESS_SECONDS = 10


class BackgroundCall:
    """Consumes a run's events, while any number of requests wait for its end."""

    def __init__(self, events: Events, stage: str) -> None:
        self._stage = stage
        self._waiters: set[asyncio.Queue[str | None]] = set()
        self.task = asyncio.create_task(self._run(events))
        self.task.add_done_callback(self._on_done)

    async def wait(self, report: Callable[[str], Awaitable[None]]) -> bool:
        """Report progress until the run ends or WAIT_SECONDS pass, and return whether it ended.

        Raises what the run raised. Cancelling the wait does not cancel the run.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        stages: asyncio.Queue[str | None] = asyncio.Queue()
        self._waiters.add(stages)
        try:
            while not (self.task.done() and stages.empty()):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                stage: str | None = self._stage
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, PROGRESS_SECONDS)):
                        stage = await stages.get()
                if stage is not None:
                    await report(stage)
        finally:
            self._waiters.remove(stages)
        if not self.task.cancelled():
            self.task.result()
        return True

    async def _run(self, events: Events) -> None:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Progress):
                    self._stage = f"{event.tool}: {event.text}"
                    self._wake(self._stage)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._wake(None)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, HabilisError):  # Those are in the journal.
            logging.getLogger(__name__).error("A call failed.", exc_info=error)

    def _wake(self, stage: str | None) -> None:
        for waiter in self._waiters:
            waiter.put_nowait(stage)
