"""Finding each row's conversation again when a batch is run once more."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from habilis.api.batches import BatchRecord, file_digests, may_have_written
from habilis.api.conversations import Conversation
from habilis.arguments import parse
from habilis.batch.rows import Table
from habilis.batch.tasks import Task
from habilis.errors import UsageError
from habilis.values import digest

BATCH_ROW = "row-"  # Part of the ids that earlier runs of a batch are found by.


class _Keys(NamedTuple):
    """`content` covers a row's cells and its attached files, and `cells` the cells alone."""

    content: str
    cells: str
    digests: dict[str, str]


class RowConversations:
    """Derives each row's conversation id from its content, so rows may be added, edited or sorted.

    Two cases need a stored link: a row that was done again, and a row whose own call may rewrite
    its attached file.
    """

    def __init__(self, task: Task, table: Table) -> None:
        self._task, self._table = task, table
        self._conversations = task.runtime.conversations

    async def load(self, *, restart: bool) -> None:
        """Find what earlier invocations of the batch have done, or with `restart` ignore it."""
        task = self._task
        self._record = await BatchRecord.open(
            task.runtime, self._table.source, task.identity, restart=restart
        )
        self._keys = await asyncio.to_thread(list, self._all_keys())

    async def find(self, at: int) -> tuple[str, Conversation | None]:
        """Return the id of a row's conversation, and the conversation if it has begun."""
        keys, links = self._keys[at], self._record.links
        id = links.get(keys.content, keys.content)
        if (last := links.get(keys.cells, id)) != id:
            conversation = await self._conversations.find(last)
            if conversation and may_have_written(conversation, keys.digests):
                return last, conversation
        return id, await self._conversations.find(id)

    def new_id(self, stale: str) -> str:
        """Return the id under which a row is done again."""
        return BATCH_ROW + digest(stale)[:19]

    async def link(self, at: int, conversation: str) -> None:
        """Record that a row is about to run in that conversation."""
        keys = self._keys[at]
        if keys.digests:
            await self._record.link(keys.cells, conversation)
        if conversation != keys.content:
            await self._record.link(keys.content, conversation)

    def _all_keys(self) -> Iterator[_Keys]:
        seen = Counter[str]()

        def key(*parts: Any) -> str:
            seen[content := digest(*parts)] += 1
            return BATCH_ROW + digest(self._record.start, content, seen[content])[:19]

        for row in self._table.rows:
            files: list[tuple[str, str]] = []
            with suppress(UsageError, OSError, ValueError):  # The row's own run reports it.
                files = file_digests(self._task.files(row))
            values = parse(row.values)  # With floats, as the ids that are stored were made.
            content = key(values, [of_file for _, of_file in files], bool(row.problem))
            yield _Keys(content, key(values) if files else "", dict(files))
