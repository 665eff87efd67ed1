"""Which tools a request is offered, from a local index that catches up before each search."""

import hashlib
import sqlite3
import threading
import weakref
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import msgspec

from habilis.entries import RunRequested
from habilis.errors import StoreError
from habilis.gate import SearchHit
from habilis.library.store import readable_version
from habilis.library.version import Version
from habilis.store import Database, Journal, Transaction
from habilis.store.database import mark_changed
from habilis.store.sqlite import check_length, connect, enter_wal, is_busy, when_free
from habilis.tools.index import FORMAT, Document, SearchIndex
from habilis.tools.words import terms

EARLIER_TURNS = 3
EARLIER_WEIGHT = 0.4
# A request of so few words, such as 「トヨタは？」, leans on what the person did last.
ELLIPTICAL_TERMS = 4
RECENT_TOOLS = 3
MAX_SERVED, MAX_SERVED_LENGTH = 12, 200


class ToolSearch:
    def __init__(self, database: Database, toolset: str, folder: Path) -> None:
        self._database, self._toolset, self._folder = database, toolset, folder
        self._lock = threading.Lock()
        self._first_batch = None  # Tells a new database from one that stood in its place.

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        """With a journal, `query` is the person's request, and is read in its context."""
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
                f"Cannot use {self._folder}, which is safe to delete: {error}"
            ) from error

    async def _search(self, query: str, limit: int, journal: Journal | None) -> list[SearchHit]:
        if not await self.catch_up():
            return []
        with self._lock:
            offers = self._index.search(query, limit)
            if journal is None:
                return offers
            if earlier := _earlier_requests(journal):
                related = self._index.search(earlier, limit)
                offers = _merged(offers, related, limit)
        if not offers or len(terms(query)) <= ELLIPTICAL_TERMS:
            offers = _merged(offers, await self._recent(), limit)
        return offers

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
        request, key = journal.asked.text[:MAX_SERVED_LENGTH], (self._toolset, name)
        # A conversation that is kept only in memory leaves no words here either.
        if not request.strip() or journal.database is not self._database:
            return
        known = await self._database.read(
            "SELECT request FROM served WHERE toolset = ? AND name = ?", key
        )
        if len(known) >= MAX_SERVED or (request,) in known:
            return

        def insert(transaction: Transaction) -> None:
            transaction.execute(
                "INSERT INTO served VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                (*key, request, journal.conversation),
            )
            mark_changed(transaction, *key)

        await self._database.transact(insert)

    async def catch_up(self) -> bool:
        """Returns False for an empty toolset, which needs no index."""
        [(latest, self._first_batch)] = await self._database.read(
            "SELECT max(revision), (SELECT batch FROM changes WHERE toolset = ? AND number = 1) "
            "FROM tools WHERE toolset = ?",
            (self._toolset, self._toolset),
        )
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
        changed, scope = "WHERE toolset = ? AND revision > ?", (self._toolset, since)
        served = defaultdict(list)
        for name, request in await self._database.read(
            f"SELECT name, request FROM served JOIN tools USING (toolset, name) {changed}", scope
        ):
            served[name].append(request)
        rows = await self._database.read(
            "SELECT name, state, body FROM tools JOIN versions USING (toolset, name) "
            f"{changed} AND number = version",
            scope,
        )
        active = {name: readable_version(body) for name, state, body in rows if state == "active"}
        documents = [document(version, served[name]) for name, version in active.items() if version]
        return documents, [name for name, _, _ in rows if not active.get(name)]

    async def _recent(self) -> list[SearchHit]:
        rows = await self._database.read(
            "SELECT name FROM uses WHERE toolset = ? ORDER BY at DESC LIMIT 200", (self._toolset,)
        )
        with self._lock:
            return self._index.named(dict.fromkeys(name for (name,) in rows))[:RECENT_TOOLS]

    @property
    def _file(self) -> Path:
        scope = f"{self._database.location} {self._toolset} {self._first_batch} {FORMAT}"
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
    summary, _, details = version.spec.description.partition("\n")
    requirement = version.contract.requirement if version.contract else ""
    spec = msgspec.structs.replace(version.spec, description=summary)
    return Document(spec, version.line, (*version.requests, *served), f"{details} {requirement}")


def _earlier_requests(journal: Journal) -> str:
    requests = [entry.text for entry in journal.entries if isinstance(entry, RunRequested)]
    return " ".join(reversed(requests[-1 - EARLIER_TURNS : -1]))


def _merged(offers: list[SearchHit], lesser: list[SearchHit], limit: int) -> list[SearchHit]:
    merged = {each.name: each._replace(score=each.score * EARLIER_WEIGHT) for each in lesser}
    for offer in offers:
        support = merged[offer.name].score if offer.name in merged else 0
        merged[offer.name] = offer._replace(score=offer.score + support)
    return sorted(merged.values(), key=lambda offer: -offer.score)[:limit]
