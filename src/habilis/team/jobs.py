"""Procrastinate, made to outlast a restart of PostgreSQL and to give up stalled jobs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, LiteralString, TypeVar

import procrastinate
import psycopg
from procrastinate.connector import Notify
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status
from procrastinate.manager import JobManager

from habilis.team.postgres import OUTAGE_SECONDS, PostgresDatabase

T = TypeVar("T")
PAUSE_SECONDS = 0.2


class _RetryingConnector(procrastinate.PsycopgConnector):
    """Retries through an outage, where Procrastinate would stop a worker at the first failure."""

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        execute = super().execute_query_async
        await _retrying(lambda: execute(query, **arguments))

    async def execute_query_one_async(
        self, query: LiteralString, **arguments: Any
    ) -> dict[str, Any]:
        execute = super().execute_query_one_async
        row: dict[str, Any] = await _retrying(lambda: execute(query, **arguments))
        return row

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        while True:
            with suppress(ConnectorException):
                await super().listen_notify(on_notification, channels)
            await asyncio.sleep(PAUSE_SECONDS)


class QueueJobManager(JobManager):
    """Fetches jobs, and gives up stalled ones. The task keeps the ids of its own in `running`."""

    def __init__(self, database: PostgresDatabase) -> None:
        super().__init__(
            _RetryingConnector(
                kwargs=database.parameters, min_size=1, max_size=3, configure=_autocommit
            )
        )
        self.running: set[int | None] = set()
        self._worker: int | None = None
        self._suspects: set[int] = set()

    async def register_worker(self) -> int:
        self._worker = await super().register_worker()
        return self._worker

    async def finish_job_by_id_async(self, job_id: int, status: Status, delete_job: bool) -> None:
        """Finish a job, which is gone already if it was given up or the reply to this was lost."""
        with suppress(ConnectorException):
            await super().finish_job_by_id_async(job_id, status, delete_job)

    async def give_up_stalled(self, seconds: float) -> None:
        """Delete the jobs that look stalled twice in a row.

        Once is not enough, since after an outage every heartbeat is old for a moment.
        """
        suspects, self._suspects = self._suspects, set()
        stalled = {job.id for job in await self.get_stalled_jobs(seconds_since_heartbeat=seconds)}
        # A fetch whose reply was lost leaves a job with a live worker that knows nothing of it.
        own: set[int | None] = set()
        if self._worker is not None:  # None would list every worker's jobs.
            doing = await self.list_jobs_async(status="doing", worker_id=self._worker)
            own = {job.id for job in doing}
        self._suspects = {job for job in (stalled | own) - self.running if job is not None}
        for job in suspects & self._suspects:
            await self.finish_job_by_id_async(job, Status.FAILED, delete_job=True)


async def _autocommit(connection: psycopg.AsyncConnection[Any]) -> None:
    """Commit at once, or a worker frozen after a fetch would keep that job locked, unseen."""
    await connection.set_autocommit(True)


async def _retrying(query: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return await query()
        except ConnectorException as error:
            lost = isinstance(error.__cause__, psycopg.OperationalError)
            if not lost or time.monotonic() > deadline:
                raise
        await asyncio.sleep(PAUSE_SECONDS)
