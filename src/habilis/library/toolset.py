"""One set of stored tools, as a source that an agent searches and calls."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from habilis.gate import SearchHit, Tool
from habilis.library.grants import Grants
from habilis.library.mutation import Scorer
from habilis.library.records import Rechecks
from habilis.library.runner import Runner
from habilis.library.search import ToolSearch
from habilis.library.secrets import Secrets
from habilis.library.store import ToolStore, ToolTransaction, undo_group
from habilis.library.stored_tool import StoredTool
from habilis.library.usage import UseLog
from habilis.library.version import ToolState, Version
from habilis.sandbox import Limits, Sandbox
from habilis.settings import Settings
from habilis.store import Database, Journal


class ReplayableTool(Tool):
    """What the library needs of a routine. `plans` implements it, since only it can run a plan."""

    @abstractmethod
    async def test(self) -> list[str]:
        """Run the code against its recording, calling no tool, and return what goes wrong."""

    @abstractmethod
    async def recheck(self) -> list[str]:
        """Move the pins to the current versions, or return why not. This has no side effects."""


class Toolset:
    """Holds the parts that one toolset's tools need: their store, sandbox, grants and search."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        as_routine: Callable[["Toolset", Version], ReplayableTool],
    ) -> None:
        self.name = settings.toolset
        self.database = database
        self.home = Path(settings.home)
        limits = Limits(
            settings.tool_seconds,
            settings.tool_memory_mb,
            settings.tool_disk_mb,
            settings.tool_result_mb,
        )
        self.sandbox = Sandbox(self.home / "cache", limits)
        self.store = ToolStore(database, self.name)
        self.grants = Grants(self.store)
        self.secrets = Secrets(self.home)
        self.runner = Runner(self.sandbox, self.home, self.secrets)
        self.scorer = Scorer(self.store, self.sandbox)
        self._search = ToolSearch(self.store, self.home / "index")
        self.uses = UseLog(self.store, self._search, self.scorer)
        self._as_routine = as_routine

    async def get(self, name: str) -> Tool | None:
        await self.scorer.when_idle()
        version = await self.store.find(name)
        return await self.as_tool(version) if version else None

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        await self.scorer.when_idle()
        return await self._search.search(query, limit, journal)

    async def as_tool(self, version: Version) -> Tool:
        if version.routine:
            return self.as_routine(version)
        grant = await self.grants.get(version.name)
        return StoredTool(version, grant, self.runner, self.grants, self.uses)

    def as_routine(self, version: Version) -> ReplayableTool:
        return self._as_routine(self, version)

    async def close(self) -> None:
        """End the background scoring and the sandbox's processes. Later use starts them again."""
        await self.scorer.stop()
        self.sandbox.close()

    async def save(
        self, version: Version, replaces: Version | None = None, *, succeeds: bool = True
    ) -> Version:
        """Make `version` the active one, unless the name is held by anything but `replaces`.

        One that `succeeds` the replaced version does the same job, and takes over its grants.
        """

        def insert(transaction: ToolTransaction) -> Version:
            held = transaction.check_unchanged(version.name, replaces)
            stored = transaction.insert(version)
            state = ToolState(stored.number, pinned=bool(held and held.pinned))
            action = f"stored version {stored.number}"
            transaction.put(stored.name, state, action, succeeds=succeeds and held is not None)
            return stored

        stored = await self.store.change(insert)
        await self.scorer.when_idle()
        return stored

    @asynccontextmanager
    async def changing(self, *names: str) -> AsyncIterator[Rechecks]:
        """Wrap a change to those tools, and then recheck the routines that call them.

        The whole is one change for `undo`. The yielded dict is filled in at the end.
        """
        routines: Rechecks = {}
        with undo_group():
            yield routines
            for name in names:
                routines |= await self._recheck_callers(name, ())

    async def _recheck_callers(self, name: str, through: tuple[str, ...]) -> Rechecks:
        routines = {}
        for caller in await self.store.callers(name):
            routine = await self.store.find(caller, skip_damaged=True)
            if routine and caller not in through:
                routines[caller] = await self.as_routine(routine).recheck()
                if await self.store.find(caller, skip_damaged=True) != routine:
                    routines |= await self._recheck_callers(caller, (*through, name))
        return routines
