"""The team's PostgreSQL database, in which a write happens once however often it is sent."""

import asyncio
import os
import re
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import FloatLoader

from habilis.errors import StoreError, UsageError
from habilis.store.database import Row
from habilis.store.migrations import MIGRATIONS, check_not_newer, migrate
from habilis.team.shared_journal import SharedSteps, Signer
from habilis.text import Text

T = TypeVar("T")
# A frozen process must not hold its locks for good. Its transaction is run again when it wakes.
IDLE_SECONDS = 5
# PostgreSQL's text cannot hold NUL, so this noncharacter escapes it.
_ESCAPE = "\uffff"
# A serial that is already there becomes NULL, which the column refuses, undoing the repeat.
_RECEIPT = (
    "ON CONFLICT (session) DO UPDATE SET changed = excluded.changed, at = excluded.at, "
    "serial = CASE WHEN excluded.serial > receipts.serial THEN excluded.serial END "
    "RETURNING changed"
)
_NOW = "extract(epoch FROM now())"

CONNECTIONS = 8
OUTAGE_SECONDS = 60
_ONE_AT_A_TIME = "habilis"
_DEFAULTS = {
    "application_name": "habilis",
    "connect_timeout": 10,
    # Without these, a server that has vanished is noticed only after hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Connection:
    """One connection. Each write commits with a receipt, which tells after a loss if it did."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self._connection: psycopg.Connection[Row] | None = None
        self._name, self._serial = os.urandom(12).hex(), 0
        self._outcome: Any = None

    @property
    def connection(self) -> psycopg.Connection[Row]:
        if self._connection is None:
            self._connection = psycopg.connect(**self._parameters, autocommit=True)
            self._connection.adapters.register_loader("numeric", FloatLoader)
            self._connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'")
        return self._connection

    @property
    def lost(self) -> bool:
        return self._connection is None or self._connection.closed

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def begin_request(self) -> None:
        """Start a new request. Until the next, a write counts as a repeat of the one before."""
        self._serial += 1

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        cursor = self.connection.execute(_native(sql), [*map(_escaped, parameters)])
        if cursor.rownumber is None:
            return []
        return [tuple(map(_unescaped, row)) for row in cursor.fetchall()]

    def write(self, sql: str, parameters: Sequence[Any]) -> int:
        """Commit one statement in one round trip, so that a frozen process holds no lock."""
        try:
            rows = self.execute(
                f"WITH done AS ({sql} RETURNING 1) "
                f"INSERT INTO receipts SELECT ?, ?, count(*), {_NOW} FROM done {_RECEIPT}",
                (*parameters, self._name, self._serial),
            )
        except psycopg.IntegrityError:
            if not (rows := self._receipt()):
                raise
        return int(rows[0][0])

    def transact(self, work: Callable[["Connection"], T], lock: str | None) -> T:
        """Run `work` as a transaction. Without a `lock`, it waits only for its own earlier try."""
        with self.connection.transaction():
            self.lock(lock or self._name)
            if not self._receipt():
                self._outcome = work(self)
                sql = f"INSERT INTO receipts VALUES (?, ?, 0, {_NOW}) {_RECEIPT}"
                self.execute(sql, (self._name, self._serial))
        outcome: T = self._outcome
        return outcome

    def lock(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (name,))

    def forget_old_receipts(self) -> None:
        self.execute(f"DELETE FROM receipts WHERE at < {_NOW} - 7 * 86400")

    def _receipt(self) -> list[Row]:
        sql = "SELECT changed FROM receipts WHERE session = ? AND serial = ?"
        return self.execute(sql, (self._name, self._serial))


@lru_cache(maxsize=512)
def _native(sql: str) -> bytes:
    marked = re.sub(r"('[^']*')|\?", lambda match: match[1] or "%s", sql.replace("%", "%%"))
    return marked.encode()


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")
    return value


def _unescaped(value: Any) -> Any:
    if isinstance(value, str) and _ESCAPE in value:
        return value.replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)
    return value


class PostgresDatabase:
    """A pool of connections whose commits are all durable. Once connected, it waits out outages."""

    def __init__(self, url: str, home: Path) -> None:
        self.parameters: dict[str, Any] = _DEFAULTS | _parsed(url) | {"client_encoding": "utf8"}
        self.location = _without_password(self.parameters)
        self.home, self.seal = home, Signer(home)
        self._role = ""
        self._opening = threading.Lock()
        self._threads = ThreadPoolExecutor(CONNECTIONS, "habilis-postgres")
        self._own = threading.local()
        self._connections: list[Connection] = []
        weakref.finalize(self, _close, self._connections)

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return await self._use(lambda connection: connection.execute(sql, parameters))

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        return await self._use(lambda connection: connection.write(sql, parameters))

    async def transact(self, work: Callable[[Connection], T]) -> T:
        return await self._use(lambda connection: connection.transact(work, _ONE_AT_A_TIME))

    async def atomically(self, work: Callable[[Connection], T]) -> T:
        """Run `work` as a transaction that others may run beside."""
        return await self._use(lambda connection: connection.transact(work, None))

    @asynccontextmanager
    async def try_lock(self, name: str) -> AsyncIterator[bool]:
        """Try to hold a lock on a connection of its own, which ends when the process does."""
        connection = Connection(self.parameters)

        def take() -> bool:
            # So that the server also notices a machine that has vanished.
            connection.execute("SET tcp_keepalives_idle = 10")
            connection.execute("SET tcp_keepalives_interval = 5")
            sql = "SELECT pg_try_advisory_lock(hashtextextended(?, 0))"
            return bool(connection.execute(sql, (name,))[0][0])

        with closing(connection):
            try:
                is_held = await asyncio.to_thread(take)
            except psycopg.Error as error:
                raise self.failure(error) from None
            try:
                yield is_held
            finally:
                with suppress(psycopg.Error):  # Closing alone frees it only a moment later.
                    await asyncio.to_thread(connection.execute, "SELECT pg_advisory_unlock_all()")

    async def sync(self) -> None:
        """Do nothing: every commit is durable."""

    async def scrub(self) -> None:
        await self.read("VACUUM (SKIP_LOCKED) steps, served, runs, events, files")

    async def role(self) -> str:
        return self._role or await self._use(lambda _: self._role)

    def steps(self, conversation: str, *, is_row: bool = False) -> SharedSteps:
        return SharedSteps(self, self.seal, self.home, conversation, is_row)

    async def close(self) -> None:
        _close(self._connections)

    async def _use(self, work: Callable[[Connection], T]) -> T:
        abandoned = threading.Event()
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._persist, work, abandoned)
        finally:
            abandoned.set()

    def _persist(self, work: Callable[[Connection], T], abandoned: threading.Event) -> T:
        if (connection := getattr(self._own, "connection", None)) is None:
            connection = self._own.connection = Connection(self.parameters)
            self._connections.append(connection)
        connection.begin_request()
        deadline, pause = None, 0.0
        while True:
            try:
                if not self._role:
                    self._open(connection)
                return work(connection)
            except psycopg.Error as error:
                deadline = deadline or time.monotonic() + OUTAGE_SECONDS
                passing = self._role and connection.lost and time.monotonic() < deadline
                if connection.lost:
                    connection.close()
                if not passing or abandoned.wait(pause):
                    raise self.failure(error) from None
                pause = min(pause * 2 + 0.05, 0.5)

    def failure(self, error: BaseException) -> StoreError:
        reason = " ".join(str(error).split())
        return StoreError(
            Text(
                "Cannot use the database {location}: {reason}",
                location=self.location,
                reason=reason,
            )
        )

    def _open(self, connection: Connection) -> None:
        [(role,)] = connection.execute("SELECT current_user")
        with self._opening:
            if self._role:
                return
            if self._format(connection) < len(MIGRATIONS):
                with connection.connection.transaction():
                    connection.lock(_ONE_AT_A_TIME)
                    self._format(connection)
                    migrate(connection)
            connection.forget_old_receipts()
            self._role = role

    def _format(self, connection: Connection) -> int:
        version = 0
        if connection.execute("SELECT to_regclass('migrations')") != [(None,)]:
            [(version,)] = connection.execute("SELECT count(*) FROM migrations")
        check_not_newer(version, self.location)
        return version


def _parsed(url: str) -> dict[str, Any]:
    """Parse a database URL. libpq's own messages quote the URL, so they are not passed on."""
    try:
        parameters = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parameters = {}
    # With a bare @ or / in the password, part of it would be taken for these, and printed.
    misread = any("@" in str(parameters.get(key, "")) for key in ("host", "port", "dbname"))
    if not url.startswith(("postgresql://", "postgres://")) or not parameters or misread:
        raise UsageError(
            Text(
                "The database URL must look like postgresql://USER:PASSWORD@HOST/NAME, with any "
                "@, / or % in the password percent-encoded."
            )
        )
    return parameters


def _without_password(parameters: dict[str, Any]) -> str:
    user, host, port, name = (parameters.get(k, "") for k in ("user", "host", "port", "dbname"))
    return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"


def _close(connections: list[Connection]) -> None:
    for connection in connections:
        connection.close()
