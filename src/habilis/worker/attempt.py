"""One worker's try at one run, from wherever its journal stands."""

import asyncio
import copy
import logging
from collections.abc import Iterable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple, replace

from habilis.agent import Agent
from habilis.agent.runtime import Events
from habilis.constants import DEFAULT_ROUNDS
from habilis.entries import CallFinished, Resumed, Status
from habilis.errors import HabilisError, StoreError
from habilis.events import Event, Retrying, RunFinished
from habilis.gate import Budget
from habilis.store import Journal
from habilis.store.files import Folders, download
from habilis.store.lease import Lease, current_lease, reserving
from habilis.worker.orders import Failure, Order, encode_events, shared_database

if TYPE_CHECKING:
    from habilis.worker.runs import Run, Runs

log = logging.getLogger("habilis.worker")
# Text arrives a few letters at a time, and each write is a commit.
RELAY_SECONDS = 0.03


class Attempt:
    def __init__(self, agent: Agent, runs: "Runs", run: "Run", lease: Lease) -> None:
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
        asked = Resumed(max_rounds=order.max_rounds, budget=astuple(order.budget))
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
