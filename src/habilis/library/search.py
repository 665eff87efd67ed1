"""Searching for the tools to offer a request, in a local index that catches up first."""

import hashlib
import sqlite3
import threading
import weakref
from functools import cached_property
from pathlib import Path

import msgspec

from habilis.entries import RunRequested
from habilis.errors import StoreError
from habilis.gate import SearchHit
from habilis.library.store import ToolStore
from habilis.library.version import Version
from habilis.store import Journal
from habilis.store.sqlite import check_length, connect, enter_wal, is_busy, when_free
from habilis.text import Text
from habilis.tools.index import FORMAT, Document, SearchIndex
from habilis.tools.words import terms

EARLIER_TURNS = 3
EARLIER_WEIGHT = 0.4
# A request of so few words, such as 「トヨタは？」, leans on what the user did last.
ELLIPTICAL_TERMS = 4
RECENT_TOOLS = 3
RECENT_CALLS = 200
MAX_SERVED, MAX_SERVED_LENGTH = 12, 200


class ToolSearch:
    """Searches one toolset, with an index in `folder` that is only a cache."""

    def __init__(self, store: ToolStore, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._lock = threading.Lock()
        self._first_batch: str | None = (
            None  # Tells a new database from one that stood in its place.
        )

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        """Return the best matches, and rebuild the index if it is damaged.

        With a journal, `query` is the user's request, and is read in its context.
        """
        try:
            try:
                return await when_free(lambda: self._search(query, limit, journal))
            except sqlite3.Error as error:
                if is_busy(error):
                    raise
            except (ValueError, IndexError, TypeError):
                pass  # SQLite has no checksums, so damage can also come back as wrong data.
            self._discard()
            return await when_free(lambda: self._search(query, limit, journal))
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                Text(
                    "Cannot use {folder}, which is safe to delete: {error}",
                    folder=self._folder,
                    error=error,
                )
            ) from error

    async def _search(self, query: str, limit: int, journal: Journal | None) -> list[SearchHit]:
        if not await self.catch_up():
            return []
        with self._lock:
            hits = self._index.search(query, limit)
            if journal is None:
                return hits
            if earlier := _earlier_requests(journal):
                related = self._index.search(earlier, limit)
                hits = _merged(hits, related, limit)
        if not hits or len(terms(query)) <= ELLIPTICAL_TERMS:
            hits = _merged(hits, await self._recent(), limit)
        return hits

    def _discard(self) -> None:
        """Delete a damaged index. It is only a cache, which the next search builds again."""
        with self._lock:
            vars(self).pop("_index", None)
            if connection := vars(self).pop("_connection", None):
                connection.close()
            for suffix in ("-wal", "-shm", ""):
                Path(f"{self._file}{suffix}").unlink(missing_ok=True)

    async def note_served(self, name: str, journal: Journal) -> None:
        """Index the request that a tool has served, until it has enough of them."""
        request = journal.asked.text[:MAX_SERVED_LENGTH]
        # A conversation that is kept only in memory leaves no words here either.
        if not request.strip() or journal.database is not self._store.database:
            return
        known = await self._store.served(name)
        if len(known) < MAX_SERVED and request not in known:
            await self._store.add_served(name, request, journal.conversation)

    async def catch_up(self) -> bool:
        """Bring the index up to date. Return False for an empty toolset, which needs none."""
        latest, self._first_batch = await self._store.revision()
        if latest is None:
            return False
        with self._lock:
            [(indexed,)] = self._connection.execute("PRAGMA user_version")
        if indexed != latest:
            since = indexed if indexed < latest else 0  # A backup has been restored.
            documents, gone = await self._changes(since)

            async def update() -> None:
                with self._lock, self._connection as connection:
                    index = self._index
                    connection.execute("BEGIN IMMEDIATE")
                    if connection.execute("PRAGMA user_version").fetchone() == (indexed,):
                        if not since:
                            index.clear()
                        index.remove(gone)
                        index.put(documents)
                        connection.execute(f"PRAGMA user_version = {latest}")

            await when_free(update)
        return True

    async def _changes(self, since: int) -> tuple[list[Document], list[str]]:
        """Return the documents to index again, and the names to take out of the index."""
        changed = await self._store.changed_since(since)
        documents = [document(version, served) for version, served in changed.values() if version]
        return documents, [name for name, (version, _) in changed.items() if not version]

    async def _recent(self) -> list[SearchHit]:
        names = await self._store.recently_used(RECENT_CALLS)
        with self._lock:
            return self._index.named(names)[:RECENT_TOOLS]

    @property
    def _file(self) -> Path:
        store = self._store
        scope = f"{store.database.location} {store.toolset} {self._first_batch} {FORMAT}"
        return self._folder / f"{hashlib.sha256(scope.encode()).hexdigest()[:16]}.db"

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        connection = connect(self._file)
        weakref.finalize(self, connection.close)
        try:
            check_length(connection, self._file)
            enter_wal(connection)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self._connection)


def document(version: Version, served: list[str]) -> Document:
    """Return what the index holds for a version."""
    summary, _, details = version.spec.description.partition("\n")
    requirement = version.contract.requirement if version.contract else ""
    spec = msgspec.structs.replace(version.spec, description=summary)
    return Document(spec, version.line, (*version.requests, *served), f"{details} {requirement}")


def _earlier_requests(journal: Journal) -> str:
    requests = [entry.text for entry in journal.entries if isinstance(entry, RunRequested)]
    return " ".join(reversed(requests[-1 - EARLIER_TURNS : -1]))


def _merged(hits: list[SearchHit], lesser: list[SearchHit], limit: int) -> list[SearchHit]:
    merged = {hit.name: hit._replace(score=hit.score * EARLIER_WEIGHT) for hit in lesser}
    for hit in hits:
        support = merged[hit.name].score if hit.name in merged else 0
        merged[hit.name] = hit._replace(score=hit.score + support)
    return sorted(merged.values(), key=lambda hit: -hit.score)[:limit]
