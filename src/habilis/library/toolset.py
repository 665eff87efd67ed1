"""The stored tools, as a source that an agent searches and calls."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from habilis.errors import NotAdmitted, UsageError
from habilis.gate import SearchHit, Tool
from habilis.library import archiving
from habilis.library.grants import Grants
from habilis.library.mutation import Scorer
from habilis.library.runner import Runner
from habilis.library.search import ToolSearch
from habilis.library.secrets import Secrets
from habilis.library.store import (
    STANDING,
    DamagedVersion,
    State,
    ToolRecord,
    ToolState,
    ToolTransaction,
    current_batch,
    decode_version,
    no_such_tool,
    readable_version,
)
from habilis.library.stored_tool import StoredTool
from habilis.library.version import Version
from habilis.sandbox import Limits, Sandbox
from habilis.settings import Settings
from habilis.store import Database, Journal

T = TypeVar("T")
_CURRENT = "FROM tools JOIN versions USING (toolset, name) WHERE toolset = ? AND number = version"


class Toolset:
    """One toolset. `as_routine` turns a kept plan into a tool, which only `plans` can do."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        as_routine: Callable[["Toolset", Version], Tool],
    ) -> None:
        self.database, self.name, self._as_routine = database, settings.toolset, as_routine
        self.home = Path(settings.home)
        self.limits = Limits(
            settings.tool_seconds,
            settings.tool_memory_mb,
            settings.tool_disk_mb,
            settings.tool_result_mb,
        )
        self.grants = Grants(database, "", self.name)
        self.secrets = Secrets(self.home)
        self.sandbox = Sandbox(self.home / "cache")
        self.runner = Runner(self.sandbox, self.home, self.limits)
        self.scorer = Scorer(database, self.name, self.sandbox, self.limits)
        self._finder = ToolSearch(database, self.name, self.home / "index")

    async def standing(self, name: str) -> ToolState | None:
        """How the name stands, which can be read even if its version is damaged."""
        rows = await self.database.read(
            f"SELECT {STANDING} FROM tools WHERE toolset = ? AND name = ?", (self.name, name)
        )
        return ToolState.of_row(*rows[0]) if rows else None

    async def holder(self, name: str) -> ToolRecord | None:
        """What keeps the name in use. Only removal frees one. Raises DamagedVersion."""
        rows = await self.database.read(
            f"SELECT body, {STANDING} {_CURRENT} AND name = ? AND state <> 'removed'",
            (self.name, name),
        )
        if not rows:
            return None
        return ToolRecord(decode_version(rows[0][0], name), ToolState.of_row(*rows[0][1:]))

    async def find(self, name: str) -> Version | None:
        """The version that runs under this name, if there is one and it can be read."""
        try:
            entry = await self.holder(name)
        except DamagedVersion:
            return None
        return entry.version if entry else None

    async def require(self, name: str) -> Version:
        if entry := await self.holder(name):
            return entry.version
        if await self.standing(name):
            raise UsageError(f"{name} was removed. See `habilis tools restore`.")
        raise no_such_tool(name)

    async def version(self, name: str, number: int) -> Version:
        """Any version that was ever stored, active or not."""
        rows = await self.database.read(
            "SELECT body FROM versions WHERE toolset = ? AND name = ? AND number = ?",
            (self.name, name, number),
        )
        if not rows:
            raise UsageError(f"{name} has no version {number}.")
        return decode_version(rows[0][0], f"Version {number} of {name}")

    async def versions(self, name: str) -> list[Version]:
        rows = await self.database.read(
            "SELECT number, body FROM versions WHERE toolset = ? AND name = ? ORDER BY number",
            (self.name, name),
        )
        return [decode_version(body, f"Version {number} of {name}") for number, body in rows]

    async def all(self, state: State = "active") -> list[Version]:
        """The current version of each tool in that state, but for those that are `damaged`."""
        return [version for version in (await self._current(state)).values() if version]

    async def damaged(self, state: State = "active") -> list[str]:
        """The tools in that state whose current version cannot be read."""
        return [name for name, version in (await self._current(state)).items() if not version]

    async def _current(self, state: State) -> dict[str, Version | None]:
        rows = await self.database.read(
            f"SELECT name, body {_CURRENT} AND state = ? ORDER BY name", (self.name, state)
        )
        return {name: readable_version(body) for name, body in rows}

    async def change(self, work: Callable[[ToolTransaction], T], *, automatic: bool = False) -> T:
        """Do all of `work` or none of it. Unless it is `automatic`, `undo` can take it back."""
        batch = current_batch()
        return await self.database.transact(
            lambda transaction: work(ToolTransaction(transaction, self.name, batch, automatic))
        )

    async def store(
        self, version: Version, replaces: Version | None = None, *, succeeds: bool = True
    ) -> Version:
        """Make `version` the active one, unless the name is held by anything but `replaces`.

        One that `succeeds` the replaced version does the same job, and takes over its grants.
        """

        def insert(edit: ToolTransaction) -> Version:
            held = claim(edit, version.name, replaces)
            stored = edit.insert(version)
            standing = ToolState(stored.number, pinned=bool(held and held.pinned))
            action = f"stored version {stored.number}"
            edit.put(stored.name, standing, action, succeeds=succeeds and held is not None)
            return stored

        stored = await self.change(insert)
        await self.scorer.when_idle()
        return stored

    async def record_use(
        self,
        version: Version,
        journal: Journal,
        seconds: float,
        succeeded: bool,
        *,
        outage: bool = False,
    ) -> None:
        key = self.name, version.name, version.number
        await self.database.write(
            "INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*key, journal.conversation, time.time(), seconds, int(succeeded), int(outage)),
        )
        if succeeded:
            await self._finder.note_served(version.name, journal)
        await archiving.after_use(self, version.name, succeeded)
        await self.scorer.when_idle()

    async def is_provisional(self, version: Version) -> bool:
        """A networked tool is tested against a sample, so only a live call proves it."""
        return bool(version.needs.hosts) and not await self.database.read(
            "SELECT 1 FROM uses "
            "WHERE toolset = ? AND name = ? AND version = ? AND succeeded = 1 LIMIT 1",
            (self.name, version.name, version.number),
        )

    async def close(self) -> None:
        """End the background scoring and the sandbox's processes. Later use starts them again."""
        await self.scorer.stop()
        self.sandbox.close()

    async def as_tool(self, version: Version) -> Tool:
        if version.routine:
            return self._as_routine(self, version)
        return StoredTool(self, version, await self.grants.get(version.name))

    async def get(self, name: str) -> Tool | None:
        await self.scorer.when_idle()
        entry = await self.holder(name)
        return await self.as_tool(entry.version) if entry else None

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        await self.scorer.when_idle()
        return await self._finder.search(query, limit, journal)


def claim(edit: ToolTransaction, name: str, expected: Version | None) -> ToolState | None:
    """How the name stands, if it is still held by the version that the caller read, or by none."""
    standing = edit.standing(name)
    held = standing if standing and standing.state != "removed" else None
    if (held and held.version) != (expected and expected.number):
        raise NotAdmitted(f"{name} is in use or has changed meanwhile. Look at it again first.")
    return held
