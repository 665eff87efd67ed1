"""Waiting on many runs with one query. It polls, so a lost connection loses no news."""

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from habilis.worker.runs import Runs

POLL_SECONDS = 0.03
# Each run adds to the query's cost, so a large batch asks less often.
SECONDS_PER_RUN = 0.0002


class News:
    def __init__(self, runs: "Runs") -> None:
        self._runs = runs
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def of(self, run: str, seen: int) -> None:
        """Return when the run has ended, or has an event after number `seen`."""
        heard = asyncio.get_running_loop().create_future()
        self._waiting[heard] = run, seen
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await heard
        finally:
            del self._waiting[heard]

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS + SECONDS_PER_RUN * len(self._waiting))
            if not (asked := dict(self._waiting)):
                return
            try:
                news = await self._runs.with_news(list(asked.values()))
            except Exception as error:
                for heard in asked:
                    if not heard.done():
                        heard.set_exception(error)
            else:
                for heard, (run, _) in asked.items():
                    if run in news and not heard.done():
                        heard.set_result(None)
