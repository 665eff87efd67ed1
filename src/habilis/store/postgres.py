"""A database that several homes share: PostgreSQL, on a pool of threads with a connection each."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from habilis.errors import StoreError, UsageError
from habilis.store.database import Row
from habilis.store.migrations import MIGRATIONS, check_not_newer, migrate
from habilis.store.seal import Seal
from habilis.store.session import Session
from habilis.store.shared import SharedSteps

T = TypeVar("T")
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


class PostgresDatabase:
    """Every commit is durable. Once it has been reached, an outage is waited out."""

    def __init__(self, url: str, home: Path) -> None:
        self.parameters: dict[str, Any] = _DEFAULTS | _parsed(url) | {"client_encoding": "utf8"}
        self.location = _without_password(self.parameters)
        self.home, self.seal = home, Seal(home)
        self._role = ""
        self._opening = threading.Lock()
        self._threads = ThreadPoolExecutor(CONNECTIONS, "habilis-postgres")
        self._own = threading.local()
        self._sessions: list[Session] = []
        weakref.finalize(self, _close, self._sessions)

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return await self._use(lambda session: session.execute(sql, parameters))

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        return await self._use(lambda session: session.write(sql, parameters))

    async def transact(self, work: Callable[[Session], T]) -> T:
        return await self._use(lambda session: session.transact(work, _ONE_AT_A_TIME))

    async def atomically(self, work: Callable[[Session], T]) -> T:
        """A transaction that others may run beside."""
        return await self._use(lambda session: session.transact(work, None))

    async def scrub(self) -> None:
        await self.read("VACUUM (SKIP_LOCKED) steps, served, runs, events, files")

    async def role(self) -> str:
        return self._role or await self._use(lambda _: self._role)

    def shared_steps(self, conversation: str) -> SharedSteps:
        return SharedSteps(self, conversation)

    async def _use(self, work: Callable[[Session], T]) -> T:
        abandoned = threading.Event()
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._persist, work, abandoned)
        finally:
            abandoned.set()

    def _persist(self, work: Callable[[Session], T], abandoned: threading.Event) -> T:
        if (session := getattr(self._own, "session", None)) is None:
            session = self._own.session = Session(self.parameters)
            self._sessions.append(session)
        session.begin_request()
        deadline, pause = None, 0.0
        while True:
            try:
                if not self._role:
                    self._open(session)
                return work(session)
            except psycopg.Error as error:
                deadline = deadline or time.monotonic() + OUTAGE_SECONDS
                passing = self._role and session.lost and time.monotonic() < deadline
                if session.lost:
                    session.close()
                if not passing or abandoned.wait(pause):
                    raise self.failure(error) from None
                pause = min(pause * 2 + 0.05, 0.5)

    def failure(self, error: BaseException) -> StoreError:
        reason = " ".join(str(error).split())
        return StoreError(f"Cannot use the database {self.location}: {reason}")

    def _open(self, session: Session) -> None:
        [(role,)] = session.execute("SELECT current_user")
        with self._opening:
            if self._role:
                return
            if self._format(session) < len(MIGRATIONS):
                with session.connection.transaction():
                    session.lock(_ONE_AT_A_TIME)
                    self._format(session)
                    migrate(session)
            session.forget_old_receipts()
            self._role = role

    def _format(self, session: Session) -> int:
        version = 0
        if session.execute("SELECT to_regclass('migrations')") != [(None,)]:
            [(version,)] = session.execute("SELECT count(*) FROM migrations")
        check_not_newer(version, self.location)
        return version


def _parsed(url: str) -> dict[str, Any]:
    """libpq's own messages quote the URL, so they are not passed on."""
    try:
        parameters = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        parameters = {}
    # With a bare @ or / in the password, part of it would be taken for these, and printed.
    misread = any("@" in str(parameters.get(key, "")) for key in ("host", "port", "dbname"))
    if not url.startswith(("postgresql://", "postgres://")) or not parameters or misread:
        raise UsageError(
            "The database URL must look like postgresql://USER:PASSWORD@HOST/NAME, "
            "with any @, / or % in the password percent-encoded."
        )
    return parameters


def _without_password(parameters: dict[str, Any]) -> str:
    user, host, port, name = (parameters.get(k, "") for k in ("user", "host", "port", "dbname"))
    return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"


def _close(sessions: list[Session]) -> None:
    for session in sessions:
        session.close()
