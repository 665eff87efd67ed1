"""The default database: one SQLite file in WAL mode, used inline from the event loop."""

import asyncio
import itertools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from habilis.errors import StoreError
from habilis.store.database import Row, Transaction
from habilis.store.migrations import MIGRATIONS, check_not_newer, migrate

T = TypeVar("T")
BUSY_SECONDS = 30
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
            raise StoreError(f"Cannot use the database {self.location}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        connection = connect(Path(self.location))
        weakref.finalize(self, connection.close)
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
        self._log = os.open(f"{self.location}-wal", os.O_RDWR)
        weakref.finalize(self, os.close, self._log)
        self._connection = connection
        return connection


def _atomically(connection: sqlite3.Connection, work: Callable[[Transaction], T]) -> T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(_Transaction(connection))


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        return self._connection.execute(sql, parameters).fetchall()
