"""Running a task over a table. A row's conversation is its record, so a batch keeps no other."""

import asyncio
import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from habilis import models
from habilis.batch.rows import Row, Table, normal
from habilis.batch.tasks import Task
from habilis.entries import Status
from habilis.errors import HabilisError, ModelError, QuotaExhausted, StoreError, UsageError
from habilis.gate import Budget
from habilis.loop import account
from habilis.store import Journal
from habilis.store.history import BATCH_ROW
from habilis.store.lease import reserving
from habilis.transcript import Usage

# A wrong key or a model that does not exist would fail every row alike.
_HOPELESS = (401, 403, 404)


class Outcome(NamedTuple):
    """`result` is the answer, or the tool's value. A row that is `waiting` has not had its turn.

    `earlier` says that it was done already when this sitting began.
    """

    row: Row
    status: Status | Literal["waiting"] = "waiting"
    result: Any = None
    error: str | None = None
    artifacts: tuple[str, ...] = ()
    conversation: str | None = None
    earlier: bool = False


class Batch:
    """`outcomes` are in the input's order. `stopped` says why rows were left waiting.

    The budget's tokens and dollars are for the whole batch, earlier sittings included. No row is
    begun once it is spent, and those under way are finished.
    """

    def __init__(
        self, task: Task, table: Table, *, concurrency: int = 8, budget: Budget | None = None
    ) -> None:
        if concurrency < 1:
            raise UsageError("The concurrency must be at least 1.")
        if missing := [
            name for name in task.wanted if normal(name) not in map(normal, table.columns)
        ]:
            raise UsageError(
                f"There is no column {', '.join(missing)}. There are: {', '.join(table.columns)}."
            )
        self._task, self._table, self._database = task, table, task.runtime.database
        self._concurrency, self._budget = concurrency, budget or Budget()
        self.outcomes = [Outcome(row) for row in table.rows]
        self.usage, self.stopped = Usage(), ""
        self._dollars = 0.0

    async def run(
        self, on_outcome: Callable[[Outcome], None] = lambda _: None, *, restart: bool = False
    ) -> None:
        """Rows that are done stay done, unless `restart`. All others are taken up again."""
        self._began, self._on_outcome = time.monotonic(), on_outcome
        ids = await asyncio.to_thread(list, self._conversations(await self._start(restart)))
        pending = []
        for at, conversation in enumerate(ids):
            if problem := self._table.rows[at].problem:
                self._settle(at, Outcome(self._table.rows[at], "failed", error=problem))
            elif (journal := await Journal.find(self._database, conversation)) and _done(journal):
                self._settle(at, (await self._outcome(at, journal))._replace(earlier=True))
            else:
                pending.append((at, conversation))
        turns = iter(pending)
        async with asyncio.TaskGroup() as lanes:
            for _ in range(min(self._concurrency, len(pending))):
                lanes.create_task(self._lane(turns))

    async def _start(self, restart: bool) -> str:
        """What sets this batch's conversations apart from those of any other."""
        task, database = self._task, self._database
        whose = await database.role(), task.runtime.settings.toolset
        job = _digest(whose, self._table.source, task.identity)
        conflict = "UPDATE SET start = excluded.start" if restart else "NOTHING"
        sql = f"INSERT INTO batches VALUES (?, ?) ON CONFLICT (job) DO {conflict}"
        await database.write(sql, (job, os.urandom(8).hex()), durable=True)
        [(start,)] = await database.read("SELECT start FROM batches WHERE job = ?", (job,))
        return str(start)

    def _conversations(self, start: str) -> Iterator[str]:
        """By content, so that rows may be added, mended or sorted between sittings."""
        seen = Counter[str]()
        for row in self._table.rows:
            files = []
            with suppress(UsageError, OSError, ValueError):  # The row's own run reports it.
                files = [_content(file) for file in self._task.files(row) if os.path.isfile(file)]
            seen[content := _digest(row.values, files, bool(row.problem))] += 1
            yield BATCH_ROW + _digest(start, content, seen[content])[:19]

    async def _lane(self, turns: Iterator[tuple[int, str]]) -> None:
        for at, conversation in turns:
            self.stopped = self.stopped or self._spent()
            if self.stopped:
                return
            try:
                self._settle(at, await self._run_row(at, conversation))
            except StoreError as error:
                self.stopped = str(error)

    async def _run_row(self, at: int, conversation: str) -> Outcome:
        task, row, failure = self._task, self._table.rows[at], None
        try:
            if task.queue and await task.queue.is_open(conversation):
                await task.queue.resume(conversation)
            elif (journal := await Journal.find(self._database, conversation)) is None:
                with reserving(conversation):
                    await task.start(row, self._table)
            elif not _done(journal):
                await task.resume(journal, row, self._table)
        except StoreError:
            raise
        except HabilisError as error:
            failure = str(error)
            refused = isinstance(error, ModelError) and error.status in _HOPELESS
            if refused or isinstance(error, QuotaExhausted):
                self.stopped = failure
        if (journal := await Journal.find(self._database, conversation)) is None:
            return Outcome(row, "failed", error=failure)
        outcome = await self._outcome(at, journal)
        return outcome._replace(status="failed", error=failure) if failure else outcome

    async def _outcome(self, at: int, journal: Journal) -> Outcome:
        result = account(journal)
        self._count(journal)
        if self._task.queue:
            await self._task.queue.fetch(result.conversation, result.artifacts)
        value = None
        if result.status == "done":
            value = result.calls[0].result if journal.asked.direct else result.answer
        asked = " ".join(f"{each.call}: {each.text}" for each in result.questions)
        error, made = result.error or asked or None, tuple(result.artifacts)
        return Outcome(self._table.rows[at], result.status, value, error, made, result.conversation)

    def _settle(self, at: int, outcome: Outcome) -> None:
        self.outcomes[at] = outcome
        self._on_outcome(outcome)

    def _count(self, journal: Journal) -> None:
        for model, usage in journal.usage:
            self.usage += usage
            if self._budget.dollars is not None:
                if (cost := models.cost(model, usage)) is None:
                    self.stopped = f"No price is known for {model}. Set a token budget instead."
                self._dollars += cost or 0

    def _spent(self) -> str:
        budget, tokens = self._budget, self.usage.input_tokens + self.usage.output_tokens
        if budget.tokens is not None and tokens >= budget.tokens:
            return f"The budget of {budget.tokens:,} tokens is spent ({tokens:,})."
        if budget.dollars is not None and self._dollars >= budget.dollars:
            return f"The budget of ${budget.dollars:g} is spent (${self._dollars:.4f})."
        if budget.seconds is not None and time.monotonic() - self._began >= budget.seconds:
            return str(budget.out_of_time())
        return ""


def _done(journal: Journal) -> bool:
    return journal.ended is not None and journal.ended.status == "done"


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def _content(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
