"""What a batch needs from the store: its rows' conversations, and whether they are out of date."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from habilis import call_ids
from habilis.api.conversations import Conversation
from habilis.api.runtime import Runtime
from habilis.entries import CallFinished, Record, RunRequested
from habilis.errors import StoreError, UsageError
from habilis.filesystem import make_private_folders
from habilis.library import Version
from habilis.library.file_access import FileRecord, Input, paths_in
from habilis.library.saving import digest_of
from habilis.library.staging import current_digest
from habilis.sandbox.folders import try_lock
from habilis.store import Journal, batches
from habilis.text import Text
from habilis.transcript import Reply, ToolCall
from habilis.values import digest

_ROW = "record:"
_RECORDED = "recorded"  # The key that says that every row which has begun has a record.


class RowRecord(Record, frozen=True):
    """A row that has begun, with digests of what it asks for and of all its cells.

    Each of `runs` is a digest of the attached files and a conversation, the latest last.
    """

    request: str
    cells: str
    line: int
    runs: tuple[tuple[str, str], ...] = ()

    @property
    def id(self) -> str:
        return self.runs[0][1]


class UnrecordedRow(NamedTuple):
    """A row that ran before rows had records, with the prompt or the call that it began with."""

    conversation: str
    prompt: str
    call: ToolCall | None
    files: tuple[str, ...]


class BatchRecord:
    """A batch's record in the database. `start` is a random id that a restart changes.

    In a batch that `predates_records`, only `old_links` lead from rows to their conversations.
    """

    def __init__(self, runtime: Runtime, start: str, stored: dict[str, str]) -> None:
        self._database, self._toolset = runtime.resources.journals, runtime.settings.toolset
        self.start = start
        self.rows = [_decode_row(value) for key, value in stored.items() if key.startswith(_ROW)]
        self.old_links = {key: id for key, id in stored.items() if not key.startswith(_ROW)}
        self.predates_records = self.old_links.pop(_RECORDED, None) is None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, runtime: Runtime, source: str, task: object, *, restart: bool
    ) -> AsyncIterator["BatchRecord"]:
        """Hold this user's earlier record of a task over a source, or a new one.

        Raises UsageError if another invocation holds it.
        """
        database = runtime.resources.journals
        batch = digest((await database.role(), runtime.settings.toolset), source, task)
        lock = runtime.postgres.try_lock(batch) if database.seal else _try_lock(runtime.home, batch)
        async with lock as is_held:
            if not is_held:
                raise UsageError(
                    Text(
                        "This batch over {source} is already running. Run the command again once "
                        "that has ended.",
                        source=source,
                    )
                )
            start, is_new = await batches.start(database, batch, restart=restart)
            record = cls(runtime, start, await batches.values(database, start))
            if is_new:
                await record.mark_recorded()
            yield record

    async def save(self, row: RowRecord) -> None:
        """Store a row's record for later invocations of the batch."""
        body = msgspec.json.encode(row).decode()
        await batches.put(self._database, self.start, _ROW + row.id, body)

    async def mark_recorded(self) -> None:
        """Note that every row which has begun has a record."""
        await batches.put(self._database, self.start, _RECORDED, "")
        self.predates_records = False

    async def other_starts(self) -> list[str]:
        return [start for start in await batches.starts(self._database) if start != self.start]

    async def unrecorded_rows(self) -> list[UnrecordedRow]:
        """List this user's rows in the toolset that no batch has a record of, newest first."""
        records = map(_decode_row, await batches.values_of_all(self._database, _ROW))
        # The key of an old link may be the id of a row that was done again.
        known = {id for record in records for _, id in record.runs} | self.old_links.keys()
        rows = []
        for id, step in await batches.first_steps(self._database):
            asked = next((entry for entry in step if isinstance(entry, RunRequested)), None)
            if asked and asked.toolset == self._toolset and id not in known:
                calls = (call for entry in step if isinstance(entry, Reply) for call in entry.calls)
                call = next(calls, None) if asked.direct else None
                rows.append(UnrecordedRow(id, asked.text, call, asked.files))
        return rows


def _decode_row(body: str) -> RowRecord:
    return msgspec.json.decode(body, type=RowRecord)


@asynccontextmanager
async def _try_lock(home: Path, batch: str) -> AsyncIterator[bool]:
    """Try to hold a batch's lock file. The system releases it when the process ends."""
    with ExitStack() as stack:
        try:
            make_private_folders(folder := home / "cache" / "locks")
            is_held = try_lock(stack.enter_context((folder / batch).open("a")).fileno())
        except OSError as error:
            raise StoreError(Text("Cannot use {path}: {error}", path=home, error=error)) from error
        yield is_held


def file_digests(files: list[str]) -> list[tuple[str, str]]:
    """Return the real path and the digest of each of the files that exists."""
    return [
        (os.path.realpath(file), digest_of(Path(file))) for file in files if os.path.isfile(file)
    ]


class Staleness:
    """Compares rows with the tools and files as they are now. Each is looked at once.

    Without `local_files`, the rows ran on other machines, so only their tools are compared.
    """

    def __init__(self, runtime: Runtime, *, local_files: bool) -> None:
        self._runtime, self._local_files = runtime, local_files
        self._versions: dict[tuple[str, int | None], Version | None] = {}
        self._digests: dict[tuple[str, tuple[str, ...]], str | None] = {}

    async def reason(self, row: Conversation) -> str:
        """Say what has changed since the row was done, or return "" if nothing has."""
        journal = row.journal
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
        written = [Path(path) for record in _records_of(journal) for path in record.changed]
        for call in calls:
            if (record := FileRecord.find(journal, call.id)) is None:
                if unknown := await self._unrecorded_input(journal, call):
                    return unknown
                continue
            for given in record.inputs:
                is_also_output = any(path.is_relative_to(given.path) for path in written)
                if not is_also_output and await self._digest(given) != given.digest:
                    return given.path
        return None

    async def _unrecorded_input(self, journal: Journal, call: CallFinished) -> str | None:
        """Name a file that a journal with no digests cannot vouch for: one not attached."""
        version = await self._version(call.name, call.version)
        if version is None or version.routine or _has_side_effects(journal):
            return None
        attached = {*journal.files, *map(os.path.basename, journal.files)}
        for named in paths_in(call.arguments, version.spec.parameters):
            if attached.isdisjoint([named, os.path.realpath(named)]):
                return named
        return None

    async def _digest(self, given: Input) -> str | None:
        if (key := (given.path, given.granted)) not in self._digests:
            self._digests[key] = await asyncio.to_thread(current_digest, *key, self._runtime.home)
        return self._digests[key]

    async def _version(self, name: str, number: int | None = None) -> Version | None:
        """Return that version of a tool, or the current one, or None if there is none."""
        if (name, number) not in self._versions:
            library = self._runtime.toolset
            found = None
            if number:
                with suppress(UsageError):
                    found = await library.store.version(name, number)
            elif current := await library.store.find(name):
                found = current
            self._versions[name, number] = found
        return self._versions[name, number]


def has_side_effects(row: Conversation) -> bool:
    """Whether any of the row's calls changed something, or may have."""
    return _has_side_effects(row.journal)


def file_warnings(row: Conversation) -> list[str]:
    """List what the user should know about files that the row's calls left out."""
    warnings = (record.warning for record in _records_of(row.journal))
    return list(dict.fromkeys(filter(None, warnings)))


def _has_side_effects(journal: Journal) -> bool:
    for call_id in journal.started:
        call, record = journal.finished.get(call_id), FileRecord.find(journal, call_id)
        if not (call and call.error is None and record) or record.sends or record.changed:
            return True
    return False


def may_have_written(row: Conversation, digests: dict[str, str]) -> bool:
    """Whether the row's own calls explain its attached files having these digests now."""
    journal = row.journal
    written = {path: new for record in _records_of(journal) for path, new in record.changed.items()}
    # A call that was cut off may have written a file and not recorded it.
    cut_off = any(
        call not in journal.finished or journal.finished[call].in_doubt for call in journal.started
    )
    return cut_off or any(written.get(path) == digest for path, digest in digests.items())


def _records_of(journal: Journal) -> list[FileRecord]:
    return [record for call in journal.calls if (record := FileRecord.find(journal, call.id))]


def _is_in_routine(call: CallFinished, journal: Journal) -> bool:
    parent = journal.finished.get(call_ids.parent(call.id))
    return parent is not None and parent.version is not None


def _code(version: Version) -> object:
    """Return what decides a version's results. New tests alone change none."""
    return version.source, version.lock, version.routine and version.routine.pins
