"""A process that takes runs from the queue."""

import asyncio
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from habilis.agent import Agent
from habilis.agent.request import resolved
from habilis.errors import StoreError, UsageError
from habilis.store.lease import Lease
from habilis.worker.attempt import Attempt, log
from habilis.worker.orders import Failure, queue_name, shared_database

if TYPE_CHECKING:
    from procrastinate import JobContext

# Procrastinate can miss a notification that comes during a fetch.
POLL_SECONDS = 0.5
TIDY_SECONDS = 600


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
        from habilis.worker.jobs import Jobs
        from habilis.worker.runs import Runs

        self._runs, self._jobs = Runs(self._database), Jobs(self._database)

    async def run(self) -> None:
        """Until cancelled. Runs then get a moment to end, and the rest pass to other workers."""
        import procrastinate

        from habilis.worker.runs import TASK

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
        from habilis.worker.runs import MAX_TRIES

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
            lent = resolved(self._agent.allow)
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
    from habilis.bots import listing

    known = listing.known_bots(agent.runtime.home).values()
    return [str(path) for path in (bot.path, *map(listing.real, known))]
