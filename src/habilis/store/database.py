"""What the rest of Habilis asks of a database. Queries are portable SQL with `?` parameters."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from habilis.entries import Entry
from habilis.transcript import ToolCall

T = TypeVar("T")
Row = tuple[Any, ...]


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]: ...


class StepStore(Protocol):
    """Loads and saves one conversation's journal. Each save is one numbered step."""

    async def load(self) -> list[Entry]: ...

    async def save(self, entries: list[Entry], durable: bool) -> None:
        """Commit those of the journal's `entries` that are new.

        Raises StoreError if another writer has taken the step's number.
        """

    def localize(self, call: ToolCall) -> ToolCall:
        """Return a call with the paths of other machines rewritten for this one."""


class Seal(Protocol):
    """Signs a home's own rows in a database that others can write to."""

    def sign(self, *parts: object) -> str: ...

    def signed(self, signature: str, *parts: object) -> bool: ...


class Database(Protocol):
    """Stores a home's state. Every method raises `StoreError` when the database fails."""

    @property
    def location(self) -> str:
        """Where it is, fit to print."""

    @property
    def seal(self) -> Seal | None:
        """The signer of this home's rows, or None if only this home writes to the database."""

    async def role(self) -> str:
        """Return this process's database role, or "" if the database has only one user."""

    def steps(self, conversation: str, *, is_row: bool = False) -> StepStore:
        """Return the storage of one journal. `is_row` marks a new one as a batch's row."""

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    async def write(self, sql: str, parameters: Sequence[Any], *, durable: bool = False) -> int:
        """Commit one statement and return the number of rows that it changed.

        Any commit survives the end of the process. A durable one survives a power cut too.
        """

    async def sync(self) -> None:
        """Make the commits so far durable."""

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` as one durable transaction, with no other such transaction beside it.

        It may run on another thread, and again if the connection was lost before its commit.
        """

    async def scrub(self) -> None:
        """Drop what copies of deleted rows the database can."""

    async def close(self) -> None:
        """Close the connections. Later use opens them again."""


def mark_changed(transaction: Transaction, toolset: str, name: str) -> None:
    """Raise a tool's revision, so that every search index reads it again."""
    transaction.execute(
        "UPDATE tools SET revision = (SELECT max(revision) + 1 FROM tools WHERE toolset = ?) "
        "WHERE toolset = ? AND name = ?",
        (toolset, toolset, name),
    )
