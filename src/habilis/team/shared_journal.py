"""How a home knows its own writing in a database that others can write to."""

import asyncio
import hmac
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec.structs import replace

from habilis.entries import (
    AFTER_CALL,
    BEFORE_CALL,
    Allow,
    ApprovalAnswered,
    BotActivated,
    BotState,
    CallFinished,
    Checkpoint,
    Entry,
    HandedOver,
    RunRequested,
    RunResumed,
)
from habilis.errors import StoreError
from habilis.store.database import Transaction
from habilis.store.filesystem import atomic_write, make_private_folders
from habilis.store.journal import taken_over
from habilis.store.lease import HELD, Lease, current_lease
from habilis.store.steps import INSERT, StepReader, columns
from habilis.team.files import Folders, upload
from habilis.transcript import Item

if TYPE_CHECKING:
    from habilis.team.postgres import PostgresDatabase


T = TypeVar("T")


class Signer:
    def __init__(self, home: Path) -> None:
        self._path = home / "secrets" / ".seal"

    def sign(self, *parts: object) -> str:
        return hmac.new(self._key, ascii(parts).encode(), "sha256").hexdigest()[:32]

    def signed(self, signature: str, *parts: object) -> bool:
        return hmac.compare_digest(signature.encode(), self.sign(*parts).encode())

    @cached_property
    def _key(self) -> bytes:
        try:
            if not self._path.exists():
                self._create_key()
            return self._path.read_bytes()
        except OSError as error:
            raise StoreError(f"Cannot use {self._path}: {error}") from error

    def _create_key(self) -> None:
        """Write a new key, unless a process that started at the same time has done so."""
        make_private_folders(self._path.parent)
        with (
            suppress(FileExistsError),
            atomic_write(self._path, private=True, overwrite=False) as draft,
        ):
            draft.write_bytes(os.urandom(32))


class PathRewriter:
    """From the folders in which other machines kept a conversation's files, to this one's."""

    def __init__(self, conversation: str, here: Folders) -> None:
        self._conversation, self._here = conversation, here
        self._new: dict[str, str] = {}

    def learn(self, there: Iterable[str]) -> None:
        for old, new in zip(there, self._here, strict=False):
            if old != str(new) and f"/{self._conversation}" in old:
                self._new[_in_json(old)] = _in_json(str(new))

    def in_json(self, text: str) -> str:
        if not self._new:
            return text
        pattern = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
        return re.sub(pattern, lambda match: self._new[match[0]], text)

    def in_record(self, record: T) -> T:
        text = msgspec.json.encode(record).decode()
        moved = self.in_json(text)
        return record if moved == text else msgspec.json.decode(moved, type=type(record))


def sanitize(entry: Entry, here: Folders, lease: Lease | None) -> Entry | None:
    """A worker acts for the submitter, within what it lends. A person is asked again."""

    def allowed(allow: Allow) -> Allow:
        return lease.within(allow) if lease else Allow()

    match entry:
        case RunRequested():
            direct = entry.direct if lease or not entry.direct else "program"
            files = tuple(filter(here.name, entry.files))
            return replace(entry, files=files, allow=allowed(entry.allow), direct=direct)
        case RunResumed():
            return replace(entry, allow=allowed(entry.allow))
        case CallFinished():
            return replace(entry, artifacts=tuple(filter(here.name, entry.artifacts)))
        case ApprovalAnswered() if not lease and entry.answer != "no":
            return None
        case Checkpoint() if entry.key in (BEFORE_CALL, AFTER_CALL):
            return None  # It would get a call past this program's hooks.
        case BotActivated() | HandedOver() if not (lease and _names_only(entry.seat, lease)):
            return None  # Loading that bot would run its Python module.
    return entry


def _names_only(seat: BotState, lease: Lease) -> bool:
    return {seat.first, seat.path, seat.back} <= {None, *lease.bots}


def _in_json(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]


class _Origin(msgspec.Struct):
    """Who wrote a step. A worker's is unsigned, since it writes what others asked for."""

    signature: str = ""
    folders: tuple[str, ...] = ()


class SharedSteps:
    def __init__(self, database: "PostgresDatabase", conversation: str) -> None:
        self._database, self._conversation = database, conversation
        lease = current_lease.get()
        self._lease = lease = lease if lease and lease.conversation == conversation else None
        self.folders = Folders.of(conversation, database.home, lease.attached if lease else None)
        self.moves = PathRewriter(conversation, self.folders)
        self._turn = asyncio.Lock()
        self._steps = self._saved = 0

    async def load(self) -> list[Entry]:
        rows = await self._database.read(
            "SELECT entries, origin FROM steps WHERE conversation = ? ORDER BY number",
            (self._conversation,),
        )
        reader = StepReader()
        try:
            entries = [each for at, row in enumerate(rows) for each in self._read(reader, at, *row)]
        except msgspec.DecodeError as error:
            raise StoreError(f"Conversation {self._conversation} is damaged: {error}") from error
        self._steps, self._saved = len(rows), len(entries)
        return entries

    async def save(self, entries: list[Entry], is_row: bool) -> None:
        """Commit those that are new. Shielded, or a cancelled save would leave that in doubt."""
        await asyncio.shield(self._save_in_turn(entries, is_row, len(entries) == self._saved))

    def _read(self, reader: StepReader, number: int, step: str, writer: str | None) -> list[Entry]:
        origin = msgspec.json.decode(writer or "{}", type=_Origin)
        entries = reader.read(step)
        own = self._database.seal.signed(origin.signature, self._conversation, number, step)
        if own and not self._lease:
            return entries
        self.moves.learn(origin.folders)
        # What the model has read stays as it was: an edit would lose the prompt cache.
        moved = (e if isinstance(e, Item) else self.moves.in_record(e) for e in entries)
        return [kept for each in moved if (kept := sanitize(each, self.folders, self._lease))]

    async def _save_in_turn(self, entries: list[Entry], is_row: bool, even_if_empty: bool) -> None:
        """Saves that wait together become one step. A failed one goes again with the next."""
        async with self._turn:
            if (new := entries[self._saved :]) or even_if_empty:
                await self._upload_artifacts(new)
                if not await self._insert(new, is_row):
                    raise taken_over(self._conversation)
                self._steps += 1
                self._saved += len(new)

    async def _insert(self, new: list[Entry], is_row: bool) -> int:
        step = msgspec.json.encode(new).decode()
        lease, key = self._lease, (self._conversation, self._steps)
        signature = "" if lease else self._database.seal.sign(*key, step)
        origin = msgspec.json.encode(_Origin(signature, tuple(map(str, self.folders)))).decode()
        fence, held = (f"WHERE EXISTS ({HELD})", (lease.run, lease.epoch)) if lease else ("", ())
        return await self._database.write(
            f"{INSERT}, origin) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? {fence} ON CONFLICT DO NOTHING",
            (*key, time.time(), step, *columns(new, self._steps, is_row), origin, *held),
        )

    async def _upload_artifacts(self, new: list[Entry]) -> None:
        """Before their call counts as finished, so that no successor lacks them."""
        made = (path for each in new if isinstance(each, CallFinished) for path in each.artifacts)
        if (lease := self._lease) and (files := self.folders.named(made)):

            def store(transaction: Transaction) -> None:
                if transaction.execute(HELD, (lease.run, lease.epoch)):
                    upload(transaction, self._conversation, files)

            await self._database.atomically(store)
