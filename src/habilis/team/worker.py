"""The worker's side of the queue: taking runs, and carrying them on from their journals."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import procrastinate
from msgspec.structs import astuple, replace
from procrastinate.exceptions import ConnectorException

from habilis.constants import DEFAULT_ROUNDS
from habilis.entries import CallFinished, RunResumed, Status
from habilis.errors import HabilisError, StoreError
from habilis.events import Event, Retrying, RunFinished
from habilis.gate import Budget
from habilis.runner.request import Events, Output, RunRequest, resolve_paths
from habilis.store import Journal
from habilis.store.lease import Lease, current_lease
from habilis.team.files import Folders, download
from habilis.team.jobs import QueueJobManager
from habilis.team.messages import Failure, QueuedRequest, encode_events
from habilis.team.postgres import PostgresDatabase
from habilis.team.queue import MAX_TRIES, TASK, QueuedRun, RunQueue
from habilis.values import map_json

log = logging.getLogger("habilis.worker")
# Text arrives a few letters at a time, and each write is a commit.
RELAY_SECONDS = 0.03
# Procrastinate can miss a notification that comes during a fetch.
POLL_SECONDS = 0.5
TIDY_SECONDS = 600


class ServedAgent(NamedTuple):
    """The agent that a worker serves.

    `defaults` has what runs may use of this machine, and the limits that cap theirs. `bots` are
    the manifests that a conversation may be handed to.
    """

    start: Callable[[RunRequest], Events]
    resume: Callable[[RunRequest], Events]
    defaults: RunRequest
    bots: Collection[str]


class QueueConsumer:
    """Takes the runs of one queue, and queues again those whose worker was lost."""

    def __init__(self, database: PostgresDatabase, agent: ServedAgent) -> None:
        self._database, self._agent = database, agent
        self._runs, self._jobs = RunQueue(database), QueueJobManager(database)

    async def run(self, queue: str, concurrency: int, stall_seconds: float) -> None:
        """Take runs until cancelled."""
        await self._runs.install()
        app = procrastinate.App(connector=self._jobs.connector)
        app.job_manager = self._jobs

        @app.task(name=TASK, pass_context=True)
        async def take(context: procrastinate.JobContext, run: str, epoch: int) -> None:
            self._jobs.running.add(context.job.id)
            try:
                await self._take(run, epoch)
            except StoreError as error:
                log.warning("A run is left to another worker. %s", error)
            finally:
                self._jobs.running.discard(context.job.id)

        async with app.open_async(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep(stall_seconds))
            log.info("Taking runs from %s in %s", queue, self._database.location)
            while True:
                # It ends after a long outage, or on waking to find that it was unregistered.
                with suppress(ConnectorException):
                    await app.run_worker_async(
                        queues=[queue],
                        concurrency=concurrency,
                        fetch_job_polling_interval=POLL_SECONDS,
                        update_heartbeat_interval=stall_seconds / 6,
                        stalled_worker_timeout=stall_seconds,
                        shutdown_graceful_timeout=stall_seconds * 2 / 3,
                        delete_jobs="always",
                        install_signal_handlers=False,
                    )
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                log.warning("Lost the connection to the queue, and joining it again.")
                await asyncio.sleep(POLL_SECONDS)

    async def _take(self, run_id: str, epoch: int) -> None:
        if not (held := await self._runs.held(run_id, epoch)):
            return
        if epoch > MAX_TRIES:
            failure = Failure("HabilisError", f"{MAX_TRIES} workers were lost during this run.")
            await self._runs.finish(run_id, epoch, "failed", failure)
            return
        run, body = held
        agent = self._agent
        with tempfile.TemporaryDirectory(prefix="habilis-run-") as folder:
            # An id that is no plain name is refused before anything is put here.
            attached = Path(folder).resolve() / run.conversation
            allowed = resolve_paths(agent.defaults.allow)
            lease = Lease(run.id, epoch, run.conversation, run.owner, allowed, attached, agent.bots)
            await Attempt(self._database, self._runs, agent, run, lease).make(body)

    async def _sweep(self, stall_seconds: float) -> None:
        tidied = 0.0
        while True:
            try:
                await self._jobs.give_up_stalled(stall_seconds)
                if count := await self._runs.requeue():
                    log.warning("Queued again, having lost their worker: %d runs", count)
                if time.time() - tidied > TIDY_SECONDS:
                    await self._runs.forget_old_events()
                    tidied = time.time()
            except (StoreError, ConnectorException) as error:
                log.warning("Cannot look for stalled runs. %s", error)
            await asyncio.sleep(stall_seconds / 3)


class Attempt:
    """One worker's try at one run, from wherever its journal stands."""

    def __init__(
        self,
        database: PostgresDatabase,
        runs: RunQueue,
        agent: ServedAgent,
        run: QueuedRun,
        lease: Lease,
    ) -> None:
        self._database, self._runs, self._agent = database, runs, agent
        self._run, self._lease = run, lease
        self._unsent: asyncio.Queue[Event | None] = asyncio.Queue()

    async def make(self, body: str) -> None:
        """Carry out an encoded request. Raises StoreError if it must be left to another try."""
        lease, failure = self._lease, None
        current_lease.set(lease)
        try:
            status = await self._carry_out(msgspec.json.decode(body, type=QueuedRequest))
        except StoreError:
            raise
        except Exception as error:
            if not isinstance(error, HabilisError):
                log.exception("%s met a fault in the worker", lease.conversation)
            status, failure = "failed", Failure.of(error)
        if await self._runs.finish(lease.run, lease.epoch, status, failure):
            log.info("%s %s", lease.conversation, status)

    async def _carry_out(self, queued: QueuedRequest) -> Status:
        lease = self._lease
        self._folders = Folders.of(lease.conversation, self._database.home, lease.attached)
        begun = lease.epoch > 1 and await self._runs.has_begun(self._run)
        if begun:
            ended = (await Journal.load(self._database, lease.conversation)).ended
            if ended and ended.reason != "interrupted":
                return ended.status
            self._unsent.put_nowait(Retrying("another worker has taken over", 0))
        if begun or self._run.first_step or queued.files:
            await download(self._database, lease.conversation, self._folders, None)
        files = {self._folders.path(name): spelling for name, spelling in queued.files.items()}
        for path in files:
            if not path.exists():  # An empty folder has no rows.
                path.mkdir(parents=True)
        if begun:  # What it asks for is in the journal already.
            queued = replace(queued, prompt=None, tool=None, answers={}, mismatch="")
        if queued.prompt is None and queued.tool is None:
            return await self._follow(await self._resume(queued), queued.watched)
        return await self._follow(self._start(queued, files), queued.watched)

    def _start(self, queued: QueuedRequest, files: dict[Path, str]) -> Events:
        conversation, is_new = self._lease.conversation, not self._run.first_step
        paths = {spelling: str(path) for path, spelling in reversed(files.items())}
        request = replace(
            self._local_request(queued, queued.max_rounds, astuple(queued.budget)),
            prompt=queued.prompt,
            tool=queued.tool,
            arguments=_with_paths(queued.arguments, paths),
            by_user=queued.by_person,
            files=list(files),
            conversation=None if is_new else conversation,
            new_id=conversation if is_new else None,
            is_row=queued.is_row,
            in_doubt=queued.in_doubt,
            overrides=queued.overrides,
        )
        return self._agent.start(request)

    async def _resume(self, queued: QueuedRequest) -> Events:
        journal = await Journal.load(self._database, self._lease.conversation)
        asked = RunResumed(max_rounds=queued.max_rounds, budget=astuple(queued.budget))
        request = self._local_request(queued, *journal.limits_after(asked))
        return self._agent.resume(
            replace(request, conversation=journal.conversation, answers=queued.answers)
        )

    def _local_request(
        self, queued: QueuedRequest, max_rounds: int | None, budget: Iterable[float | None]
    ) -> RunRequest:
        """Give a run the permissions and limits that it asks for, within the worker's own."""
        own = self._agent.defaults
        both = own.max_rounds, max_rounds
        return replace(
            own,
            allow=self._lease.within(queued.allow),
            max_rounds=min(DEFAULT_ROUNDS if rounds is None else rounds for rounds in both),
            budget=Budget(*map(_lower, own.budget_limits, budget)),
            approve=None,
            output=_submitters_output(queued),
            deltas=queued.deltas,
            overrides=None,
        )

    async def _follow(self, events: Events, watched: bool) -> Status:
        relay = asyncio.create_task(self._relay()) if watched else None
        try:
            async with aclosing(events):
                async for event in events:
                    if relay and not isinstance(event, RunFinished):
                        self._unsent.put_nowait(self._with_file_names(event))
        finally:
            if relay:
                self._unsent.put_nowait(None)
                await relay
        assert isinstance(event, RunFinished)
        return event.result.status

    async def _relay(self) -> None:
        """Write events to the database in batches, for the submitter to read."""
        lease = self._lease
        number, is_last = 0, False
        while not is_last:
            waiting = [await self._unsent.get()]
            if waiting != [None]:
                await asyncio.sleep(RELAY_SECONDS)
            waiting += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            is_last = waiting[-1] is None
            number += 1
            if events := [event for event in waiting if event is not None]:
                await self._runs.add_events(lease.run, lease.epoch, number, encode_events(events))

    def _with_file_names(self, event: Event) -> Event:
        if isinstance(event, CallFinished) and event.artifacts:
            names = map(self._folders.name, event.artifacts)
            return replace(event, artifacts=tuple(filter(None, names)))
        return event


def _submitters_output(queued: QueuedRequest) -> Output | None:
    """Ask for a typed answer that the submitter will check, after passing on its last objection."""
    objections = [queued.mismatch] if queued.mismatch else []

    def read(answer: str) -> None:
        if objections:
            raise ValueError(objections.pop())

    return Output(queued.output, read) if queued.output else None


def _with_paths(value: Any, paths: dict[str, str]) -> Any:
    """Replace the arguments that name attachments with the files' paths on this machine."""
    return map_json(value, lambda leaf: paths.get(leaf, leaf), keys=False)


def _lower(own: Any, asked: Any) -> Any:
    return min((limit for limit in (own, asked) if limit is not None), default=None)
