"""The default database: one SQLite file in WAL mode.

Statements run inline, which is several times faster than a hop to a thread. SQLite itself never
waits for a lock: `when_free` does, and the event loop runs meanwhile.
"""

import asyncio
import itertools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from habilis.errors import StoreError
from habilis.store.database import Row, Transaction
from habilis.store.migrations import MIGRATIONS, check_not_newer, migrate
from habilis.store.steps import Steps
from habilis.text import Text

T = TypeVar("T")
BUSY_SECONDS = 30
IN_MEMORY = ":memory:"
_LONGEST_PAUSE = 0.02
_SMALLEST_PAGE = 512
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_sync_file = getattr(os, "fdatasync", os.fsync)


def connect(path: Path) -> sqlite3.Connection:
    """Open an autocommit connection to a file that only its owner can read.

    It fails at once on another program's lock, so use it through `when_free`.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


def enter_wal(connection: sqlite3.Connection) -> None:
    """Put a database in WAL mode, in which readers and the one writer do not block each other."""
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")


def is_busy(error: Exception) -> bool:
    """Tell whether an error says only that someone else holds a lock."""
    return _primary_code(error) == sqlite3.SQLITE_BUSY


async def when_free(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` while it finds a database locked, for up to `BUSY_SECONDS`."""
    deadline = time.monotonic() + BUSY_SECONDS
    pause = 0.001
    while True:
        try:
            return await attempt()
        except sqlite3.Error as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


def check_length(connection: sqlite3.Connection, path: Path) -> None:
    """Raise if the file ends inside a page, where SQLite would read zeros silently."""
    size, log = path.stat().st_size, Path(f"{path}-wal")
    [(page_size,)] = connection.execute("PRAGMA page_size")
    # After a checkpoint that filled the disk, the rest of the page is still in the log.
    if size % page_size and not (log.exists() and log.stat().st_size):
        raise _error(sqlite3.SQLITE_CORRUPT, "its end has been cut off")


class SqliteDatabase:
    """The database in the file at `path`. With no path it is in memory, and leaves no trace."""

    seal = None

    def __init__(self, path: Path | None = None) -> None:
        self.location = IN_MEMORY if path is None else str(path)
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._log: int | None = None  # The descriptor of the write-ahead log.
        self._finalizers: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._ticks = itertools.count(1)
        self._synced = 0

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return await self._use(lambda connection: connection.execute(sql, parameters).fetchall())

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        changed = await self._use(lambda connection: connection.execute(sql, parameters).rowcount)
        if durable:
            await self.sync()
        return changed

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        return await self._use(lambda connection: _durably(connection, work))

    async def sync(self) -> None:
        """Make earlier commits survive a power cut, with one flush for all runs that are ready."""
        commit = next(self._ticks)
        await asyncio.sleep(0)
        if self._log is not None and self._synced < commit:
            began = next(self._ticks)
            try:
                _sync_file(self._log)
            except OSError as error:
                raise self._store_error(error) from error
            self._synced = began

    async def scrub(self) -> None:
        # Wiping rows is not enough: moving them between pages has left copies in unused space.
        await self._use_in_thread(lambda connection: connection.execute("VACUUM").fetchall())
        try:
            await self._use_in_thread(_empty_log)
        except StoreError as error:
            if not (isinstance(error.__cause__, sqlite3.Error) and is_busy(error.__cause__)):
                raise
            raise StoreError(
                Text(
                    "It is deleted, but a copy stays in {location}-wal until the other program "
                    "that is reading the database closes it.",
                    location=self.location,
                )
            ) from error

    async def role(self) -> str:
        return ""

    def steps(self, conversation: str, *, is_row: bool = False) -> Steps:
        return Steps(self, conversation, is_row)

    async def close(self) -> None:
        with self._lock:
            self._connection = self._log = None
            while self._finalizers:
                self._finalizers.pop()()

    async def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do `work` now, or else once the database is free. If cancelled, it has not been done."""
        try:
            return self._attempt(work)
        except (sqlite3.Error, OSError) as error:
            if not is_busy(error):
                raise self._store_error(error) from error

        async def attempt() -> T:
            return self._attempt(work)

        return await self._when_free(attempt)

    async def _use_in_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do work that takes as long as the file is large."""
        return await self._when_free(lambda: asyncio.to_thread(self._attempt, work))

    async def _when_free(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await when_free(attempt)
        except (sqlite3.Error, OSError) as error:
            raise self._store_error(error) from error

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if not self._lock.acquire(False):
            raise _error(sqlite3.SQLITE_BUSY, "another thread is using the database")
        try:
            return work(self._connection or self._open())
        finally:
            self._lock.release()

    def _store_error(self, error: Exception) -> StoreError:
        if _primary_code(error) in _DAMAGE:
            return self._damaged(str(error))
        return StoreError(
            Text("Cannot use the database {location}: {error}", location=self.location, error=error)
        )

    def _damaged(self, reason: Text | str) -> StoreError:
        return StoreError(
            Text(
                "The database {location} is damaged: {reason}. Restore it from a backup, or move "
                "it away to start afresh.",
                location=self.location,
                reason=reason,
            )
        )

    def _open(self) -> sqlite3.Connection:
        if self._path is None:
            connection = sqlite3.connect(IN_MEMORY, isolation_level=None, check_same_thread=False)
            connection.execute("PRAGMA temp_store=MEMORY")
            _atomically(connection, migrate)
        else:
            connection = self._open_file(Path(os.path.realpath(self._path)))
        self._finalizers.append(weakref.finalize(self, connection.close))
        self._connection = connection
        return connection

    def _open_file(self, path: Path) -> sqlite3.Connection:
        if not path.exists():
            _create(path)
        # SQLite would take it for a new database, and delete the log that may lie beside it.
        if (size := path.stat().st_size) < _SMALLEST_PAGE:
            raise self._damaged(Text("it has been cut to {size} bytes", size=size))
        connection = connect(path)
        try:
            check_length(connection, path)
            self._bring_up_to_date(connection)
            # SQLite takes no lock on this file, so closing it cannot drop one.
            self._log = os.open(f"{path}-wal", os.O_RDWR)
        except BaseException:
            connection.close()
            raise
        self._finalizers.append(weakref.finalize(self, os.close, self._log))
        return connection

    def _bring_up_to_date(self, connection: sqlite3.Connection) -> None:
        version = 0
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchall():
            [(version,)] = connection.execute("SELECT count(*) FROM migrations")
        check_not_newer(version, self.location)
        enter_wal(connection)
        connection.execute("PRAGMA secure_delete=ON")
        if version < len(MIGRATIONS):
            _atomically(connection, migrate)
        else:
            connection.execute("SELECT 1 FROM migrations").fetchall()  # A read makes the log.


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _error(code: int, message: str) -> sqlite3.Error:
    error = sqlite3.DatabaseError(message)
    error.sqlite_errorcode = code
    return error


def _empty_log(connection: sqlite3.Connection) -> None:
    [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    if busy:
        raise _error(sqlite3.SQLITE_BUSY, "database is locked")


def _create(path: Path) -> None:
    """Make a database that appears with its header, so that an empty file can only be damage."""
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.new")
    try:
        with closing(connect(draft)) as connection:
            enter_wal(connection)
        try:
            os.link(draft, path)  # Unlike a rename, this never replaces another process's file.
        except OSError:
            if not path.exists():  # The file system has no hard links.
                os.rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _durably(connection: sqlite3.Connection, work: Callable[[Transaction], T]) -> T:
    connection.execute("PRAGMA synchronous=FULL")
    try:
        return _atomically(connection, work)
    finally:
        connection.execute("PRAGMA synchronous=NORMAL")


def _atomically(connection: sqlite3.Connection, work: Callable[[Transaction], T]) -> T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(_Transaction(connection))


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()
