"""Past conversations: listing, reading and deleting them."""

from typing import NamedTuple

import msgspec

from habilis.entries import Entry
from habilis.store.database import Database, Transaction
from habilis.store.journal import decode_entries, no_such
from habilis.store.revisions import mark_changed

CONVERSATIONS_RECALLED = 50
# The ids of a batch's rows begin with this. They are listed in its results, and nowhere else.
BATCH_ROW = "row-"
# A run with a model opens a context in its first step, and a direct call does not.
_OPENED = '%{"type":"opened"%'


class Summary(NamedTuple):
    """`request` is the first one, or a direct call's tool. `status` is the latest run's."""

    conversation: str
    began: float
    updated: float
    request: str
    status: str


class _Named(msgspec.Struct):
    name: str


class _Glance(msgspec.Struct):
    """A few fields of any entry. The rest, such as an attached image, is skipped undecoded."""

    type: str
    text: str = ""
    status: str = "unfinished"
    files: tuple[str, ...] = ()
    calls: tuple[_Named, ...] = ()


_glance = msgspec.json.Decoder(list[_Glance]).decode


async def recent(database: Database, limit: int, *, chats_only: bool = False) -> list[Summary]:
    """The latest conversations, newest first. Only two steps of each are read."""
    rows = await database.read(
        "SELECT opening.conversation, opening.at, closing.at, opening.entries, closing.entries "
        "FROM steps opening JOIN steps closing ON closing.conversation = opening.conversation "
        "AND closing.number = (SELECT max(number) FROM steps "
        "WHERE conversation = opening.conversation) "
        f"WHERE opening.number = 0 AND opening.conversation IN ({_latest(chats_only)}) "
        "ORDER BY opening.at DESC",
        (limit,),
    )
    return [
        Summary(conversation, began, updated, _subject(_glance(first)), _status(_glance(last)))
        for conversation, began, updated, first, last in rows
    ]


async def requests(database: Database) -> list[str]:
    """What was asked in the latest chats, oldest first."""
    rows = await database.read(
        f"SELECT entries FROM steps WHERE conversation IN ({_latest(chats_only=True)}) "
        "AND entries LIKE ? ORDER BY at",
        (CONVERSATIONS_RECALLED, '%{"type":"asked"%'),
    )
    entries = (entry for (step,) in rows for entry in _glance(step))
    return [entry.text for entry in entries if entry.type == "asked" and entry.text]


async def timeline(database: Database, conversation: str) -> list[tuple[float, Entry]]:
    """Every entry, with the time at which it was saved."""
    await require(database, conversation)
    rows = await database.read(
        "SELECT at, entries FROM steps WHERE conversation = ? ORDER BY number", (conversation,)
    )
    return [(at, entry) for at, step in rows for entry in decode_entries(step)]


async def require(database: Database, conversation: str) -> None:
    if not conversation.isprintable() or not await database.read(
        "SELECT 1 FROM steps WHERE conversation = ? LIMIT 1", (conversation,)
    ):
        raise no_such(conversation)


async def delete(database: Database, conversation: str) -> None:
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
    wanted = f"number = 0 AND substr(conversation, 1, {len(BATCH_ROW)}) != '{BATCH_ROW}'"
    if chats_only:
        wanted += f" AND entries LIKE '{_OPENED}'"
    return f"SELECT conversation FROM steps WHERE {wanted} ORDER BY at DESC LIMIT ?"


def _status(entries: list[_Glance]) -> str:
    return entries[-1].status if entries else "unfinished"


def _subject(entries: list[_Glance]) -> str:
    asked = next((entry for entry in entries if entry.type == "asked"), _Glance(""))
    called = [f"({call.name}, called directly)" for entry in entries for call in entry.calls]
    return asked.text or ", ".join([*asked.files, *called])
