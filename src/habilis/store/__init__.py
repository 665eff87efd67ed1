"""The database: its connection, its schema and the journal of each conversation."""

from habilis.store.database import Database, Transaction
from habilis.store.journal import Journal
from habilis.store.sqlite import SqliteDatabase

__all__ = ["Database", "Journal", "SqliteDatabase", "Transaction"]
