"""The database: its connection, its schema and the journal of each conversation."""

from pathlib import Path

from habilis.errors import UsageError
from habilis.store.database import Database, Transaction
from habilis.store.journal import Journal
from habilis.store.sqlite import SqliteDatabase

__all__ = ["Database", "Journal", "SqliteDatabase", "Transaction", "open_database"]


def open_database(home: Path, url: str | None) -> Database:
    """Nothing is touched until the first query."""
    if not url:
        return SqliteDatabase(home / "habilis.db")
    try:
        from habilis.store.postgres import PostgresDatabase
    except ModuleNotFoundError as error:
        raise UsageError(
            f"A database URL needs {error.name}: pip install 'habilis[postgres]'."
        ) from error
    return PostgresDatabase(url, home)
