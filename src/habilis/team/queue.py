"""The runs table, which says what is finished. A Procrastinate job is only one try at a run.

A job is never run twice. A run that is open and has no job gets a new one, with a higher epoch,
so whatever the holder of the old one does later, to the job or to the journal, has no effect.
"""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from habilis.entries import Status
from habilis.errors import UsageError
from habilis.team.files import upload
from habilis.team.messages import Failure, QueuedRequest
from habilis.team.postgres import Connection, PostgresDatabase
from habilis.team.shared_journal import HELD
from habilis.text import Text

if TYPE_CHECKING:
    import procrastinate

TASK = "habilis.run"
MAX_TRIES = 10
EVENTS_KEPT_SECONDS = 3600
_RUN = "SELECT id, conversation, owner, queue, first_step, status, failure FROM runs"
_WITHOUT_JOB = """SELECT id, queue, epoch FROM runs WHERE status = 'open' AND NOT EXISTS (
    SELECT 1 FROM procrastinate_jobs job WHERE job.id = runs.job AND job.status IN ('todo', 'doing')
)"""


class QueuedRun(NamedTuple):
    """A row of the runs table. `first_step` is where it starts in the conversation's journal."""

    id: str
    conversation: str
    owner: str
    queue: str
    first_step: int
    status: Status | Literal["open"]
    failure: str


class RunQueue:
    """Submits, looks up and finishes queued runs, and passes their events on."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._installed = False

    @cached_property
    def _app(self) -> "procrastinate.App":
        import procrastinate  # Slow, and reading the queue does without it.

        return procrastinate.App(connector=procrastinate.SyncPsycopgConnector())

    async def install(self) -> None:
        """Create Procrastinate's own tables if they are missing."""

        def install(connection: Connection) -> None:
            if connection.execute("SELECT to_regclass('procrastinate_jobs')") == [(None,)]:
                connection.connection.execute(self._app.schema_manager.get_schema())

        if not self._installed:
            await self._database.transact(install)
            self._installed = True

    async def submit(
        self,
        run: str,
        conversation: str,
        queue: str,
        request: QueuedRequest,
        files: Mapping[str, Path],
    ) -> None:
        def insert(connection: Connection) -> None:
            body = msgspec.json.encode(request).decode()
            job = self._defer(connection, run, queue, 1)
            if not connection.execute(
                "INSERT INTO runs SELECT ?, ?, current_user, ?, ?, count(*), 1, ?, 'open', '', ? "
                "FROM steps WHERE conversation = ? ON CONFLICT DO NOTHING RETURNING 1",
                (run, conversation, queue, body, job, time.time(), conversation),
            ):
                raise UsageError(
                    Text(
                        "Conversation {conversation} has a run that has not ended. Follow it with "
                        "`habilis resume {conversation}`.",
                        conversation=conversation,
                    )
                )
            upload(connection, conversation, files)

        await self.install()
        await self._database.atomically(insert)

    async def get(self, run: str) -> QueuedRun | None:
        rows = await self._database.read(f"{_RUN} WHERE id = ?", (run,))
        return QueuedRun(*rows[0]) if rows else None

    async def latest(self, conversation: str) -> QueuedRun | None:
        sql = f"{_RUN} WHERE conversation = ? ORDER BY job DESC LIMIT 1"
        rows = await self._database.read(sql, (conversation,))
        return QueuedRun(*rows[0]) if rows else None

    async def has_begun(self, run: QueuedRun) -> bool:
        sql = "SELECT 1 FROM steps WHERE conversation = ? AND number = ?"
        return bool(await self._database.read(sql, (run.conversation, run.first_step)))

    async def held(self, run: str, epoch: int) -> tuple[QueuedRun, str] | None:
        """Return the run and its request, unless it has ended or passed to another worker."""
        sql = _RUN.replace(" FROM", ", body FROM") + " WHERE id = ? AND epoch = ?"
        rows = await self._database.read(f"{sql} AND status = 'open'", (run, epoch))
        return (QueuedRun(*rows[0][:-1]), rows[0][-1]) if rows else None

    async def finish(
        self, run: str, epoch: int | None, status: Status, failure: Failure | None = None
    ) -> bool:
        """End an open run, and return whether it was. With no `epoch`, whoever holds it."""
        return bool(
            await self._database.write(
                "UPDATE runs SET status = ?, failure = ?, epoch = epoch + 1, body = '', at = ? "
                "WHERE id = ? AND epoch = coalesce(?, epoch) AND status = 'open'",
                (status, _encoded(failure), time.time(), run, epoch),
            )
        )

    async def add_events(self, run: str, epoch: int, number: int, body: str) -> None:
        await self._database.write(
            f"INSERT INTO events SELECT ?, ?, ? WHERE EXISTS ({HELD})",
            (run, epoch << 32 | number, body, run, epoch),
        )

    async def events(self, run: str, after: int) -> list[tuple[int, str]]:
        sql = "SELECT number, body FROM events WHERE run = ? AND number > ? ORDER BY number"
        return await self._database.read(sql, (run, after))

    async def changed(self, seen: list[tuple[str, int]]) -> set[str]:
        """Return the runs that are no longer open, or have events after the one that was seen."""
        rows = await self._database.read(
            "SELECT id FROM unnest(?::text[], ?::bigint[]) AS watched (id, seen) "
            "WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = watched.id AND status = 'open') "
            "OR EXISTS (SELECT 1 FROM events WHERE run = watched.id AND number > seen)",
            [list(column) for column in zip(*seen, strict=True)],
        )
        return {run for (run,) in rows}

    async def requeue(self) -> int:
        """Give a new job to each open run that has lost its own. Returns their number."""

        def requeue(connection: Connection) -> int:
            lost = connection.execute(f"{_WITHOUT_JOB} FOR UPDATE")
            for run, queue, epoch in lost:
                job = self._defer(connection, run, queue, epoch + 1)
                sql = "UPDATE runs SET epoch = ?, job = ? WHERE id = ?"
                connection.execute(sql, (epoch + 1, job, run))
            return len(lost)

        if not await self._database.read(f"{_WITHOUT_JOB} LIMIT 1"):
            return 0
        return await self._database.transact(requeue)

    async def forget_old_events(self) -> None:
        await self._database.write(
            "DELETE FROM events WHERE NOT EXISTS "
            "(SELECT 1 FROM runs WHERE id = run AND (status = 'open' OR at > ?))",
            (time.time() - EVENTS_KEPT_SECONDS,),
        )

    def _defer(self, connection: Connection, run: str, queue: str, epoch: int) -> int:
        """Add a job in the caller's transaction. A run that was cut off goes ahead of the rest."""
        job = self._app.configure_task(
            TASK, queue=queue, priority=int(epoch > 1), connection=connection.connection
        )
        return job.defer(run=run, epoch=epoch)


def _encoded(failure: Failure | None) -> str:
    return msgspec.json.encode(failure).decode() if failure else ""
