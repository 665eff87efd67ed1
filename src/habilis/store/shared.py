"""A conversation's steps in a database that others write to, and that answers in its own time."""

import asyncio
import time
from typing import TYPE_CHECKING

import msgspec

from habilis.entries import CallFinished, Entry
from habilis.errors import StoreError
from habilis.store.database import Transaction
from habilis.store.files import Folders, upload
from habilis.store.foreign import Moves, disarmed
from habilis.store.journal import taken_over
from habilis.store.lease import HELD, current_lease
from habilis.store.steps import INSERT, StepReader, columns
from habilis.transcript import Item

if TYPE_CHECKING:
    from habilis.store.postgres import PostgresDatabase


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
        self.moves = Moves(conversation, self.folders)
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
        return [kept for each in moved if (kept := disarmed(each, self.folders, self._lease))]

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
