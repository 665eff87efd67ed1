"""What the rest of Habilis asks of a database. Queries are portable SQL with `?` parameters."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]: ...


class Database(Protocol):
    """Every method raises `StoreError` when the database fails."""

    @property
    def location(self) -> str:
        """Where it is, fit to print."""

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        """Commit one statement and return the number of rows that it changed.

        Any commit survives the end of the process. A durable one survives a power cut too.
        """

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` as one durable transaction, with no other such transaction beside it."""

    async def scrub(self) -> None:
        """Drop what copies of deleted rows the database can."""
