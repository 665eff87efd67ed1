"""The public `Library`: everything that can be done with the stored tools."""

import builtins
import os
from typing import Self

from habilis.api.runtime import Runtime
from habilis.gate import SearchHit
from habilis.gate.tool import MAX_OFFERS
from habilis.library import Version, records
from habilis.library.records import ToolSummary
from habilis.settings import load_settings

__all__ = ["Library", "SearchHit", "ToolSummary", "Version"]


class Library:
    """The stored tools of one toolset. Keywords are settings, such as `home` and `toolset`."""

    def __init__(self, **settings: str | float | os.PathLike[str] | None) -> None:
        self.runtime = Runtime.of(load_settings(**settings))

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """Return the library of a runtime that is already open."""
        library = cls.__new__(cls)
        library.runtime = runtime
        return library

    async def list(self, *, every_state: bool = False) -> builtins.list[ToolSummary]:
        """List the active tools by name. `every_state` adds the archived, merged and removed."""
        return await records.summaries(self.runtime.toolset, every_state=every_state)

    async def search(self, query: str, limit: int = MAX_OFFERS) -> builtins.list[SearchHit]:
        """Return the tools that a request in those words would be offered, best first."""
        return await self.runtime.toolset.search(query, limit)

    async def get(self, name: str, version: int | None = None) -> Version:
        """Return a tool's current version, or the numbered one. Raises UsageError if none."""
        return await records.chosen(self.runtime.toolset, name, version)

    async def find(self, name: str) -> Version | None:
        """Return the version that a call of that name would run, or None if there is none."""
        holder = await self.runtime.toolset.holder(name)
        return holder.version if holder else None
