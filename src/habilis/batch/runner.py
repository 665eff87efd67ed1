"""Running a task over a table. Each row's conversation is its record."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from habilis.api import Budget, BudgetTracker
from habilis.api.batches import BatchRecord, Staleness, file_warnings, has_side_effects
from habilis.api.conversations import Conversation
from habilis.batch.resume import RowConversations
from habilis.batch.rows import Row, Table, column_key
from habilis.batch.tasks import Task
from habilis.entries import Status
from habilis.errors import HabilisError, ModelError, QuotaExhausted, StoreError, UsageError
from habilis.text import Text
from habilis.transcript import Usage

# A wrong key or a model that does not exist would fail every row alike.
_FATAL_STATUSES = (401, 403, 404)
_EDITED = (
    "This row asks for the same as one that has run, and differs only in cells that are not used. "
    "It is not repeated. If it is a new row, put it in a file of its own."
)
_GUESSED = (
    "An earlier version of Habilis ran an equal row, perhaps in another batch, so it is not "
    "repeated. To run it anyway, put it in a file of its own."
)


class RowOutcome(NamedTuple):
    """How one row came out. `result` is the answer, or the tool's value.

    A row that is `waiting` has not had its turn, and an `earlier` one was done by an earlier
    invocation. An `outdated` row is not done again because it had side effects. `note` explains
    that, and names files that were left out.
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
    """Runs a task over a table. `outcomes` are in the input's order.

    The budget's tokens and dollars are for the whole batch, earlier invocations included. No row
    is begun once it is spent, and those under way are finished. `stopped` says why rows were left.
    """

    def __init__(
        self, task: Task, table: Table, *, concurrency: int = 8, budget: Budget | None = None
    ) -> None:
        if concurrency < 1:
            raise UsageError(Text("The concurrency must be at least 1."))
        if missing := [
            name for name in task.wanted if column_key(name) not in map(column_key, table.columns)
        ]:
            raise UsageError(
                Text(
                    "There is no column {missing}. There are: {columns}.",
                    missing=", ".join(missing),
                    columns=", ".join(table.columns),
                )
            )
        self._task, self._table, self._concurrency = task, table, concurrency
        self.outcomes = [RowOutcome(row) for row in table.rows]
        self.stopped = ""
        self.has_begun = False
        self._spending = BudgetTracker(budget or Budget())
        self._replies_counted: dict[str, int] = {}  # These two are by conversation.
        self._unanswered: dict[str, int] = {}
        self._conversations = task.runtime.conversations

    @property
    def usage(self) -> Usage:
        return self._spending.usage

    @property
    def unanswered_requests(self) -> int:
        """The requests to a model that got no reply, and so are not in `usage`."""
        return sum(self._unanswered.values())

    async def run(
        self, on_outcome: Callable[[RowOutcome], None] = lambda _: None, *, restart: bool = False
    ) -> None:
        """Do the rows that are unfinished or out of date, or with `restart` all of them.

        Raises UsageError if the same batch is running elsewhere.
        """
        self._on_outcome = on_outcome
        task, table = self._task, self._table
        opened = BatchRecord.open(task.runtime, table.source, task.identity, restart=restart)
        async with opened as record:
            self.has_begun = True
            self._rows = RowConversations(task, table, record)
            await self._rows.load()
            await self._run_all()

    async def _run_all(self) -> None:
        staleness = Staleness(self._task.runtime, local_files=not self._task.defaults.queue)
        pending = []
        for at, row in enumerate(self._table.rows):
            if row.problem:
                self._settle(at, RowOutcome(row, "failed", error=row.problem))
            elif id := await self._keep_or_schedule(at, staleness):
                pending.append((at, id))
        rows = iter(pending)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(self._concurrency, len(pending))):
                tasks.create_task(self._run_rows(rows))

    async def _keep_or_schedule(self, at: int, staleness: Staleness) -> str | None:
        """Settle a row with its earlier result, or return the conversation in which to run it."""
        id, earlier = await self._rows.find(at)
        if earlier is None:
            return id
        if earlier.status != "done":
            self._count(earlier)
            return id
        reason = await staleness.reason(earlier)
        if not self._task.is_same_request(earlier, self._table.rows[at], self._table):
            reason = reason or "done with other arguments"
        if reason and not has_side_effects(earlier):
            return self._rows.new_id(id)
        outcome = (await self._outcome(at, earlier))._replace(earlier=True)
        if reason:
            note = f"It was {reason}, and is not repeated because it had side effects."
            outcome = outcome._replace(outdated=True, note=f"{note} {outcome.note}".strip())
        self._settle(at, outcome)
        return None

    async def _run_rows(self, rows: Iterator[tuple[int, str]]) -> None:
        """Run rows one by one, from an iterator that other tasks share."""
        for at, id in rows:
            try:
                self._spending.check()
            except HabilisError as error:
                self.stopped = self.stopped or str(error)
            if self.stopped:
                return
            try:
                self._settle(at, await self._run_row(at, id))
            except StoreError as error:
                self.stopped = str(error)
            except asyncio.CancelledError:
                with suppress(StoreError):
                    if conversation := await self._conversations.find(id):
                        self._count(conversation)
                raise

    async def _run_row(self, at: int, id: str) -> RowOutcome:
        task, row = self._task, self._table.rows[at]
        failure = None
        await self._rows.link(at, id)
        try:
            if task.defaults.queue and await task.runtime.queue.is_open(id):
                await task.resume(id)
            elif (earlier := await self._conversations.find(id)) is None:
                await task.start(row, self._table, id)
            elif earlier.status != "done":
                await task.retry(earlier, row, self._table)
        except StoreError:
            raise
        except HabilisError as error:
            failure = str(error)
            refused = isinstance(error, ModelError) and error.status in _FATAL_STATUSES
            if refused or isinstance(error, QuotaExhausted):
                self.stopped = failure
        if (conversation := await self._conversations.find(id)) is None:
            return RowOutcome(row, "failed", error=failure)
        outcome = await self._outcome(at, conversation)
        return outcome._replace(status="failed", error=failure) if failure else outcome

    async def _outcome(self, at: int, conversation: Conversation) -> RowOutcome:
        result = conversation.result
        self._count(conversation)
        if self._task.defaults.queue:
            await self._task.runtime.queue.fetch(conversation.id, result.artifacts)
        value = None
        if result.status == "done":
            value = result.calls[0].result if conversation.direct_call else result.answer
        asked = " ".join(f"{question.call}: {question.text}" for question in result.questions)
        in_doubt = result.reason == "call" and conversation.is_in_doubt
        notes = file_warnings(conversation)
        if at in self._rows.guessed:
            notes.append(_GUESSED)
        elif at in self._rows.edited and has_side_effects(conversation):
            notes.append(_EDITED)
        return RowOutcome(
            self._table.rows[at],
            result.status,
            value,
            error=result.error or asked or None,
            artifacts=tuple(result.artifacts),
            conversation=conversation.id,
            note=" ".join(notes),
            needs_answer=result.status == "paused" or in_doubt,
        )

    def _settle(self, at: int, outcome: RowOutcome) -> None:
        self.outcomes[at] = outcome
        self._on_outcome(outcome)

    def _count(self, conversation: Conversation) -> None:
        """Add what a row has spent since it was last counted."""
        counted = self._replies_counted.get(conversation.id, 0)
        self._replies_counted[conversation.id] = len(conversation.spent)
        self._unanswered[conversation.id] = conversation.unanswered_requests
        for model, usage in conversation.spent[counted:]:
            self._spending.add(model, usage)
