"""Finding each row's conversation again when a batch is run once more."""

import asyncio
import itertools
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from habilis.api.batches import (
    BatchRecord,
    RowRecord,
    file_digests,
    has_side_effects,
    may_have_written,
)
from habilis.api.conversations import Conversation
from habilis.arguments import parse
from habilis.batch.rows import Row, Table
from habilis.batch.tasks import Task
from habilis.errors import ToolError, UsageError
from habilis.values import digest

BATCH_ROW = "row-"  # Part of the ids that earlier runs of a batch are found by.


class _Keys(NamedTuple):
    """What a row is recognised by. `record` describes it as it is now, and has no runs.

    `first_id` follows from `content`, a digest of its cells and its attached files. `old_link`
    follows from the cells alone. Before rows had records, they were found by these two.
    """

    record: RowRecord
    content: str
    first_id: str
    old_link: str
    digests: dict[str, str]

    @property
    def contents(self) -> str:
        """A digest of what the attached files hold."""
        return digest(list(self.digests.values()))[:32]


class RowConversations:
    """Matches a table's rows with the records of the rows that have been begun.

    A row is what it asks for, so rows may be added or sorted, and cells that it does not use may
    change. Rows that ask for the same thing each have their own record.

    `guessed` are the rows that were matched with a conversation which may be another batch's, and
    `edited` those whose unused cells have changed since the last invocation.
    """

    def __init__(self, task: Task, table: Table, batch: BatchRecord) -> None:
        self._task, self._table, self._batch = task, table, batch
        self._conversations = task.runtime.conversations
        self._matched: dict[int, RowRecord] = {}
        self._taken = {id for record in batch.rows for _, id in record.runs}
        self.guessed: set[int] = set()
        self.edited: set[int] = set()

    async def load(self) -> None:
        """Find the record of each row, and bring it up to date with the table."""
        self._keys = await asyncio.to_thread(list, self._all_keys())
        # Cells tell equal requests apart, and outlast a change to the tool's parameters.
        self._match(lambda record: (record.cells, record.line))
        self._match(lambda record: record.cells)
        unmatched = self._unmatched()
        self._match(lambda record: record.request)
        self.edited = self._matched.keys() & unmatched
        for at, record in list(self._matched.items()):
            if replace(self._keys[at].record, runs=record.runs) != record:
                await self._save(at, record.runs)
        if self._batch.predates_records:
            await self._adopt_by_id()
            await self._adopt_by_request()
            await self._batch.mark_recorded()

    async def find(self, at: int) -> tuple[str, Conversation | None]:
        """Return the id of a row's conversation, and the conversation if it has begun."""
        keys = self._keys[at]
        runs = self._matched[at].runs if at in self._matched else ()
        id = dict(runs).get(keys.contents)
        if runs and (last := runs[-1][1]) != id and (writer := await self._writer(last, keys)):
            return last, writer
        if id:
            return id, await self._conversations.find(id)
        id = self._unused(self._batch.old_links.get(keys.first_id, keys.first_id))
        if unrecorded := await self._conversations.find(id):
            await self.link(at, id)
        return id, unrecorded

    def new_id(self, stale: str) -> str:
        """Return the id under which a row is done again."""
        return self._unused(_row_id(stale))

    async def link(self, at: int, conversation: str) -> None:
        """Record that the conversation is the row's latest, before anything runs in it."""
        runs = self._matched[at].runs if at in self._matched else ()
        if not runs or runs[-1][1] != conversation:
            await self._save(at, (*runs, (self._keys[at].contents, conversation)))

    def _match(self, key: Callable[[RowRecord], Hashable]) -> None:
        """Give the records that are left to the rows with the same key, in the table's order."""
        used = {record.id for record in self._matched.values()}
        left = defaultdict[Hashable, deque[RowRecord]](deque)
        for record in sorted(self._batch.rows, key=lambda record: record.line):
            if record.id not in used:
                left[key(record)].append(record)
        for at in self._unmatched():
            if records := left.get(key(self._keys[at].record)):
                self._matched[at] = records.popleft()

    async def _adopt_by_id(self) -> None:
        """Find the rows that ran before rows had records, and whose cells are unchanged."""
        links = self._batch.old_links
        for at in self._unmatched():
            keys = self._keys[at]
            id = links.get(keys.first_id, keys.first_id)
            if (last := links.get(keys.old_link, id)) != id and await self._writer(last, keys):
                id = last
            if id not in self._taken and await self._conversations.find(id):
                await self.link(at, id)

    async def _adopt_by_request(self) -> None:
        """Find the rest of those rows by the request that their conversations begin with.

        A conversation does not say whose batch it is, so the latest that fit are taken, less
        those whose ids show that another batch ran these very cells.
        """
        rows = defaultdict[str, list[int]](list)
        for at in self._unmatched():
            rows[self._keys[at].record.request].append(at)
        if not rows:
            return
        stored = defaultdict[str, list[str]](list)
        for id, prompt, call, files in await self._batch.unrecorded_rows():
            with suppress(ToolError):
                asked = (call.name, parse(call.arguments)) if call else prompt
                stored[_request_key(asked, files)].append(id)
        starts = await self._batch.other_starts()
        for request, positions in rows.items():
            contents = {self._keys[at].content for at in positions}
            found: list[str] = []
            for id in _without_others(stored[request], starts, contents):
                earlier = await self._conversations.find(id)
                if earlier and (earlier.status == "done" or has_side_effects(earlier)):
                    found.append(id)
                if len(found) == len(positions):
                    break
            for at, id in zip(positions, reversed(found), strict=False):
                await self.link(at, id)
                self.guessed.add(at)

    async def _writer(self, id: str, keys: _Keys) -> Conversation | None:
        """Return that conversation if its own calls made the attached files what they are now."""
        conversation = await self._conversations.find(id)
        return (
            conversation if conversation and may_have_written(conversation, keys.digests) else None
        )

    def _unmatched(self) -> list[int]:
        rows = enumerate(self._table.rows)
        return [at for at, row in rows if at not in self._matched and not row.problem]

    def _unused(self, id: str) -> str:
        """Reserve an id that no other row has.

        It is not random, so that two invocations that did overlap would meet in one conversation.
        """
        while id in self._taken:
            id = _row_id(id, "taken")
        self._taken.add(id)
        return id

    async def _save(self, at: int, runs: tuple[tuple[str, str], ...]) -> None:
        self._matched[at] = replace(self._keys[at].record, runs=runs)
        self._taken.add(runs[-1][1])
        await self._batch.save(self._matched[at])

    def _all_keys(self) -> Iterator[_Keys]:
        seen = Counter[str]()

        def key(content: str) -> str:
            seen[content] += 1
            return _row_id(self._batch.start, content, seen[content])

        for row in self._table.rows:
            files: list[tuple[str, str]] = []
            with suppress(UsageError, OSError, ValueError):  # The row's own run reports it.
                files = file_digests(self._task.files(row))
            values = parse(row.values)  # With floats, as the ids that are stored were made.
            cells = digest(values)[:32]
            record = RowRecord(self._request_of(row) or cells, cells, row.line)
            content = digest(values, [of_file for _, of_file in files], bool(row.problem))
            old_link = key(digest(values)) if files else ""
            yield _Keys(record, content, key(content), old_link, dict(files))

    def _request_of(self, row: Row) -> str | None:
        """Identify what a row asks for, or return None if it makes no valid request."""
        try:
            request = self._task.request(row, self._table)
            asked = (request.tool, request.arguments) if request.tool else request.prompt
            return _request_key(asked, [os.path.realpath(file) for file in request.files])
        except (UsageError, ToolError, OSError, ValueError):
            return None


def _without_others(ids: list[str], starts: list[str], contents: set[str]) -> list[str]:
    """Leave out the ids that batches with those starts gave to rows with those contents."""
    left = dict.fromkeys(ids)
    for start, content in itertools.product(starts, contents) if ids else ():
        occurrence = 1
        while (id := _row_id(start, content, occurrence)) in left:
            del left[id]
            occurrence += 1
    return list(left)


def _request_key(asked: Any, files: Iterable[str]) -> str:
    return digest(asked, ascii(sorted(set(files))))[:32]


def _row_id(*parts: str | int) -> str:
    return BATCH_ROW + digest(*parts)[:19]
