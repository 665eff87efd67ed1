"""The database: its connection, its schema and the journal of each conversation."""

from pathlib import Path

from habilis.errors import UsageError
from habilis.store.database import Database, Transaction
from habilis.store.filesystem import secure_home
from habilis.store.journal import Journal
from habilis.store.sqlite import SqliteDatabase

__all__ = ["Database", "Journal", "SqliteDatabase", "Transaction", "open_database"]


def open_database(home: Path, url: str | None) -> Database:
    """Secure the home and return its database, which connects at the first query."""
    secure_home(home)
    if not url:
        return SqliteDatabase(home / "habilis.db")
    try:
        from habilis.team.postgres import PostgresDatabase
    except ModuleNotFoundError as error:
        raise UsageError(
            f"A database URL needs {error.name}. Install Habilis again with its postgres extra: "
            "in its source folder, run pip install '.[postgres]'."
        ) from error
    return PostgresDatabase(url, home)
