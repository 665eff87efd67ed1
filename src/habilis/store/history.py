"""Past conversations: listing them and deleting them."""

from habilis.errors import UsageError
from habilis.store.database import Database, Transaction
from habilis.store.journal import Journal
from habilis.store.revisions import mark_changed


async def recent(database: Database, limit: int) -> list[tuple[float, Journal]]:
    """The latest conversations, newest first, each with the time at which it began."""
    rows = await database.read(
        "SELECT conversation, at FROM steps WHERE number = 0 ORDER BY at DESC LIMIT ?", (limit,)
    )
    return [(at, await Journal.load(database, conversation)) for conversation, at in rows]


async def delete(database: Database, conversation: str) -> None:
    def erase(transaction: Transaction) -> None:
        key = (conversation,)
        if not transaction.execute("SELECT 1 FROM steps WHERE conversation = ? LIMIT 1", key):
            raise UsageError(f"There is no conversation {conversation!r}. See `habilis log`.")
        transaction.execute("DELETE FROM steps WHERE conversation = ?", key)
        served = transaction.execute(
            "DELETE FROM served WHERE conversation = ? RETURNING toolset, name", key
        )
        for toolset, name in served:
            mark_changed(transaction, toolset, name)
        transaction.execute("UPDATE uses SET conversation = '' WHERE conversation = ?", key)

    await database.transact(erase)
    await database.scrub()
