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

from habilis import call_ids
from habilis.api import Runtime
from habilis.batch.rows import Table
from habilis.batch.tasks import Task
from habilis.entries import CallFinished
from habilis.errors import UsageError
from habilis.gate.arguments import parse
from habilis.library import Version
from habilis.library.file_access import paths_in
from habilis.library.file_use import FileRecord, Input
from habilis.library.saving import digest_of
from habilis.library.staging import current_digest
from habilis.store import Journal

BATCH_ROW = "row-"  # Part of the ids that earlier runs of a batch are found by.
_PUT = "INSERT INTO batches VALUES (?, ?) ON CONFLICT (job) DO "
_REPLACE = f"{_PUT} UPDATE SET start = excluded.start"


class _Keys(NamedTuple):
    """`content` covers a row's cells and its attached files, and `cells` the cells alone."""

    content: str
    cells: str
    digests: dict[str, str]


class RowConversations:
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


class Staleness:
    """Compares rows with the tools and files as they are now. Each is looked at once.

    Without `local_files`, the rows ran on other machines, so only their tools are compared.
    """

    def __init__(self, runtime: Runtime, *, local_files: bool) -> None:
        self._runtime, self._local_files = runtime, local_files
        self._versions: dict[tuple[str, int | None], Version | None] = {}
        self._digests: dict[tuple[str, tuple[str, ...]], str | None] = {}

    async def reason(self, journal: Journal) -> str:
        """Say what has changed since the row was done, or return "" if nothing has."""
        calls = [call for call in journal.calls if call.error is None and call.version]
        # A routine's own version stands for those that it pins. A row may also repair a tool.
        latest = {call.name: call for call in calls if not _is_in_routine(call, journal)}
        for name, call in latest.items():
            used, current = await self._version(name, call.version), await self._version(name)
            if used and current and _code(used) != _code(current):
                return f"done by version {used.number} of {name}, which is now at {current.number}"
        if self._local_files and (path := await self._changed_input(journal, calls)):
            return f"done before {path} changed"
        return ""

    async def _changed_input(self, journal: Journal, calls: list[CallFinished]) -> str | None:
        written = [Path(path) for record in records_of(journal) for path in record.changed]
        for call in calls:
            if (record := FileRecord.find(journal, call.id)) is None:
                if unknown := await self._unrecorded_input(journal, call):
                    return unknown
                continue
            for handed in record.inputs:
                is_also_output = any(path.is_relative_to(handed.path) for path in written)
                if not is_also_output and await self._digest(handed) != handed.digest:
                    return handed.path
        return None

    async def _unrecorded_input(self, journal: Journal, call: CallFinished) -> str | None:
        """A journal with no digests cannot vouch for a file, unless it was attached."""
        version = await self._version(call.name, call.version)
        if version is None or version.routine or has_side_effects(journal):
            return None
        attached = {*journal.files, *map(os.path.basename, journal.files)}
        for named in paths_in(call.arguments, version.spec.parameters):
            if attached.isdisjoint([named, os.path.realpath(named)]):
                return named
        return None

    async def _digest(self, handed: Input) -> str | None:
        if (key := (handed.path, handed.granted)) not in self._digests:
            self._digests[key] = await asyncio.to_thread(current_digest, *key, self._runtime.home)
        return self._digests[key]

    async def _version(self, name: str, number: int | None = None) -> Version | None:
        """Return that version of a tool, or the current one, or None if there is none."""
        if (name, number) not in self._versions:
            library = self._runtime.toolset
            found = None
            if number:
                with suppress(UsageError):
                    found = await library.version(name, number)
            elif holder := await library.holder(name):
                found = holder.version
            self._versions[name, number] = found
        return self._versions[name, number]


def has_side_effects(journal: Journal) -> bool:
    """Whether any of the row's calls changed something, or may have."""
    for call_id in journal.started:
        call, record = journal.finished.get(call_id), FileRecord.find(journal, call_id)
        if not (call and call.error is None and record) or record.sends or record.changed:
            return True
    return False


def may_have_written(journal: Journal, digests: dict[str, str]) -> bool:
    """Whether the row's own calls explain its attached files having these digests now."""
    written = {path: new for record in records_of(journal) for path, new in record.changed.items()}
    # A call that was cut off may have written a file and not recorded it.
    cut_off = any(
        call not in journal.finished or journal.finished[call].in_doubt for call in journal.started
    )
    return cut_off or any(written.get(path) == digest for path, digest in digests.items())


def records_of(journal: Journal) -> list[FileRecord]:
    return [record for call in journal.calls if (record := FileRecord.find(journal, call.id))]


def _is_in_routine(call: CallFinished, journal: Journal) -> bool:
    parent = journal.finished.get(call_ids.parent(call.id))
    return parent is not None and parent.version is not None


def _code(version: Version) -> object:
    """What decides a version's results. New tests alone change none."""
    return version.source, version.lock, version.routine and version.routine.pins
