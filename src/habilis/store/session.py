"""One PostgreSQL connection, on which a write happens once however often it is sent."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg.types.numeric import FloatLoader

from habilis.store.database import Row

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


class Session:
    """Each write commits with a receipt, which tells after a lost connection whether it did."""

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
        """Until this is called again, a write is a repeat of the one before."""
        self._serial += 1

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]:
        cursor = self.connection.execute(_native(sql), [_escaped(each) for each in parameters])
        if cursor.rownumber is None:
            return []
        return [tuple(map(_unescaped, row)) for row in cursor.fetchall()]

    def write(self, sql: str, parameters: Sequence[Any]) -> int:
        """One statement and one round trip, so no lock is held while this process is frozen."""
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

    def transact(self, work: Callable[["Session"], T], lock: str | None) -> T:
        """Without a `lock`, it waits only for an earlier sending of itself."""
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
