"""A journal's steps as rows of the database: their columns, and saving and loading them."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from habilis.entries import Entry, RunEnded, RunRequested
from habilis.errors import StoreError
from habilis.store.database import Database
from habilis.store.format_1 import Upgrader
from habilis.text import Text
from habilis.transcript import Reply, ToolCall

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Entry]).decode


class Columns(NamedTuple):
    """The columns that lists are made from. Being part of the step, they cannot disagree with it.

    `status` is the latest run's after this step, and `asks` is 1 if the step begins a run. Only a
    first step has a `kind`, and only that of a direct call a `call_digest`.
    """

    status: str
    asks: int
    kind: str = ""
    call_digest: str = ""


INSERT = f"INSERT INTO steps (conversation, number, at, entries, {', '.join(Columns._fields)}"
_INSERT_LOCAL = f"{INSERT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
# Most steps neither begin nor end a run, and are quicker with their columns left at the defaults.
_INSERT_MID_RUN = (
    "INSERT INTO steps (conversation, number, at, entries) VALUES (?, ?, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
_RUN_BOUNDS = frozenset([RunRequested, RunEnded])


def columns(entries: Sequence[Entry], number: int, is_row: bool) -> Columns:
    """Describe the step with that number in its conversation."""
    status, asked = "unfinished", None
    for entry in entries:
        if isinstance(entry, RunEnded):
            status = entry.status
        elif isinstance(entry, RunRequested):
            status, asked = "unfinished", entry
    if number:
        return Columns(status, int(asked is not None))
    if is_row or not (asked and asked.direct):
        return Columns(status, int(asked is not None), "row" if is_row else "chat")
    calls = (call for entry in entries if isinstance(entry, Reply) for call in entry.calls)
    return Columns(status, 1, "call", "".join(call_digest(call, asked.toolset) for call in calls))


def call_digest(call: ToolCall, toolset: str) -> str:
    """Identify a direct call, whatever the order of its arguments."""
    arguments = call.arguments
    with suppress(ValueError, RecursionError):
        value = msgspec.json.Decoder(float_hook=str).decode(arguments)
        arguments = msgspec.json.encode(value, order="sorted").decode()
    return hashlib.sha256(ascii((toolset, call.name, arguments)).encode()).hexdigest()[:32]


class StepReader:
    """Decodes one conversation's steps, which must be given in order."""

    def __init__(self) -> None:
        self._upgrade = Upgrader().upgrade

    def read(self, step: str) -> list[Entry]:
        return [*map(self._upgrade, _decode(step))]


class Steps:
    """The steps of one conversation, in a database that only this home writes to."""

    def __init__(self, database: Database, conversation: str, is_row: bool) -> None:
        self._database, self._conversation, self._is_row = database, conversation, is_row
        self._steps = self._saved = 0
        self._turn = asyncio.Lock()

    async def load(self) -> list[Entry]:
        steps = await self._read()
        entries = [entry for step in steps for entry in step]
        self._steps, self._saved = len(steps), len(entries)
        return entries

    async def save(self, entries: list[Entry], durable: bool) -> None:
        wanted = len(entries)
        is_empty = wanted == self._saved
        # A write may wait for a lock. Saves that wait together become one step, and the entries
        # of one that fails or is cancelled go with the next.
        async with self._turn:
            if is_empty or self._saved < wanted:
                new = entries[self._saved :]
                if not await self._insert(new):
                    # Staying on this number keeps a writer that lost its place from regaining it.
                    raise StoreError(
                        Text(
                            "Another run has taken over conversation {conversation}.",
                            conversation=self._conversation,
                        )
                    )
                self._steps += 1
                self._saved += len(new)
        if durable:
            await self._database.sync()

    def localize(self, call: ToolCall) -> ToolCall:
        return call

    async def _read(self) -> list[list[Entry]]:
        sql = "SELECT entries FROM steps WHERE conversation = ? ORDER BY number"
        reader = StepReader()
        return [
            reader.read(step) for (step,) in await self._database.read(sql, (self._conversation,))
        ]

    def _insert(self, new: list[Entry]) -> Awaitable[int]:
        """Write the next step, and return 0 if its number is taken."""
        number = self._steps
        row = self._conversation, number, time.time(), _encode(new).decode()
        if number and _RUN_BOUNDS.isdisjoint(map(type, new)):
            return self._database.write(_INSERT_MID_RUN, row)
        return self._database.write(_INSERT_LOCAL, (*row, *columns(new, number, self._is_row)))
