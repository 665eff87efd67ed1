"""The default database: one SQLite file in WAL mode, used inline from the event loop."""

import asyncio
import itertools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from habilis.errors import StoreError
from habilis.store.database import Row, Transaction
from habilis.store.migrations import MIGRATIONS, check_not_newer, migrate

T = TypeVar("T")
BUSY_SECONDS = 30
_SMALLEST_PAGE = 512
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_sync_file = getattr(os, "fdatasync", os.fsync)


def connect(path: Path) -> sqlite3.Connection:
    """An autocommit connection to a file that only its owner can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    return sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def enter_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes when processes open a new file at once."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            connection.execute("PRAGMA synchronous=NORMAL")
            return


def check_length(connection: sqlite3.Connection, path: Path) -> None:
    """Raise if the file ends inside a page, where SQLite would read zeros without a word."""
    size, log = path.stat().st_size, Path(f"{path}-wal")
    [(page_size,)] = connection.execute("PRAGMA page_size")
    # After a checkpoint that filled the disk, the rest of the page is still in the log.
    if size % page_size and not (log.exists() and log.stat().st_size):
        error = sqlite3.DatabaseError("its end has been cut off")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error


class SqliteDatabase:
    seal = None

    def __init__(self, path: Path) -> None:
        self.location = str(path)
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._ticks, self._synced = itertools.count(1), 0

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._use(lambda connection: connection.execute(sql, parameters).fetchall())

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        changed = self._use(lambda connection: connection.execute(sql, parameters).rowcount)
        if durable:
            await self._sync()
        return changed

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        return self._use(lambda connection: _atomically(connection, work), durable=True)

    async def scrub(self) -> None:
        # Wiping rows is not enough: moving them between pages has left copies in unused space.
        await self.read("VACUUM")
        [(busy, _, _)] = await self.read("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StoreError(
                f"It is deleted, but a copy stays in {self.location}-wal until the other program "
                "that is reading the database closes it."
            )

    async def role(self) -> str:
        return ""

    def shared_steps(self, conversation: str) -> None:
        return None

    async def _sync(self) -> None:
        """What `synchronous=FULL` adds to a commit, once for all runs that are ready together."""
        commit = next(self._ticks)
        await asyncio.sleep(0)
        if self._synced < commit:
            began = next(self._ticks)
            self._use(lambda _: _sync_file(self._log))
            self._synced = began

    def _use(self, work: Callable[[sqlite3.Connection], T], durable: bool = False) -> T:
        try:
            with self._lock:
                connection = self._connection or self._open()
                if not durable:
                    return work(connection)
                connection.execute("PRAGMA synchronous=FULL")
                try:
                    return work(connection)
                finally:
                    connection.execute("PRAGMA synchronous=NORMAL")
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise self._damaged(str(error)) from error
            raise StoreError(f"Cannot use the database {self.location}: {error}") from error

    def _damaged(self, reason: str) -> StoreError:
        return StoreError(
            f"The database {self.location} is damaged: {reason}. Restore it from a backup, or "
            "move it away to start afresh."
        )

    def _open(self) -> sqlite3.Connection:
        path = Path(os.path.realpath(self.location))
        if not path.exists():
            _create(path)
        # SQLite would take it for a new database, and delete the log that may lie beside it.
        if (size := path.stat().st_size) < _SMALLEST_PAGE:
            raise self._damaged(f"it has been cut to {size} bytes")
        connection = connect(path)
        weakref.finalize(self, connection.close)
        check_length(connection, path)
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
        # SQLite takes no lock on this file, so closing it cannot drop one.
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        weakref.finalize(self, os.close, self._log)
        self._connection = connection
        return connection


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


def _atomically(connection: sqlite3.Connection, work: Callable[[Transaction], T]) -> T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(_Transaction(connection))


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()
