"""Finding each row's conversation again in a later sitting."""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from habilis.batch.rows import Table
from habilis.batch.staleness import may_have_written
from habilis.batch.tasks import Task
from habilis.errors import UsageError
from habilis.gate.arguments import parse
from habilis.library.saving import digest_of
from habilis.store import Journal

BATCH_ROW = "row-"  # Part of the ids that earlier runs of a batch are found by.
_PUT = "INSERT INTO batches VALUES (?, ?) ON CONFLICT (job) DO "
_REPLACE = f"{_PUT} UPDATE SET start = excluded.start"


class _Keys(NamedTuple):
    """`content` covers a row's cells and its attached files, and `cells` the cells alone."""

    content: str
    cells: str
    digests: dict[str, str]


class Conversations:
    """A row's conversation id follows from its content, so rows may be added, edited or sorted.

    Two cases need a link, stored in the `batches` table under `START/KEY`: a row that was done
    again, and a row whose own call may rewrite its attached file.
    """

    def __init__(self, task: Task, table: Table) -> None:
        self._task, self._table, self._database = task, table, task.runtime.database

    async def load(self, *, restart: bool) -> None:
        """Find the batch's earlier sittings, or with `restart` leave them behind."""
        task, database = self._task, self._database
        whose = await database.role(), task.runtime.settings.toolset
        job = _digest(whose, self._table.source, task.identity)
        sql = _REPLACE if restart else f"{_PUT} NOTHING"
        await database.write(sql, (job, os.urandom(8).hex()), durable=True)
        [(self._start,)] = await database.read("SELECT start FROM batches WHERE job = ?", (job,))
        sql = "SELECT job, start FROM batches WHERE job LIKE ?"
        links = await database.read(sql, (f"{self._start}/%",))
        self._links = {key.partition("/")[2]: conversation for key, conversation in links}
        self._keys = await asyncio.to_thread(list, self._all_keys())

    async def find(self, at: int) -> tuple[str, Journal | None]:
        """Return the id of a row's conversation, and its journal if it has begun."""
        keys = self._keys[at]
        conversation = self._links.get(keys.content, keys.content)
        if (last := self._links.get(keys.cells, conversation)) != conversation:
            journal = await Journal.find(self._database, last)
            if journal and may_have_written(journal, keys.digests):
                return last, journal
        return conversation, await Journal.find(self._database, conversation)

    def new_id(self, stale: str) -> str:
        """Return the id under which a row is done again."""
        return BATCH_ROW + _digest(stale)[:19]

    async def link(self, at: int, conversation: str) -> None:
        """Record that a row is about to run in that conversation."""
        keys = self._keys[at]
        links = [keys.cells] if keys.digests else []
        if conversation != keys.content:
            links.append(keys.content)
        for key in links:
            if self._links.get(key) != conversation:
                await self._database.write(_REPLACE, (f"{self._start}/{key}", conversation))

    def _all_keys(self) -> Iterator[_Keys]:
        seen = Counter[str]()

        def key(*parts: Any) -> str:
            seen[digest := _digest(*parts)] += 1
            return BATCH_ROW + _digest(self._start, digest, seen[digest])[:19]

        for row in self._table.rows:
            files: list[tuple[str, str]] = []
            with suppress(UsageError, OSError, ValueError):  # The row's own run reports it.
                attached = filter(os.path.isfile, self._task.files(row))
                files = [(os.path.realpath(file), digest_of(Path(file))) for file in attached]
            values = parse(row.values)  # With floats, as the ids that are stored were made.
            content = key(values, [digest for _, digest in files], bool(row.problem))
            yield _Keys(content, key(values) if files else "", dict(files))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()
