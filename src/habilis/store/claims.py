"""Doing a thing once when many processes want it done: one holds a claim, and the rest wait."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from habilis.errors import StoreError
from habilis.store.database import Database

BEAT_SECONDS = 1.0
# Timed by each waiter, from the last heartbeat that it saw, so machines' clocks need not agree.
SILENT_SECONDS = 10.0
POLL_SECONDS = 0.1
MAX_WAIT_SECONDS = 600


class Claim:
    """Lets one process do a piece of work while the others wait for it.

    It only saves work: a holder may be overtaken, so what it writes must be safe by itself.
    A conversation has one writer, so a claim that it made earlier is dead and is taken at once.
    """

    def __init__(self, database: Database, subject: str, conversation: str) -> None:
        self._database = database
        self._subject = subject
        self._own_prefix = f"{conversation}/"
        self._holder = self._own_prefix + os.urandom(8).hex()
        self._seen: tuple[str, int] | None = None
        self._seen_at = self._began = time.monotonic()

    async def take(self, done: Callable[[], Awaitable[bool]]) -> bool:
        """Try once to take the claim, and return True once there is no more to wait for.

        Each try but the first begins with a pause.
        The claim is left for others if it is free and the thing is `done`.
        """
        if self._seen:
            await asyncio.sleep(POLL_SECONDS)
        database = self._database
        mine = self._holder, self._subject
        now = time.monotonic()
        rows = await database.read("SELECT holder, beat FROM claims WHERE subject = ?", mine[1:])
        if not rows and self._seen and await done():
            return True
        if not rows:
            sql = (
                "INSERT INTO claims (holder, subject, beat) VALUES (?, ?, 0) ON CONFLICT DO NOTHING"
            )
            return bool(await database.write(sql, mine))
        if rows[0] != self._seen:
            self._seen, self._seen_at = rows[0], now
        if rows[0][0].startswith(self._own_prefix) or now - self._seen_at > SILENT_SECONDS:
            sql = "UPDATE claims SET holder = ? WHERE subject = ? AND holder = ? AND beat = ?"
            return bool(await database.write(sql, (*mine, *rows[0])))
        return now - self._began > MAX_WAIT_SECONDS

    @asynccontextmanager
    async def held(self, at_work: Callable[[], bool]) -> AsyncIterator[None]:
        """Keep a claim that was taken for as long as the holder is `at_work`, then give it up."""
        own = "WHERE holder = ? AND subject = ?"
        mine = self._holder, self._subject

        async def beat() -> None:
            while True:
                await asyncio.sleep(BEAT_SECONDS)
                with suppress(StoreError):
                    if at_work():
                        await self._database.write(f"UPDATE claims SET beat = beat + 1 {own}", mine)

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()
            with suppress(StoreError):
                await self._database.write(f"DELETE FROM claims {own}", mine)
