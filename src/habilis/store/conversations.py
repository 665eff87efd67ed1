"""Past conversations: listing, reading and deleting them."""

from typing import NamedTuple

import msgspec

from habilis.entries import Entry
from habilis.store.database import Database, Transaction, mark_changed
from habilis.store.journal import no_such
from habilis.store.steps import StepReader

CONVERSATIONS_RECALLED = 50


class ConversationSummary(NamedTuple):
    """One conversation in a list.

    `request` is its first request, or a direct call's tool. `status` is the latest run's.
    """

    conversation: str
    began: float
    updated: float
    request: str
    status: str


class _Named(msgspec.Struct):
    name: str


class _EntryHead(msgspec.Struct):
    """A few fields of any entry. The rest, such as an attached image, is skipped undecoded."""

    type: str
    text: str = ""
    files: tuple[str, ...] = ()
    calls: tuple[_Named, ...] = ()


_decode_heads = msgspec.json.Decoder(list[_EntryHead]).decode


async def recent(
    database: Database, limit: int, *, chats_only: bool = False
) -> list[ConversationSummary]:
    """List the latest conversations, newest first. A batch's rows are only in its results."""
    rows = await database.read(
        f"SELECT id, began, updated, first_step, status {_latest(chats_only)}", (limit,)
    )
    return [
        ConversationSummary(conversation, began, updated, _subject(_decode_heads(first)), status)
        for conversation, began, updated, first, status in rows
    ]


async def latest_call(database: Database, digest: str) -> tuple[str, str] | None:
    """Return the id and the status of the latest direct call with that `steps.call_digest`."""
    sql = "SELECT id, status FROM conversations WHERE call_digest = ? ORDER BY began DESC LIMIT 1"
    rows = await database.read(sql, (digest,))
    return rows[0] if rows else None


async def requests(database: Database) -> list[str]:
    """List what was asked in the latest chats, oldest first."""
    rows = await database.read(
        f"SELECT entries FROM steps WHERE conversation IN (SELECT id {_latest(chats_only=True)}) "
        "AND asks = 1 ORDER BY at",
        (CONVERSATIONS_RECALLED,),
    )
    entries = (entry for (step,) in rows for entry in _decode_heads(step))
    return [entry.text for entry in entries if entry.type == "asked" and entry.text]


async def timeline(database: Database, conversation: str) -> list[tuple[float, Entry]]:
    """Return every entry, with the time at which it was saved."""
    await require(database, conversation)
    rows = await database.read(
        "SELECT at, entries FROM steps WHERE conversation = ? ORDER BY number", (conversation,)
    )
    reader = StepReader()
    return [(at, entry) for at, step in rows for entry in reader.read(step)]


async def require(database: Database, conversation: str) -> None:
    """Raise UsageError if there is no such conversation."""
    if not conversation.isprintable() or not await database.read(
        "SELECT 1 FROM steps WHERE conversation = ? LIMIT 1", (conversation,)
    ):
        raise no_such(conversation)


async def delete(database: Database, conversation: str) -> None:
    """Delete a conversation's rows, and then the copies that the database has kept of them."""

    def erase(transaction: Transaction) -> None:
        key = (conversation,)
        transaction.execute(
            "DELETE FROM events WHERE run IN (SELECT id FROM runs WHERE conversation = ?)", key
        )
        for table in ("runs", "steps", "files"):  # Without its run, a worker can add no more.
            transaction.execute(f"DELETE FROM {table} WHERE conversation = ?", key)
        served = transaction.execute(
            "DELETE FROM served WHERE conversation = ? RETURNING toolset, name", key
        )
        for toolset, name in served:
            mark_changed(transaction, toolset, name)
        transaction.execute("UPDATE uses SET conversation = '' WHERE conversation = ?", key)

    await require(database, conversation)
    await database.transact(erase)
    await database.scrub()


def _latest(chats_only: bool) -> str:
    wanted = "kind = 'chat'" if chats_only else "kind <> 'row'"
    return f"FROM conversations WHERE {wanted} ORDER BY began DESC LIMIT ?"


def _subject(entries: list[_EntryHead]) -> str:
    asked = next((entry for entry in entries if entry.type == "asked"), _EntryHead(""))
    called = [f"({call.name}, called directly)" for entry in entries for call in entry.calls]
    return asked.text or ", ".join([*asked.files, *called])
