"""Journals in a database that others can write to: signing our steps, and distrusting theirs."""

import asyncio
import hmac
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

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
from habilis.filesystem import atomic_write, make_private_folders
from habilis.store.database import Database, Transaction
from habilis.store.lease import Lease, current_lease
from habilis.store.steps import INSERT, StepReader, Steps, columns
from habilis.team.files import Folders, upload
from habilis.text import Text
from habilis.transcript import Item, ToolCall

T = TypeVar("T")
# Whether a worker still holds a run. FOR SHARE makes whoever raises the epoch wait for a write
# that has passed this check.
HELD = "SELECT 1 FROM runs WHERE id = ? AND epoch = ? FOR SHARE"


class _SharedDatabase(Database, Protocol):
    async def atomically(self, work: Callable[[Transaction], T]) -> T: ...


class Signer:
    """Signs with a key that only this home has."""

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
            raise StoreError(
                Text("Cannot use {path}: {error}", path=self._path, error=error)
            ) from error

    def _create_key(self) -> None:
        """Write a new key, unless a process that started at the same time has done so."""
        make_private_folders(self._path.parent)
        with (
            suppress(FileExistsError),
            atomic_write(self._path, private=True, overwrite=False) as draft,
        ):
            draft.write_bytes(os.urandom(32))


class PathRewriter:
    """Rewrites the folders in which other machines kept a conversation's files to this one's."""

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
    """Strip what another home's entry may not claim, or return None to drop it.

    A worker acts for the submitter, within what it allows. A user is asked again.
    """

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


class SharedSteps(Steps):
    """The steps of one conversation, which other homes and workers may have written to."""

    def __init__(
        self, database: _SharedDatabase, signer: Signer, home: Path, conversation: str, is_row: bool
    ) -> None:
        super().__init__(database, conversation, is_row)
        self._atomically, self._signer = database.atomically, signer
        lease = current_lease.get()
        self._lease = lease = lease if lease and lease.conversation == conversation else None
        self._folders = Folders.of(conversation, home, lease.attached if lease else None)
        self._paths = PathRewriter(conversation, self._folders)

    async def save(self, entries: list[Entry], durable: bool) -> None:
        # Shielded, or a cancelled save would leave it unknown whether the step was committed.
        await asyncio.shield(super().save(entries, durable))

    def localize(self, call: ToolCall) -> ToolCall:
        return ToolCall(call.id, call.name, self._paths.in_json(call.arguments))

    async def _read(self) -> list[list[Entry]]:
        rows = await self._database.read(
            "SELECT entries, origin FROM steps WHERE conversation = ? ORDER BY number",
            (self._conversation,),
        )
        reader = StepReader()
        try:
            return [self._decode(reader, number, *row) for number, row in enumerate(rows)]
        except msgspec.DecodeError as error:
            raise StoreError(
                Text(
                    "Conversation {conversation} is damaged: {error}",
                    conversation=self._conversation,
                    error=error,
                )
            ) from error

    def _decode(
        self, reader: StepReader, number: int, step: str, writer: str | None
    ) -> list[Entry]:
        origin = msgspec.json.decode(writer or "{}", type=_Origin)
        entries = reader.read(step)
        own = self._signer.signed(origin.signature, self._conversation, number, step)
        if own and not self._lease:
            return entries
        self._paths.learn(origin.folders)
        # What the model has read stays as it was: an edit would lose the prompt cache.
        moved = (e if isinstance(e, Item) else self._paths.in_record(e) for e in entries)
        return [kept for entry in moved if (kept := sanitize(entry, self._folders, self._lease))]

    async def _insert(self, new: list[Entry]) -> int:
        await self._upload_artifacts(new)
        step = msgspec.json.encode(new).decode()
        lease, key = self._lease, (self._conversation, self._steps)
        signature = "" if lease else self._signer.sign(*key, step)
        origin = msgspec.json.encode(_Origin(signature, tuple(map(str, self._folders)))).decode()
        fence, held = (f"WHERE EXISTS ({HELD})", (lease.run, lease.epoch)) if lease else ("", ())
        return await self._database.write(
            f"{INSERT}, origin) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? {fence} ON CONFLICT DO NOTHING",
            (*key, time.time(), step, *columns(new, self._steps, self._is_row), origin, *held),
        )

    async def _upload_artifacts(self, new: list[Entry]) -> None:
        """Store a worker's files before their call is finished, so no successor lacks them."""
        made = (path for call in new if isinstance(call, CallFinished) for path in call.artifacts)
        if (lease := self._lease) and (files := self._folders.named(made)):

            def store(transaction: Transaction) -> None:
                if transaction.execute(HELD, (lease.run, lease.epoch)):
                    upload(transaction, self._conversation, files)

            await self._atomically(store)
