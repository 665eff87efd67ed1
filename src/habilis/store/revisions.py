"""How a search index, which is a local cache, learns that a tool has changed."""

from habilis.store.database import Transaction


def mark_changed(transaction: Transaction, toolset: str, name: str) -> None:
    transaction.execute(
        "UPDATE tools SET revision = (SELECT max(revision) + 1 FROM tools WHERE toolset = ?) "
        "WHERE toolset = ? AND name = ?",
        (toolset, toolset, name),
    )
