"""Where each name stands, and the one way to change that: in a transaction, with a way back."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from habilis.entries import Record
from habilis.errors import ToolError, UsageError
from habilis.library.grants import Grant
from habilis.library.version import Version
from habilis.sandbox import Program
from habilis.store import Transaction
from habilis.store.database import mark_changed

State = Literal["active", "archived", "merged", "removed"]
DAY = 86_400
# How long a new or restored tool is left alone, and how long one may then go without reuse.
IDLE_DAYS = 90
STANDING = "version, state, pinned, survivor"
_NAMED = "WHERE toolset = ? AND name = ?"
_GRANTS = "FROM grants WHERE toolset = ? AND tool = ?"
_batch: ContextVar[str] = ContextVar("batch", default="")

_decode_version = msgspec.json.Decoder(Version).decode


class DamagedVersion(ToolError):
    """A version's row in the database cannot be read."""

    def __init__(self, name: str = "A tool") -> None:
        super().__init__(
            f"{name} is damaged in the database. Go back with `habilis tools rollback`, or "
            "`habilis tools remove` it and add it again."
        )


def decode_version(body: str, name: str = "A tool") -> Version:
    """Decode a row of `versions`. Raises DamagedVersion."""
    try:
        return _decode_version(body)
    except ValueError as error:
        raise DamagedVersion(name) from error


def readable_version(body: str) -> Version | None:
    """Decode a row of `versions`, or give None if it is damaged."""
    try:
        return decode_version(body)
    except DamagedVersion:
        return None


class ToolState(Record, frozen=True):
    """Only an active tool is offered, and only a removed one cannot be called by name.

    A merged tool still runs its own code. Its `survivor` is offered in its place.
    """

    version: int
    state: State = "active"
    pinned: bool = False
    survivor: str = ""

    @classmethod
    def of_row(cls, version: int, state: State, pinned: int, survivor: str) -> "ToolState":
        return cls(version, state, bool(pinned), survivor)


class ToolRecord(NamedTuple):
    version: Version
    standing: ToolState


@contextmanager
def undo_group() -> Iterator[None]:
    """The changes made inside are one change to `undo`."""
    token = _batch.set(current_batch())
    try:
        yield
    finally:
        _batch.reset(token)


def current_batch() -> str:
    return _batch.get() or os.urandom(8).hex()


class ToolTransaction:
    """One transaction on one toolset. It is `automatic` if nobody asked for its changes."""

    def __init__(
        self, transaction: Transaction, toolset: str, batch: str, automatic: bool = False
    ) -> None:
        self.execute, self.toolset = transaction.execute, toolset
        self._transaction, self._batch, self._automatic = transaction, batch, automatic

    def standing(self, name: str) -> ToolState | None:
        rows = self.execute(f"SELECT {STANDING} FROM tools {_NAMED}", (self.toolset, name))
        return ToolState.of_row(*rows[0]) if rows else None

    def require(self, name: str) -> ToolState:
        if standing := self.standing(name):
            return standing
        raise no_such_tool(name)

    def version(self, name: str, number: int) -> Version:
        sql = f"SELECT body FROM versions {_NAMED} AND number = ?"
        if rows := self.execute(sql, (self.toolset, name, number)):
            return decode_version(rows[0][0], f"Version {number} of {name}")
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

    def put(self, name: str, standing: ToolState, action: str, *, succeeds: bool = False) -> None:
        """Set a name's standing. Another version gets the present grants only if it `succeeds`."""
        before = self.standing(name)
        previous = before or ToolState(standing.version, "removed")
        self._log(name, action, previous, merged_into=standing.survivor)
        other = previous.version != standing.version
        if standing.state == "removed" or (
            other and self._program(name, previous) != self._program(name, standing)
        ):
            self._release_merged(name)
        self._write(name, standing, drop_grants=other and not succeeds)

    def grant(self, name: str, owner: str) -> str | None:
        """The stored body of the owner's grant to a tool."""
        rows = self.execute(f"SELECT body {_GRANTS} AND owner = ?", (self.toolset, name, owner))
        return rows[0][0] if rows else None

    def log_grant(self, name: str, owner: str, before: str | None, action: str) -> None:
        """Let `undo` put back the grant that the tool had `before`, if that has changed."""
        if self.grant(name, owner) != before:
            self._log(name, action, self.require(name), grant_owner=owner, previous_grant=before)

    def undo(self, owner: str) -> list[tuple[str, str]]:
        """Take back the last batch, and give the name and action of each step, the latest first.

        It passes over automatic changes, and changes to the grants of anyone but `owner`.
        """
        undone: list[tuple[str, str]] = []
        latest = None
        while rows := self.execute(
            "SELECT number, batch, name, action, previous, grant_owner, previous_grant "
            "FROM changes WHERE toolset = ? AND undone = 0 AND automatic = 0 "
            "AND coalesce(grant_owner, ?) = ? ORDER BY number DESC LIMIT 1",
            (self.toolset, owner, owner),
        ):
            [(number, batch, name, action, previous, grant_owner, grant)] = rows
            if batch != (latest := latest or batch):
                break
            standing, now = msgspec.json.decode(previous, type=ToolState), self.require(name)
            if grant_owner is None:
                self._write(name, standing, drop_grants=now.version != standing.version)
            else:
                self._put_grant(name, owner, grant)
                if now.version != standing.version:  # Someone else has undone past this change.
                    self._drop_grants(name, now)
            sql = "UPDATE changes SET undone = 1 WHERE toolset = ? AND number = ?"
            self.execute(sql, (self.toolset, number))
            undone.append((name, action))
        return undone

    def _release_merged(self, survivor: str) -> None:
        """Offer again the tools that were merged into one that is gone or has other code now."""
        for (name,) in self.execute(
            "SELECT name FROM tools WHERE toolset = ? AND state = 'merged' AND survivor = ?",
            (self.toolset, survivor),
        ):
            standing = replace(self.require(name), state="active", survivor="")
            self.put(name, standing, f"parted from {survivor}")

    def _program(self, name: str, standing: ToolState) -> Program | None:
        with suppress(DamagedVersion):
            return self.version(name, standing.version).program
        return None

    def _log(
        self,
        name: str,
        action: str,
        previous: ToolState,
        *,
        merged_into: str = "",
        grant_owner: str | None = None,
        previous_grant: str | None = None,
    ) -> None:
        [(last,)] = self.execute(
            "SELECT max(number) FROM changes WHERE toolset = ?", (self.toolset,)
        )
        row = {
            "toolset": self.toolset,
            "number": (last or 0) + 1,
            "batch": self._batch,
            "at": time.time(),
            "name": name,
            "action": action,
            "previous": msgspec.json.encode(previous).decode(),
            "undone": 0,
            "automatic": int(self._automatic),
            "merged_into": merged_into,
            "grant_owner": grant_owner,
            "previous_grant": previous_grant,
        }
        marks = ", ".join("?" for _ in row)
        self.execute(f"INSERT INTO changes ({', '.join(row)}) VALUES ({marks})", [*row.values()])

    def _write(self, name: str, standing: ToolState, *, drop_grants: bool) -> None:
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
            self._drop_grants(name, standing)

    def _drop_grants(self, name: str, standing: ToolState) -> None:
        """Hosts and packages are granted to a name, so other code must not find them there."""
        program = self._program(name, standing)
        for owner, body in self.execute(f"SELECT owner, body {_GRANTS}", (self.toolset, name)):
            if program is None or msgspec.json.decode(body, type=Grant).source != program.source:
                self._put_grant(name, owner, None)

    def _put_grant(self, name: str, owner: str, body: str | None) -> None:
        key = self.toolset, name, owner
        self.execute(f"DELETE {_GRANTS} AND owner = ?", key)
        if body is not None:
            sql = "INSERT INTO grants (toolset, tool, owner, body) VALUES (?, ?, ?, ?)"
            self.execute(sql, (*key, body))


def no_such_tool(name: str) -> UsageError:
    return UsageError(f"There is no tool named {name!r}. See `habilis tools list`.")
