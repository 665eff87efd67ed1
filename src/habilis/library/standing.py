"""Where each name stands, and the one way to change that: in a transaction, with a way back."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from habilis.entries import Record
from habilis.errors import UsageError
from habilis.library.grants import Grant
from habilis.library.version import Version
from habilis.store import Transaction
from habilis.store.revisions import mark_changed

State = Literal["active", "archived", "merged", "removed"]
DAY = 86_400
# How long a new or restored tool is left alone, and how long one may then go without reuse.
IDLE_DAYS = 90
STANDING = "version, state, pinned, survivor"
_NAMED = "WHERE toolset = ? AND name = ?"
_batch: ContextVar[str] = ContextVar("batch", default="")

decode_version = msgspec.json.Decoder(Version).decode


class Standing(Record, frozen=True):
    """Only an active tool is offered, and only a removed one cannot be called by name.

    Calls to a merged tool go to its `survivor`.
    """

    version: int
    state: State = "active"
    pinned: bool = False
    survivor: str = ""

    @classmethod
    def of_row(cls, version: int, state: State, pinned: int, survivor: str) -> "Standing":
        return cls(version, state, bool(pinned), survivor)


class Entry(NamedTuple):
    version: Version
    standing: Standing


@contextmanager
def together() -> Iterator[None]:
    """The changes made inside are one change to `undo`."""
    token = _batch.set(current_batch())
    try:
        yield
    finally:
        _batch.reset(token)


def current_batch() -> str:
    return _batch.get() or os.urandom(8).hex()


class Edit:
    """One transaction on one toolset."""

    def __init__(self, transaction: Transaction, toolset: str, batch: str) -> None:
        self.execute, self.toolset = transaction.execute, toolset
        self._transaction, self._batch = transaction, batch

    def standing(self, name: str) -> Standing | None:
        rows = self.execute(f"SELECT {STANDING} FROM tools {_NAMED}", (self.toolset, name))
        return Standing.of_row(*rows[0]) if rows else None

    def require(self, name: str) -> Standing:
        if standing := self.standing(name):
            return standing
        raise no_such_tool(name)

    def version(self, name: str, number: int) -> Version:
        sql = f"SELECT body FROM versions {_NAMED} AND number = ?"
        if rows := self.execute(sql, (self.toolset, name, number)):
            return decode_version(rows[0][0])
        raise UsageError(f"{name} has no version {number}.")

    def insert(self, version: Version) -> Version:
        """Keep it under the name's next number, without making it the current one."""
        key = self.toolset, version.name
        [(last,)] = self.execute(f"SELECT max(number) FROM versions {_NAMED}", key)
        stored = replace(version, number=(last or 0) + 1)
        numbered, body = (*key, stored.number), msgspec.json.encode(stored).decode()
        self.execute("INSERT INTO versions VALUES (?, ?, ?, ?)", (*numbered, body))
        for tool in stored.routine.pins if stored.routine else ():
            self.execute("INSERT INTO dependencies VALUES (?, ?, ?, ?)", (*numbered, tool))
        if stored.tests and not stored.routine:
            self.execute("INSERT INTO strengths VALUES (?, ?, ?, 1, '{}')", numbered)
        return stored

    def put(self, name: str, standing: Standing, action: str, *, succeeds: bool = False) -> None:
        """Unless the version `succeeds` the present one, it gets nothing that was that one's."""
        before = self.standing(name)
        self._log(name, action, before or Standing(standing.version, "removed"))
        other = before is not None and before.version != standing.version and not succeeds
        if other or standing.state == "removed":
            self.release_merged(name)
        self._write(name, standing, drop_grants=other)

    def release_merged(self, survivor: str) -> None:
        """Names that led to a tool that is gone, or now does another job, get their code back."""
        for (name,) in self.execute(
            "SELECT name FROM tools WHERE toolset = ? AND state = 'merged' AND survivor = ?",
            (self.toolset, survivor),
        ):
            standing = replace(self.require(name), state="archived", survivor="")
            self.put(name, standing, f"parted from {survivor} and archived")

    def undo(self) -> list[tuple[str, str]]:
        """The name and action of each step that was taken back, the latest first."""
        undone: list[tuple[str, str]] = []
        latest = None
        while rows := self.execute(
            "SELECT number, batch, name, action, previous FROM changes "
            "WHERE toolset = ? AND undone = 0 ORDER BY number DESC LIMIT 1",
            (self.toolset,),
        ):
            [(number, batch, name, action, previous)] = rows
            if batch != (latest := latest or batch):
                break
            standing = msgspec.json.decode(previous, type=Standing)
            self._write(name, standing, drop_grants=self.require(name).version != standing.version)
            sql = "UPDATE changes SET undone = 1 WHERE toolset = ? AND number = ?"
            self.execute(sql, (self.toolset, number))
            undone.append((name, action))
        return undone

    def _log(self, name: str, action: str, previous: Standing) -> None:
        [(last,)] = self.execute(
            "SELECT max(number) FROM changes WHERE toolset = ?", (self.toolset,)
        )
        body = msgspec.json.encode(previous).decode()
        self.execute(
            "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
            (self.toolset, (last or 0) + 1, self._batch, time.time(), name, action, body),
        )

    def _write(self, name: str, standing: Standing, *, drop_grants: bool) -> None:
        key, review_at = (self.toolset, name), time.time() + IDLE_DAYS * DAY
        values = standing.version, standing.state, int(standing.pinned), standing.survivor
        self.execute(
            f"INSERT INTO tools (toolset, name, {STANDING}, review_at, revision) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (toolset, name) DO UPDATE SET "
            "version = excluded.version, state = excluded.state, pinned = excluded.pinned, "
            "survivor = excluded.survivor, review_at = excluded.review_at",
            (*key, *values, review_at),
        )
        mark_changed(self._transaction, *key)
        if drop_grants:
            self._drop_grants(name, self.version(name, standing.version).source)

    def _drop_grants(self, name: str, source: str) -> None:
        """Hosts and packages are granted to a name, so other code must not find them there."""
        key, where = (self.toolset, name), "FROM grants WHERE toolset = ? AND tool = ?"
        for owner, body in self.execute(f"SELECT owner, body {where}", key):
            if msgspec.json.decode(body, type=Grant).source != source:
                self.execute(f"DELETE {where} AND owner = ?", (*key, owner))


def no_such_tool(name: str) -> UsageError:
    return UsageError(f"There is no tool named {name!r}. See `habilis tools list`.")
