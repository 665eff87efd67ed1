"""Tools held in memory and found by search."""

import sqlite3
import weakref
from collections.abc import Iterable
from functools import cached_property

from habilis.gate import SearchHit, Tool
from habilis.store import Journal
from habilis.tools.discovery import one_line
from habilis.tools.index import Document, SearchIndex


class MemorySource:
    """A source for the tools that do not fit in the tools array."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.spec.name: tool for tool in tools}

    async def get(self, name: str) -> Tool | None:
        return self._tools.get(name)

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        return self._index.search(query, limit)

    @cached_property
    def _index(self) -> SearchIndex:
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, connection.close)
        index = SearchIndex(connection)
        index.put([Document(tool.spec, one_line(tool.spec)) for tool in self._tools.values()])
        return index
