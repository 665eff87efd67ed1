"""One worker's try at one run, from wherever its journal stands."""

import asyncio
import copy
import logging
import tempfile
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple, replace

from habilis.api import Agent
from habilis.api.request import resolve_paths
from habilis.api.runtime import Events
from habilis.constants import DEFAULT_ROUNDS
from habilis.entries import CallFinished, RunResumed, Status
from habilis.errors import HabilisError, StoreError, UsageError
from habilis.events import Event, Retrying, RunFinished
from habilis.gate import Budget
from habilis.store import Journal
from habilis.store.lease import Lease, current_lease, reserving
from habilis.team.files import Folders, download
from habilis.team.messages import Failure, Order, encode_events, queue_name, shared_database

if TYPE_CHECKING:
    from procrastinate import JobContext

    from habilis.team.queue import QueuedRun, RunQueue


log = logging.getLogger("habilis.worker")
# Text arrives a few letters at a time, and each write is a commit.
RELAY_SECONDS = 0.03

# Procrastinate can miss a notification that comes during a fetch.
POLL_SECONDS = 0.5
TIDY_SECONDS = 600


class Attempt:
    def __init__(self, agent: Agent, runs: "RunQueue", run: "QueuedRun", lease: Lease) -> None:
        self._agent, self._runs, self._run, self._lease = copy.copy(agent), runs, run, lease
        self._database = shared_database(agent.runtime)
        self._unsent: asyncio.Queue[Event | None] = asyncio.Queue()

    async def make(self, order: str) -> None:
        """Raises StoreError if the run must be left to another try."""
        lease, failure = self._lease, None
        current_lease.set(lease)
        try:
            status = await self._carry_out(msgspec.json.decode(order, type=Order))
        except StoreError:
            raise
        except Exception as error:
            if not isinstance(error, HabilisError):
                log.exception("%s met a fault in the worker", lease.conversation)
            status, failure = "failed", Failure.of(error)
        if await self._runs.finish(lease.run, lease.epoch, status, failure):
            log.info("%s %s", lease.conversation, status)

    async def _carry_out(self, order: Order) -> Status:
        lease, agent = self._lease, self._agent
        self._folders = Folders.of(lease.conversation, agent.runtime.home, lease.attached)
        agent.approve, agent.allow = None, lease.within(order.allow)
        begun = lease.epoch > 1 and await self._runs.has_begun(self._run)
        if begun:
            ended = (await Journal.load(self._database, lease.conversation)).ended
            if ended and ended.reason != "interrupted":
                return ended.status
            self._unsent.put_nowait(Retrying("another worker has taken over", 0))
        if begun or self._run.first_step or order.files:
            await download(self._database, lease.conversation, self._folders, None)
        files = {self._folders.path(name): spelling for name, spelling in order.files.items()}
        for path in files:
            if not path.exists():  # An empty folder has no rows.
                path.mkdir(parents=True)
        if begun:  # Its request, or its answers, are in the journal already.
            order = replace(order, prompt=None, tool=None, answers={})
        new = None if begun or self._run.first_step else lease.conversation
        with reserving(new, is_row=order.is_row):
            events = await self._events(order, {str(path): old for path, old in files.items()})
            return await self._play(events, order.watched)

    async def _events(self, order: Order, files: dict[str, str]) -> Events:
        agent, conversation = self._agent, self._lease.conversation
        earlier = conversation if self._run.first_step else None
        if order.prompt is not None:
            self._limit(order.max_rounds, astuple(order.budget))
            return agent.stream(
                order.prompt, deltas=order.deltas, conversation=earlier, files=list(files)
            )
        if order.tool is not None:
            return agent.runtime.call(
                order.tool,
                _respelled(order.arguments, files),
                by_person=order.by_person,
                allow=agent.allow,
                files=list(files),
                conversation=earlier,
            )
        journal = await Journal.load(self._database, conversation)
        asked = RunResumed(max_rounds=order.max_rounds, budget=astuple(order.budget))
        self._limit(*journal.limits_after(asked))
        return agent.resuming(conversation, order.answers, deltas=order.deltas)

    def _limit(self, max_rounds: int | None, budget: Iterable[float | None]) -> None:
        """Give the run the limits that it asks for, within the worker's own."""
        agent = self._agent
        rounds = (
            DEFAULT_ROUNDS if each is None else each for each in (agent.max_rounds, max_rounds)
        )
        agent.max_rounds = min(rounds)
        agent.budget = Budget(*map(_lower, astuple(agent.budget), budget))

    async def _play(self, events: Events, watched: bool) -> Status:
        relay = asyncio.create_task(self._relay()) if watched else None
        try:
            async with aclosing(events):
                async for event in events:
                    if relay and not isinstance(event, RunFinished):
                        self._unsent.put_nowait(self._portable(event))
        finally:
            if relay:
                self._unsent.put_nowait(None)
                await relay
        assert isinstance(event, RunFinished)
        return event.result.status

    async def _relay(self) -> None:
        lease, number, last = self._lease, 0, False
        while not last:
            waiting = [await self._unsent.get()]
            if waiting != [None]:
                await asyncio.sleep(RELAY_SECONDS)
            waiting += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
            last, number = waiting[-1] is None, number + 1
            if events := [each for each in waiting if each is not None]:
                await self._runs.add_events(lease.run, lease.epoch, number, encode_events(events))

    def _portable(self, event: Event) -> Event:
        if isinstance(event, CallFinished) and event.artifacts:
            return replace(event, artifacts=_known(map(self._folders.name, event.artifacts)))
        return event


def _lower(own: Any, asked: Any) -> Any:
    return min((each for each in (own, asked) if each is not None), default=None)


def _known(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(filter(None, names))


def _respelled(value: Any, files: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _respelled(each, files) for key, each in value.items()}
    if isinstance(value, list):
        return [_respelled(each, files) for each in value]
    return next((path for path, spelling in files.items() if spelling == value), value)


class Worker:
    """Plays `agent` for whoever submits, `concurrency` runs at a time.

    The agent's `allow` is what runs may use of this machine, and its budget caps theirs. A worker
    that is silent for `stall_seconds` loses its runs. `queue` defaults to the one that a
    `QueuedAgent` with the same toolset and bot uses.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        concurrency: int = 8,
        stall_seconds: float = 30,
        queue: str | None = None,
    ) -> None:
        if concurrency < 1 or stall_seconds <= 0:
            raise UsageError("A worker's concurrency and stall_seconds must be above 0.")
        self._agent, self._database = agent, shared_database(agent.runtime)
        self._concurrency, self._stall_seconds = concurrency, stall_seconds
        self._bots = _manifests(agent)
        self.queue = queue or queue_name(
            agent.runtime.settings.toolset, next(iter(self._bots), None)
        )
        from habilis.team.jobs import Jobs
        from habilis.team.queue import RunQueue

        self._runs, self._jobs = RunQueue(self._database), Jobs(self._database)

    async def run(self) -> None:
        """Until cancelled. Runs then get a moment to end, and the rest pass to other workers."""
        import procrastinate

        from habilis.team.queue import TASK

        await self._runs.install()
        app = procrastinate.App(connector=self._jobs.connector)
        app.job_manager = self._jobs

        @app.task(name=TASK, pass_context=True)
        async def take(context: "JobContext", run: str, epoch: int) -> None:
            self._jobs.running.add(context.job.id)
            try:
                await self._take(run, epoch)
            except StoreError as error:
                log.warning("A run is left to another worker. %s", error)
            finally:
                self._jobs.running.discard(context.job.id)

        async with app.open_async(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep())
            log.info("Taking runs from %s in %s", self.queue, self._database.location)
            while True:
                # It ends after a long outage, or on waking to find itself struck off.
                with suppress(procrastinate.exceptions.ConnectorException):
                    await app.run_worker_async(
                        queues=[self.queue],
                        concurrency=self._concurrency,
                        fetch_job_polling_interval=POLL_SECONDS,
                        update_heartbeat_interval=self._stall_seconds / 6,
                        stalled_worker_timeout=self._stall_seconds,
                        shutdown_graceful_timeout=self._stall_seconds * 2 / 3,
                        delete_jobs="always",
                        install_signal_handlers=False,
                    )
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
                log.warning("Lost touch with the queue, and joining it again.")
                await asyncio.sleep(POLL_SECONDS)

    async def _take(self, run_id: str, epoch: int) -> None:
        from habilis.team.queue import MAX_TRIES

        if not (held := await self._runs.held(run_id, epoch)):
            return
        if epoch > MAX_TRIES:
            failure = Failure("HabilisError", f"{MAX_TRIES} workers were lost during this run.")
            await self._runs.finish(run_id, epoch, "failed", failure)
            return
        run, order = held
        with tempfile.TemporaryDirectory(prefix="habilis-run-") as folder:
            # An id that is no plain name is refused before anything is put here.
            attached = Path(folder).resolve() / run.conversation
            lent = resolve_paths(self._agent.allow)
            lease = Lease(run.id, epoch, run.conversation, run.owner, lent, attached, self._bots)
            await Attempt(self._agent, self._runs, run, lease).make(order)

    async def _sweep(self) -> None:
        from procrastinate.exceptions import ConnectorException

        tidied = 0.0
        while True:
            try:
                await self._jobs.give_up_stalled(self._stall_seconds)
                if count := await self._runs.requeue():
                    log.warning("Queued again, having lost their worker: %d runs", count)
                if time.time() - tidied > TIDY_SECONDS:
                    await self._runs.forget_old_events()
                    tidied = time.time()
            except (StoreError, ConnectorException) as error:
                log.warning("Cannot look for stalled runs. %s", error)
            await asyncio.sleep(self._stall_seconds / 3)


def _manifests(agent: Agent) -> list[str]:
    """The agent's own bot first, then those whose modules this home has agreed to run."""
    if (bot := getattr(agent, "bot", None)) is None:
        return []
    from habilis.bots import discovery

    known = discovery.known_bots(agent.runtime.home).values()
    return [str(path) for path in (bot.path, *map(discovery.real, known))]
