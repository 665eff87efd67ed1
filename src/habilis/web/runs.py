"""Runs that belong to the server: any number of connections may follow one, or none."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from habilis.api import Events
from habilis.api.conversations import Conversations
from habilis.entries import INTERRUPTED, Reason
from habilis.errors import HabilisError
from habilis.events import Event, Result, RunFinished, RunStarted, TextDelta
from habilis.transcript import Usage

KEPT_RUNS = 200
KEPT_BYTES = 16 * 2**20
# Proxies and clients give up on a stream that stays silent while a tool is built.
QUIET_SECONDS = 15
# A write costs more than a token. So the more runs stream, the longer each follower waits for
# more text after it has had some, and the sooner a new run's first token gets its turn.
GATHER_SECONDS_PER_RUN, MAX_GATHER_SECONDS = 0.001, 0.15


class LiveRun:
    """The events from one start or resume until the run is done, pauses or fails.

    A queued run is in no journal until a worker takes it: `request` stands in for it, as turn
    number `turn`, and `stop` ends it there.
    """

    def __init__(self, conversation: str, gathering: Callable[[], float]) -> None:
        self.conversation, self._gathering = conversation, gathering
        self.events: list[Event] = [RunStarted(conversation)]
        self.result: Result | None = None
        self.request, self.turn = "", 0
        self.stop: Callable[[str], Awaitable[None]] | None = None
        self._grew = asyncio.Event()

    def add(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, RunFinished):
            self.result = event.result
        self._grew.set()
        self._grew.clear()

    async def follow(self, seen: int = 0) -> AsyncIterator[list[Event]]:
        """Yield the events after the first `seen`, in batches. An empty one marks a silence."""
        while seen < len(self.events) or self.result is None:
            if seen >= len(self.events):
                with suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_SECONDS):
                        await self._grew.wait()
            batch = self.events[seen:]
            seen += len(batch)
            yield batch
            if batch and isinstance(batch[-1], TextDelta):
                await asyncio.sleep(self._gathering())

    async def finished(self) -> Result:
        while self.result is None:
            await self._grew.wait()
        return self.result


class LiveRuns:
    """Runs each run in a task, and keeps some finished ones for late followers."""

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._latest: dict[str, LiveRun] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._held: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    def latest(self, conversation: str) -> LiveRun | None:
        return self._latest.get(conversation)

    def is_running(self, conversation: str) -> bool:
        run = self.latest(conversation)
        return run is not None and run.result is None

    @contextmanager
    def holding(self, conversation: str | None) -> Iterator[None]:
        """Keep others from starting or deleting the conversation while the caller reads it."""
        if conversation is None:
            yield
            return
        if conversation in self._held or self.is_running(conversation):
            raise HTTPException(409, f"Conversation {conversation} is running. Wait, or cancel it.")
        self._held.add(conversation)
        try:
            yield
        finally:
            self._held.remove(conversation)

    async def start(self, events: Events) -> LiveRun:
        """Start a run. One that cannot begin raises here, and later failures end in RunFinished."""
        begun: asyncio.Future[LiveRun] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._consume(events, begun))
        run = await begun
        self.drop(run.conversation)
        self._latest[run.conversation], self._tasks[run.conversation] = run, task
        task.add_done_callback(lambda _: self._retire(run))
        return run

    async def cancel(self, conversation: str) -> None:
        if (run := self.latest(conversation)) and run.stop and run.result is None:
            await run.stop(conversation)
        await self._interrupt(conversation)

    def cancel_when(self, run: LiveRun, abandoned: Callable[[], Awaitable[None]]) -> None:
        """Cancel the run if it is still going when `abandoned` returns."""

        async def watch() -> None:
            await abandoned()
            if run.result is None:
                await self.cancel(run.conversation)

        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.remove)

    async def close(self) -> None:
        """Interrupt every run. Those on workers go on."""
        await asyncio.gather(*map(self._interrupt, self._tasks))

    def drop(self, conversation: str) -> None:
        for kept in (self._latest, self._tasks, self._sizes):
            kept.pop(conversation, None)

    async def _interrupt(self, conversation: str) -> None:
        if (task := self._tasks.get(conversation)) and not task.done():
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _consume(self, events: Events, begun: asyncio.Future[LiveRun]) -> None:
        run = None
        try:
            async with aclosing(events):
                async for event in events:
                    if run:
                        run.add(event)
                    elif isinstance(event, RunStarted):
                        begun.set_result(run := LiveRun(event.conversation, self._gathering))
        except (Exception, asyncio.CancelledError) as error:
            if run is None:
                begun.set_exception(error)
            elif run.result is None:
                run.add(RunFinished(await self._failure_result(run, error)))

    async def _failure_result(self, run: LiveRun, error: BaseException) -> Result:
        reason: Reason = "error"
        if isinstance(error, asyncio.CancelledError):
            text, reason = INTERRUPTED, "interrupted"
        elif isinstance(error, HabilisError):
            text = str(error)
        else:
            text = f"{type(error).__name__}: {error}"
            logging.getLogger(__name__).error("Run %s broke off", run.conversation, exc_info=error)
        with suppress(HabilisError):
            stored = await self._conversations.get(run.conversation)
            if stored.run_count >= run.turn:
                result = stored.result
                if result.status != "failed":
                    return result
                return replace(result, error=text, reason=result.reason or reason)
        return Result("failed", "", run.conversation, text, [], Usage(), reason=reason)

    def _gathering(self) -> float:
        running = len(self._latest) - len(self._sizes)
        return min(running * GATHER_SECONDS_PER_RUN, MAX_GATHER_SECONDS)

    def _retire(self, run: LiveRun) -> None:
        if self.latest(run.conversation) is run:
            self._sizes[run.conversation] = len(msgspec.json.encode(run.events, enc_hook=repr))
        while len(self._sizes) > KEPT_RUNS or sum(self._sizes.values()) > KEPT_BYTES:
            self.drop(next(iter(self._sizes)))
