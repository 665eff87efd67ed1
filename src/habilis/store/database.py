"""What the rest of Habilis asks of a database. Queries are portable SQL with `?` parameters."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from habilis.team.shared_journal import SharedSteps, Signer


T = TypeVar("T")
Row = tuple[Any, ...]


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Row]: ...


class Database(Protocol):
    """Every method raises `StoreError` when the database fails."""

    @property
    def location(self) -> str:
        """Where it is, fit to print."""

    @property
    def seal(self) -> "Signer | None":
        """None if only this home writes to it."""

    async def role(self) -> str:
        """Who this process is to it. Empty if it has only one user."""

    def shared_steps(self, conversation: str) -> "SharedSteps | None":
        """None if only this home writes to it."""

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


def mark_changed(transaction: Transaction, toolset: str, name: str) -> None:
    transaction.execute(
        "UPDATE tools SET revision = (SELECT max(revision) + 1 FROM tools WHERE toolset = ?) "
        "WHERE toolset = ? AND name = ?",
        (toolset, toolset, name),
    )
