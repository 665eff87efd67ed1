"""The stored tools, as a source that an agent searches and calls."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from habilis.errors import NotAdmitted, UsageError
from habilis.gate import Offer, Tool
from habilis.library.finder import Finder
from habilis.library.grants import Grants
from habilis.library.runner import Runner
from habilis.library.secrets import Secrets
from habilis.library.stored_tool import StoredTool
from habilis.library.version import Version
from habilis.sandbox import Limits, Sandbox
from habilis.settings import Settings
from habilis.store import Database, Journal, Transaction
from habilis.store.revisions import mark_changed

_decode = msgspec.json.Decoder(Version).decode
_CURRENT = """FROM tools JOIN versions USING (toolset, name)
    WHERE toolset = ? AND number = version AND state = 'active'"""


class Library:
    """One toolset. `as_routine` turns a kept plan into a tool, which only `plans` can do."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        as_routine: Callable[["Library", Version], Tool],
    ) -> None:
        self.database, self.toolset, self._as_routine = database, settings.toolset, as_routine
        self.home = Path(settings.home)
        self.limits = Limits(
            settings.tool_seconds,
            settings.tool_memory_mb,
            settings.tool_disk_mb,
            settings.tool_result_mb,
        )
        self.grants = Grants(database, "", self.toolset)
        self.secrets = Secrets(self.home)
        self.sandbox = Sandbox(self.home / "cache")
        self.runner = Runner(self.sandbox, self.home, self.limits)
        self._finder = Finder(database, self.toolset, self.home / "index")

    async def find(self, name: str) -> Version | None:
        rows = await self.database.read(
            f"SELECT body {_CURRENT} AND name = ?", (self.toolset, name)
        )
        return _decode(rows[0][0]) if rows else None

    async def require(self, name: str) -> Version:
        if version := await self.find(name):
            return version
        raise UsageError(f"There is no tool named {name!r}. See `habilis tools list`.")

    async def version(self, name: str, number: int) -> Version:
        """Any version that was ever stored, active or not."""
        rows = await self.database.read(
            "SELECT body FROM versions WHERE toolset = ? AND name = ? AND number = ?",
            (self.toolset, name, number),
        )
        if not rows:
            raise UsageError(f"{name} has no version {number}.")
        return _decode(rows[0][0])

    async def all(self) -> list[Version]:
        rows = await self.database.read(f"SELECT body {_CURRENT} ORDER BY name", (self.toolset,))
        return [_decode(body) for (body,) in rows]

    async def store(self, version: Version, replaces: Version | None = None) -> Version:
        """Make `version` the active one, unless another has arrived since `replaces` was read."""
        key, where = (self.toolset, version.name), "WHERE toolset = ? AND name = ?"

        def insert(transaction: Transaction) -> Version:
            active = transaction.execute(f"SELECT version FROM tools {where}", key)
            if active != ([(replaces.number,)] if replaces else []):
                raise NotAdmitted(f"Another {version.name} was stored meanwhile. Look at that one.")
            [(last,)] = transaction.execute(f"SELECT max(number) FROM versions {where}", key)
            stored = msgspec.structs.replace(version, number=(last or 0) + 1)
            transaction.execute(
                "INSERT INTO versions VALUES (?, ?, ?, ?)",
                (*key, stored.number, msgspec.json.encode(stored).decode()),
            )
            transaction.execute(
                "INSERT INTO tools (toolset, name, version, revision) VALUES (?, ?, ?, 0) "
                "ON CONFLICT (toolset, name) DO UPDATE SET version = excluded.version",
                (*key, stored.number),
            )
            mark_changed(transaction, *key)
            return stored

        return await self.database.transact(insert)

    async def record_use(
        self, version: Version, journal: Journal, seconds: float, succeeded: bool
    ) -> None:
        key = self.toolset, version.name, version.number
        await self.database.write(
            "INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*key, journal.conversation, time.time(), seconds, int(succeeded)),
        )
        if succeeded:
            await self._finder.note_served(version.name, journal)

    async def is_provisional(self, version: Version) -> bool:
        """A networked tool is tested against a sample, so only a live call proves it."""
        return bool(version.needs.hosts) and not await self.database.read(
            "SELECT 1 FROM uses "
            "WHERE toolset = ? AND name = ? AND version = ? AND succeeded = 1 LIMIT 1",
            (self.toolset, version.name, version.number),
        )

    async def as_tool(self, version: Version) -> Tool:
        if version.routine:
            return self._as_routine(self, version)
        return StoredTool(self, version, await self.grants.get(version.name))

    async def get(self, name: str) -> Tool | None:
        version = await self.find(name)
        return await self.as_tool(version) if version else None

    async def search(self, query: str, limit: int, journal: Journal | None = None) -> list[Offer]:
        return await self._finder.search(query, limit, journal)
