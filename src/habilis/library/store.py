"""All SQL on the tool tables: versions, states, the undo log, uses, grants and test strengths."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from habilis.errors import NotAdmitted, UsageError
from habilis.library.records import Change, Strength, ToolSummary, ToolUse, decode_head
from habilis.library.version import (
    DamagedVersion,
    Grant,
    Origin,
    State,
    ToolState,
    Version,
    decode_version,
    readable_version,
)
from habilis.sandbox import Program
from habilis.store import Database, Transaction
from habilis.store.database import mark_changed
from habilis.text import Text

T = TypeVar("T")
DAY = 86_400
# How long a new or restored tool is left alone, and how long one may then go without reuse.
IDLE_DAYS = 90

_NAMED = "WHERE toolset = ? AND name = ?"
_STATE = f"SELECT version, state, pinned, survivor FROM tools {_NAMED}"
_BODY = f"SELECT body FROM versions {_NAMED} AND number = ?"
_CURRENT = "FROM tools JOIN versions USING (toolset, name) WHERE toolset = ? AND number = version"
_GRANTS = "FROM grants WHERE toolset = ? AND tool = ?"
_PUT_GRANT = """INSERT INTO grants (toolset, tool, owner, body) VALUES (?, ?, ?, ?)
    ON CONFLICT (owner, toolset, tool) DO UPDATE SET body = excluded.body"""
_CALLERS = """SELECT name FROM dependencies JOIN tools USING (toolset, name)
    WHERE toolset = ? AND tool = ? AND number = version AND state <> 'removed' ORDER BY name"""
_DUE = """SELECT name FROM tools WHERE toolset = ? AND state = 'active' AND review_at <= ?
    ORDER BY review_at LIMIT ?"""
_UNSCORED = """SELECT name, number FROM strengths WHERE toolset = ? AND pending = 1 AND number = (
    SELECT version FROM tools
    WHERE tools.toolset = strengths.toolset AND tools.name = strengths.name AND state = 'active'
)"""
# Whether the row of `versions` has ever had a call that succeeded.
_HAS_WORKED = """EXISTS (SELECT 1 FROM uses WHERE uses.toolset = versions.toolset
    AND uses.name = versions.name AND uses.version = versions.number AND succeeded = 1)"""
_SUMMARIES = f"""
    SELECT tools.name, versions.number, state, pinned, survivor,
        versions.body, strengths.pending, strengths.body, {_HAS_WORKED}
    FROM tools
    JOIN versions ON versions.toolset = tools.toolset AND versions.name = tools.name
    LEFT JOIN strengths ON strengths.toolset = tools.toolset AND strengths.name = tools.name
        AND strengths.number = versions.number
    WHERE tools.toolset = ? AND {{}} ORDER BY tools.name, versions.number"""
_OPEN_USE = "WHERE toolset = ? AND at = ? AND conversation = ? AND seconds = 0"
_IS_CURRENT = "versions.number = tools.version"

_batch: ContextVar[str] = ContextVar("batch", default="")
_decode_strength = msgspec.json.Decoder(Strength).decode


class ConversationUse(NamedTuple):
    """The calls of one tool in one conversation. `run_failed` is for a run that is no chat."""

    conversation: str
    calls: int
    successes: int
    seconds: float
    last: float
    run_failed: bool


class Successes(NamedTuple):
    """In how many conversations a tool has worked, and when it first and last did."""

    conversations: int
    first: float
    last: float


@contextmanager
def undo_group() -> Iterator[None]:
    """Make the changes inside count as one change for `undo`."""
    token = _batch.set(_current_batch())
    try:
        yield
    finally:
        _batch.reset(token)


def no_such_tool(name: str) -> UsageError:
    return UsageError(Text("There is no tool named {name!r}. See `habilis tools list`.", name=name))


class ToolStore:
    """Reads and writes the rows of one toolset."""

    def __init__(self, database: Database, toolset: str) -> None:
        self.database, self.toolset = database, toolset

    async def state(self, name: str) -> ToolState | None:
        """Return the state of a name, even if its tool is removed or damaged."""
        rows = await self.database.read(_STATE, (self.toolset, name))
        return _as_state(*rows[0]) if rows else None

    async def find(self, name: str, *, skip_damaged: bool = False) -> Version | None:
        """Return the version that runs under a name. Only removal frees a name.

        Raises DamagedVersion if it cannot be read, unless `skip_damaged`.
        """
        rows = await self.database.read(
            f"SELECT body {_CURRENT} AND name = ? AND state <> 'removed'", (self.toolset, name)
        )
        if not rows:
            return None
        return readable_version(rows[0][0]) if skip_damaged else decode_version(rows[0][0], name)

    async def require(self, name: str) -> Version:
        """Return what `find` does, or raise a UsageError that says why there is nothing."""
        if version := await self.find(name):
            return version
        if await self.state(name):
            raise UsageError(Text("{name} was removed. See `habilis tools restore`.", name=name))
        raise no_such_tool(name)

    async def version(self, name: str, number: int | None = None) -> Version:
        """Return the numbered version, or else the current one, whatever the tool's state."""
        if number is not None and (
            rows := await self.database.read(_BODY, (self.toolset, name, number))
        ):
            return decode_version(rows[0][0], f"Version {number} of {name}")
        if (state := await self.state(name)) is None:
            raise no_such_tool(name)
        if number is not None:
            raise _no_such_version(name, number)
        return await self.version(name, state.version)

    async def versions(self, name: str) -> list[Version]:
        sql = f"SELECT number, body FROM versions {_NAMED} ORDER BY number"
        rows = await self.database.read(sql, (self.toolset, name))
        return [decode_version(body, f"Version {number} of {name}") for number, body in rows]

    async def all(self, state: State = "active") -> list[Version]:
        """List the current version of each tool in that state, less those that are damaged."""
        return [version for version in (await self._current(state)).values() if version]

    async def damaged(self, state: State = "active") -> list[str]:
        """Name the tools in that state whose current version cannot be read."""
        return [name for name, version in (await self._current(state)).items() if not version]

    async def names(self) -> list[str]:
        """Name the tools that can be called, without decoding any."""
        sql = "SELECT name FROM tools WHERE toolset = ? AND state <> 'removed' ORDER BY name"
        return [name for (name,) in await self.database.read(sql, (self.toolset,))]

    async def toolsets(self) -> dict[str, int]:
        """Count the active tools of each toolset in the database."""
        sql = "SELECT toolset, count(*) FROM tools WHERE state = 'active' GROUP BY toolset"
        return dict(sorted(await self.database.read(sql)))

    async def summaries(self, *, every_state: bool = False) -> list[ToolSummary]:
        """Summarize the current version of each active tool, or of every tool."""
        return await self._summaries(
            _IS_CURRENT if every_state else f"{_IS_CURRENT} AND state = 'active'"
        )

    async def summaries_of(self, name: str, *, every_version: bool = False) -> list[ToolSummary]:
        """Summarize one tool's current version, or all its versions. Raises UsageError."""
        named = "tools.name = ?" if every_version else f"tools.name = ? AND {_IS_CURRENT}"
        if found := await self._summaries(named, name):
            return found
        raise no_such_tool(name)

    async def callers(self, name: str) -> list[str]:
        """Name the routines that call a tool directly."""
        return [routine for (routine,) in await self.database.read(_CALLERS, (self.toolset, name))]

    async def change(self, work: Callable[["ToolTransaction"], T], *, automatic: bool = False) -> T:
        """Do all of `work` or none of it. Unless it is `automatic`, `undo` can take it back."""
        batch = _current_batch()
        return await self.database.transact(
            lambda transaction: work(ToolTransaction(transaction, self.toolset, batch, automatic))
        )

    async def changes(self, name: str) -> list[Change]:
        sql = f"SELECT at, action, undone FROM changes {_NAMED} ORDER BY number"
        rows = await self.database.read(sql, (self.toolset, name))
        return [Change(at, action, bool(undone)) for at, action, undone in rows]

    async def first_change(self, name: str) -> int:
        """Return the number of a tool's first change, which orders tools by age."""
        sql = f"SELECT min(number) FROM changes {_NAMED}"
        [(number,)] = await self.database.read(sql, (self.toolset, name))
        return int(number)

    async def merges(self) -> dict[str, list[str]]:
        """Name the tools that were ever merged into each tool.

        Merges that were undone count, since `rollback` can return to the version that one made.
        """
        merges = defaultdict(list)
        for survivor, name in await self.database.read(
            "SELECT DISTINCT merged_into, name FROM changes "
            "WHERE toolset = ? AND merged_into <> ''",
            (self.toolset,),
        ):
            merges[survivor].append(name)
        return merges

    # Uses

    async def begin_use(self, version: Version, conversation: str, at: float) -> None:
        """Store a call as one that was cut off, which it stays unless `end_use` follows."""
        await self.database.write(
            "INSERT INTO uses VALUES (?, ?, ?, ?, ?, 0, 0, 1)",
            (self.toolset, version.name, version.number, conversation, at),
        )

    async def end_use(
        self, conversation: str, at: float, seconds: float, *, succeeded: bool, excused: bool
    ) -> None:
        """Store a call's outcome. The column `outage` marks every failure that is `excused`."""
        await self.database.write(
            f"UPDATE uses SET seconds = ?, succeeded = ?, outage = ? {_OPEN_USE}",
            (seconds, int(succeeded), int(excused), self.toolset, at, conversation),
        )

    async def drop_use(self, conversation: str, at: float) -> None:
        await self.database.write(f"DELETE FROM uses {_OPEN_USE}", (self.toolset, at, conversation))

    async def cut_off_uses(self, version: Version, conversation: str) -> list[float]:
        """List when each of a version's calls began that has no outcome, in one conversation."""
        rows = await self.database.read(
            f"SELECT at FROM uses {_NAMED} AND version = ? AND succeeded = 0 AND conversation = ? "
            "AND seconds = 0",
            (self.toolset, version.name, version.number, conversation),
        )
        return [at for (at,) in rows]

    async def has_worked(self, name: str, number: int | None = None) -> bool:
        """Whether a call of that version, or of any version, has ever succeeded."""
        sql = f"SELECT 1 FROM versions {_NAMED} AND number = coalesce(?, number) AND {_HAS_WORKED}"
        return bool(await self.database.read(f"{sql} LIMIT 1", (self.toolset, name, number)))

    async def runs(self, name: str) -> list[ToolUse]:
        """Count a tool's calls by conversation and version, the latest first."""
        rows = await self.database.read(
            "SELECT conversation, version, max(at), count(*), count(*) - sum(succeeded) FROM uses "
            f"{_NAMED} GROUP BY conversation, version ORDER BY max(at) DESC",
            (self.toolset, name),
        )
        return [ToolUse(*row) for row in rows]

    async def recent_conversations(self, name: str, limit: int) -> list[str]:
        """List the conversations that last called a tool, the latest first."""
        rows = await self.database.read(
            f"SELECT conversation FROM uses {_NAMED} "
            "GROUP BY conversation ORDER BY max(at) DESC LIMIT ?",
            (self.toolset, name, limit),
        )
        return [conversation for (conversation,) in rows]

    async def recently_used(self, calls: int) -> list[str]:
        """Name the tools of that many latest calls, the latest first."""
        sql = "SELECT name FROM uses WHERE toolset = ? ORDER BY at DESC LIMIT ?"
        rows = await self.database.read(sql, (self.toolset, calls))
        return list(dict.fromkeys(name for (name,) in rows))

    async def uses_by_conversation(self) -> defaultdict[str, list[ConversationUse]]:
        """Total each tool's calls in each conversation."""
        uses = defaultdict(list)
        for name, *use in await self.database.read(
            "SELECT name, conversation, count(*), sum(succeeded), sum(seconds), max(at), EXISTS ("
            "SELECT 1 FROM conversations WHERE id = uses.conversation AND kind <> 'chat' "
            "AND status = 'failed') FROM uses WHERE toolset = ? GROUP BY name, conversation",
            (self.toolset,),
        ):
            uses[name].append(ConversationUse(*use))
        return uses

    async def count_uses(self, name: str | None, start: float, end: float) -> tuple[int, int]:
        """Count the calls and the failures of one tool, or of all, in a period."""
        where, scope = self._scope(name)
        [(calls, successes)] = await self.database.read(
            f"SELECT count(*), sum(succeeded) FROM uses {where} AND at >= ? AND at < ?",
            (*scope, start, end),
        )
        return calls, calls - (successes or 0)

    async def review_by(self, name: str, at: float) -> None:
        """Bring a tool's next review for archiving forward to that time."""
        sql = f"UPDATE tools SET review_at = ? {_NAMED} AND review_at > ?"
        await self.database.write(sql, (at, self.toolset, name, at))

    async def has_review_due(self) -> bool:
        return bool(await self.database.read(_DUE, (self.toolset, time.time(), 1)))

    # What builds cost

    async def origins(self, name: str | None = None) -> defaultdict[str, list[Origin]]:
        """List the origin of each version, oldest first, for one tool or for all."""
        where, scope = self._scope(name)
        origins = defaultdict(list)
        sql = f"SELECT name, body FROM versions {where} ORDER BY name, number"
        for tool, body in await self.database.read(sql, scope):
            origins[tool].append(decode_head(body).origin)
        return origins

    async def add_refused_build(self, name: str, build: str, origin: Origin) -> None:
        """Record the cost of a build that stored nothing. One `build` is counted once."""
        await self.database.write(
            "INSERT INTO refused_builds VALUES (?, ?, ?, ?) "
            "ON CONFLICT (toolset, name, build) DO UPDATE SET origin = excluded.origin",
            (self.toolset, name, build, msgspec.json.encode(origin).decode()),
        )

    async def refused_builds(self, name: str | None = None) -> defaultdict[str, list[Origin]]:
        where, scope = self._scope(name)
        origins = defaultdict(list)
        sql = f"SELECT name, origin FROM refused_builds {where} ORDER BY name"
        for tool, origin in await self.database.read(sql, scope):
            origins[tool].append(msgspec.json.decode(origin, type=Origin))
        return origins

    # Grants, as the JSON that `Grants` signs and checks

    async def grant(self, name: str, owner: str) -> str | None:
        sql = f"SELECT body {_GRANTS} AND owner = ?"
        rows = await self.database.read(sql, (self.toolset, name, owner))
        return rows[0][0] if rows else None

    async def grants(self, owner: str) -> dict[str, str]:
        sql = "SELECT tool, body FROM grants WHERE owner = ? AND toolset = ? ORDER BY tool"
        return dict(await self.database.read(sql, (owner, self.toolset)))

    async def put_grant(self, name: str, owner: str, body: str | None) -> None:
        """Store the owner's grant to a tool, or delete it if `body` is None."""
        await self.database.write(*_grant_statement(self.toolset, name, owner, body), durable=True)

    # Test strengths

    async def strength(self, version: Version) -> tuple[Strength, bool] | None:
        """Return a version's score so far and whether it is unfinished, or None with no tests."""
        rows = await self.database.read(
            f"SELECT body, pending FROM strengths {_NAMED} AND number = ?",
            (self.toolset, version.name, version.number),
        )
        return (_decode_strength(rows[0][0]), bool(rows[0][1])) if rows else None

    async def put_strength(self, version: Version, strength: Strength, *, pending: bool) -> None:
        body = msgspec.json.encode(strength).decode()
        await self.database.write(
            f"UPDATE strengths SET pending = ?, body = ? {_NAMED} AND number = ? AND pending = 1",
            (int(pending), body, self.toolset, version.name, version.number),
        )

    async def unscored(self, *, only_one: bool = False) -> list[tuple[str, int]]:
        """List the name and version of each active tool whose score is unfinished."""
        sql = f"{_UNSCORED} LIMIT 1" if only_one else _UNSCORED
        return await self.database.read(sql, (self.toolset,))

    # What the search index follows

    async def served(self, name: str) -> list[str]:
        """List the requests that a tool has served."""
        sql = f"SELECT request FROM served {_NAMED}"
        return [request for (request,) in await self.database.read(sql, (self.toolset, name))]

    async def add_served(self, name: str, request: str, conversation: str) -> None:
        def insert(transaction: Transaction) -> None:
            transaction.execute(
                "INSERT INTO served VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                (self.toolset, name, request, conversation),
            )
            mark_changed(transaction, self.toolset, name)

        await self.database.transact(insert)

    async def revision(self) -> tuple[int | None, str | None]:
        """Return the latest revision, and an id that tells this toolset from an earlier one."""
        [(latest, first_batch)] = await self.database.read(
            "SELECT max(revision), (SELECT batch FROM changes WHERE toolset = ? AND number = 1) "
            "FROM tools WHERE toolset = ?",
            (self.toolset, self.toolset),
        )
        return latest, first_batch

    async def changed_since(self, revision: int) -> dict[str, tuple[Version | None, list[str]]]:
        """Give each changed tool's version, if it is active and readable, and what it served."""
        changed = "WHERE toolset = ? AND revision > ?"
        scope = (self.toolset, revision)
        served = defaultdict(list)
        for name, request in await self.database.read(
            f"SELECT name, request FROM served JOIN tools USING (toolset, name) {changed}", scope
        ):
            served[name].append(request)
        rows = await self.database.read(
            f"SELECT name, state, body {_CURRENT} AND revision > ?", scope
        )
        return {
            name: (readable_version(body) if state == "active" else None, served[name])
            for name, state, body in rows
        }

    def _scope(self, name: str | None) -> tuple[str, tuple[str, ...]]:
        return (_NAMED, (self.toolset, name)) if name else ("WHERE toolset = ?", (self.toolset,))

    async def _current(self, state: State) -> dict[str, Version | None]:
        sql = f"SELECT name, body {_CURRENT} AND state = ? ORDER BY name"
        rows = await self.database.read(sql, (self.toolset, state))
        return {name: readable_version(body) for name, body in rows}

    async def _summaries(self, condition: str, *values: str) -> list[ToolSummary]:
        rows = await self.database.read(_SUMMARIES.format(condition), (self.toolset, *values))
        return [
            ToolSummary.of(
                name,
                _as_state(*state),
                decode_head(body),
                _decode_strength(strength) if pending == 0 else None,
                bool(has_worked),
            )
            for name, *state, body, pending, strength, has_worked in rows
        ]


class ToolTransaction:
    """Changes one toolset atomically, and logs each change so that `undo` can take it back.

    It is `automatic` if nobody asked for its changes.
    """

    def __init__(self, transaction: Transaction, toolset: str, batch: str, automatic: bool) -> None:
        self._transaction, self._execute = transaction, transaction.execute
        self._toolset, self._batch, self._automatic = toolset, batch, automatic

    def state(self, name: str) -> ToolState | None:
        rows = self._execute(_STATE, (self._toolset, name))
        return _as_state(*rows[0]) if rows else None

    def require(self, name: str) -> ToolState:
        if state := self.state(name):
            return state
        raise no_such_tool(name)

    def check_unchanged(self, name: str, expected: Version | None) -> ToolState | None:
        """Return the state of a name that `expected` still holds, or None if it is still free."""
        state = self.state(name)
        held = state if state and state.state != "removed" else None
        if (held and held.version) != (expected and expected.number):
            raise NotAdmitted(
                Text(
                    "{name} is in use or has changed meanwhile. Look at it again first.", name=name
                )
            )
        return held

    def version(self, name: str, number: int) -> Version:
        if rows := self._execute(_BODY, (self._toolset, name, number)):
            return decode_version(rows[0][0], f"Version {number} of {name}")
        raise _no_such_version(name, number)

    def readable_versions(self, name: str) -> list[Version | None]:
        """List a tool's versions, with None for each that is damaged."""
        rows = self._execute(f"SELECT body FROM versions {_NAMED}", (self._toolset, name))
        return [readable_version(body) for (body,) in rows]

    def callers(self, name: str) -> list[str]:
        return [routine for (routine,) in self._execute(_CALLERS, (self._toolset, name))]

    def insert(self, version: Version) -> Version:
        """Store a version under its name's next number, without making it the current one."""
        key = self._toolset, version.name
        [(last,)] = self._execute(f"SELECT max(number) FROM versions {_NAMED}", key)
        stored = replace(version, number=(last or 0) + 1)
        numbered = (*key, stored.number)
        body = msgspec.json.encode(stored).decode()
        self._execute("INSERT INTO versions VALUES (?, ?, ?, ?)", (*numbered, body))
        for tool in stored.routine.pins if stored.routine else ():
            self._execute("INSERT INTO dependencies VALUES (?, ?, ?, ?)", (*numbered, tool))
        if stored.tests and not stored.routine:
            self._execute("INSERT INTO strengths VALUES (?, ?, ?, 1, '{}')", numbered)
        return stored

    def put(self, name: str, state: ToolState, action: str, *, succeeds: bool = False) -> None:
        """Set a tool's state. Another version gets the present grants only if it `succeeds`."""
        previous = self.state(name) or ToolState(state.version, "removed")
        self._log(name, action, previous, merged_into=state.survivor)
        other = previous.version != state.version
        if state.state == "removed" or (
            other and self._program(name, previous) != self._program(name, state)
        ):
            self._release_merged(name)
        self._write(name, state, drop_grants=other and not succeeds)

    def log_grant(self, name: str, owner: str, before: str | None, action: str) -> None:
        """Let `undo` put back the grant that the tool had `before`, if that has changed."""
        rows = self._execute(f"SELECT body {_GRANTS} AND owner = ?", (self._toolset, name, owner))
        if (rows[0][0] if rows else None) != before:
            self._log(name, action, self.require(name), grant_owner=owner, previous_grant=before)

    def undo(self, owner: str) -> list[tuple[str, str]]:
        """Take back the last batch, and give the name and action of each step, the latest first.

        It passes over automatic changes, and changes to the grants of anyone but `owner`.
        """
        undone: list[tuple[str, str]] = []
        latest = None
        while rows := self._execute(
            "SELECT number, batch, name, action, previous, grant_owner, previous_grant "
            "FROM changes WHERE toolset = ? AND undone = 0 AND automatic = 0 "
            "AND coalesce(grant_owner, ?) = ? ORDER BY number DESC LIMIT 1",
            (self._toolset, owner, owner),
        ):
            [(number, batch, name, action, previous, grant_owner, grant)] = rows
            if batch != (latest := latest or batch):
                break
            before = msgspec.json.decode(previous, type=ToolState)
            now = self.require(name)
            if grant_owner is None:
                self._write(name, before, drop_grants=now.version != before.version)
            else:
                self._execute(*_grant_statement(self._toolset, name, owner, grant))
                if now.version != before.version:  # Someone else has undone past this change.
                    self._drop_grants(name, now)
            sql = "UPDATE changes SET undone = 1 WHERE toolset = ? AND number = ?"
            self._execute(sql, (self._toolset, number))
            undone.append((name, action))
        return undone

    # What archiving goes by

    def due_for_review(self, limit: int) -> list[str]:
        return [name for (name,) in self._execute(_DUE, (self._toolset, time.time(), limit))]

    def set_review(self, name: str, at: float) -> None:
        self._execute(f"UPDATE tools SET review_at = ? {_NAMED}", (at, self._toolset, name))

    def last_activity(self, name: str) -> tuple[float, float]:
        """Return when a tool was last changed, and when it was last called, or 0 if never."""
        key = self._toolset, name
        [(changed,)] = self._execute(f"SELECT max(at) FROM changes {_NAMED}", key)
        [(used,)] = self._execute(f"SELECT max(at) FROM uses {_NAMED}", key)
        return changed, used or 0

    def last_calls(self, name: str, number: int, limit: int) -> list[tuple[bool, float]]:
        """List whether each of a version's latest calls succeeded, and when, less excused ones."""
        return self._execute(
            f"SELECT succeeded, at FROM uses {_NAMED} AND version = ? AND outage = 0 "
            "ORDER BY at DESC LIMIT ?",
            (self._toolset, name, number, limit),
        )

    def successes(self, name: str) -> Successes:
        [(conversations, first, last)] = self._execute(
            f"SELECT count(DISTINCT conversation), min(at), max(at) FROM uses {_NAMED} "
            "AND succeeded = 1",
            (self._toolset, name),
        )
        return Successes(conversations, first or 0, last or 0)

    def _release_merged(self, survivor: str) -> None:
        """Offer again the tools that were merged into one that is gone or has other code now."""
        for (name,) in self._execute(
            "SELECT name FROM tools WHERE toolset = ? AND state = 'merged' AND survivor = ?",
            (self._toolset, survivor),
        ):
            active = replace(self.require(name), state="active", survivor="")
            self.put(name, active, f"parted from {survivor}")

    def _program(self, name: str, state: ToolState) -> Program | None:
        with suppress(DamagedVersion):
            return self.version(name, state.version).program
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
        sql = "SELECT max(number) FROM changes WHERE toolset = ?"
        [(last,)] = self._execute(sql, (self._toolset,))
        row = {
            "toolset": self._toolset,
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
        self._execute(f"INSERT INTO changes ({', '.join(row)}) VALUES ({marks})", [*row.values()])

    def _write(self, name: str, state: ToolState, *, drop_grants: bool) -> None:
        values = state.version, state.state, int(state.pinned), state.survivor
        self._execute(
            "INSERT INTO tools (toolset, name, version, state, pinned, survivor, review_at, "
            "revision) VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (toolset, name) DO UPDATE SET "
            "version = excluded.version, state = excluded.state, pinned = excluded.pinned, "
            "survivor = excluded.survivor, review_at = excluded.review_at",
            (self._toolset, name, *values, time.time() + IDLE_DAYS * DAY),
        )
        mark_changed(self._transaction, self._toolset, name)
        if drop_grants:
            self._drop_grants(name, state)

    def _drop_grants(self, name: str, state: ToolState) -> None:
        """Delete the grants that were given to other code.

        Hosts and packages are granted to a name, so other code must not find them there.
        """
        program = self._program(name, state)
        for owner, body in self._execute(f"SELECT owner, body {_GRANTS}", (self._toolset, name)):
            if program is None or msgspec.json.decode(body, type=Grant).source != program.source:
                self._execute(*_grant_statement(self._toolset, name, owner, None))


def _current_batch() -> str:
    return _batch.get() or os.urandom(8).hex()


def _as_state(version: int, state: State, pinned: int, survivor: str) -> ToolState:
    return ToolState(version, state, bool(pinned), survivor)


def _no_such_version(name: str, number: int) -> UsageError:
    return UsageError(Text("{name} has no version {number}.", name=name, number=number))


def _grant_statement(
    toolset: str, name: str, owner: str, body: str | None
) -> tuple[str, tuple[str, ...]]:
    if body is None:
        return f"DELETE {_GRANTS} AND owner = ?", (toolset, name, owner)
    return _PUT_GRANT, (toolset, name, owner, body)
