"""Running a task over a table. Each row's conversation is its record."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from habilis import models
from habilis.batch.resume import RowConversations, Staleness, has_side_effects, records_of
from habilis.batch.rows import Row, Table, normal
from habilis.batch.tasks import Task
from habilis.entries import Status
from habilis.errors import HabilisError, ModelError, QuotaExhausted, StoreError, UsageError
from habilis.gate import Budget
from habilis.loop import build_result
from habilis.store import Journal
from habilis.store.lease import reserving
from habilis.transcript import Usage

# A wrong key or a model that does not exist would fail every row alike.
_HOPELESS = (401, 403, 404)


class RowOutcome(NamedTuple):
    """`result` is the answer, or the tool's value. A row that is `waiting` has not had its turn.

    `earlier` says that it was done already when this sitting began. An `outdated` row is not done
    again because it had side effects. `note` explains that, and names files that were left out.
    A row that `needs_answer` is paused, or failed in a call that is not repeated unasked.
    """

    row: Row
    status: Status | Literal["waiting"] = "waiting"
    result: Any = None
    error: str | None = None
    artifacts: tuple[str, ...] = ()
    conversation: str | None = None
    earlier: bool = False
    outdated: bool = False
    note: str = ""
    needs_answer: bool = False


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
        self.outcomes = [RowOutcome(row) for row in table.rows]
        self.usage, self.stopped = Usage(), ""
        self._dollars = 0.0
        self._replies_counted: dict[str, int] = {}  # These two are by conversation.
        self._unanswered: dict[str, int] = {}
        self._conversations = RowConversations(task, table)

    @property
    def unanswered_requests(self) -> int:
        """The requests to a model that got no reply, and so are not in `usage`."""
        return sum(self._unanswered.values())

    async def run(
        self, on_outcome: Callable[[RowOutcome], None] = lambda _: None, *, restart: bool = False
    ) -> None:
        """Do the rows that are unfinished or out of date, or with `restart` all of them."""
        self._began, self._on_outcome = time.monotonic(), on_outcome
        await self._conversations.load(restart=restart)
        staleness = Staleness(self._task.runtime, local_files=not self._task.queue)
        pending = []
        for at, row in enumerate(self._table.rows):
            if row.problem:
                self._settle(at, RowOutcome(row, "failed", error=row.problem))
            elif conversation := await self._keep_or_schedule(at, staleness):
                pending.append((at, conversation))
        turns = iter(pending)
        async with asyncio.TaskGroup() as lanes:
            for _ in range(min(self._concurrency, len(pending))):
                lanes.create_task(self._lane(turns))

    async def _keep_or_schedule(self, at: int, staleness: Staleness) -> str | None:
        """Settle a row with its earlier result, or return the conversation in which to run it."""
        conversation, journal = await self._conversations.find(at)
        if journal is None:
            return conversation
        if not _done(journal):
            self._count(journal)
            return conversation
        reason = await staleness.reason(journal)
        if not self._task.is_same_request(journal, self._table.rows[at], self._table):
            reason = reason or "done with other arguments"
        if reason and not has_side_effects(journal):
            return self._conversations.new_id(conversation)
        outcome = (await self._outcome(at, journal))._replace(earlier=True)
        if reason:
            note = f"It was {reason}, and is not repeated because it had side effects."
            outcome = outcome._replace(outdated=True, note=f"{note} {outcome.note}".strip())
        self._settle(at, outcome)
        return None

    async def _lane(self, turns: Iterator[tuple[int, str]]) -> None:
        for at, conversation in turns:
            self.stopped = self.stopped or self._spent()
            if self.stopped:
                return
            try:
                self._settle(at, await self._run_row(at, conversation))
            except StoreError as error:
                self.stopped = str(error)
            except asyncio.CancelledError:
                with suppress(StoreError):
                    if journal := await Journal.find(self._database, conversation):
                        self._count(journal)
                raise

    async def _run_row(self, at: int, conversation: str) -> RowOutcome:
        task, row, failure = self._task, self._table.rows[at], None
        await self._conversations.link(at, conversation)
        try:
            if task.queue and await task.queue.is_open(conversation):
                await task.queue.resume(conversation)
            elif (journal := await Journal.find(self._database, conversation)) is None:
                with reserving(conversation, is_row=True):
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
            return RowOutcome(row, "failed", error=failure)
        outcome = await self._outcome(at, journal)
        return outcome._replace(status="failed", error=failure) if failure else outcome

    async def _outcome(self, at: int, journal: Journal) -> RowOutcome:
        result = build_result(journal)
        self._count(journal)
        if self._task.queue:
            await self._task.queue.fetch(result.conversation, result.artifacts)
        value = None
        if result.status == "done":
            value = result.calls[0].result if journal.asked.direct else result.answer
        asked = " ".join(f"{each.call}: {each.text}" for each in result.questions)
        error, made = result.error or asked or None, tuple(result.artifacts)
        warnings = dict.fromkeys(record.warning for record in records_of(journal))
        row, note = self._table.rows[at], " ".join(filter(None, warnings))
        outcome = RowOutcome(row, result.status, value, error, made, result.conversation, note=note)
        in_doubt = result.reason == "call" and bool(journal.unsettled)
        return outcome._replace(needs_answer=result.status == "paused" or in_doubt)

    def _settle(self, at: int, outcome: RowOutcome) -> None:
        self.outcomes[at] = outcome
        self._on_outcome(outcome)

    def _count(self, journal: Journal) -> None:
        """Add what a row has spent since it was last counted."""
        counted = self._replies_counted.get(journal.conversation, 0)
        self._replies_counted[journal.conversation] = len(journal.usage)
        self._unanswered[journal.conversation] = journal.unanswered_requests
        for model, usage in journal.usage[counted:]:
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
