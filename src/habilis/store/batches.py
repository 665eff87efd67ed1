"""The `batches` table: each batch's start, and under `START/KEY` the links of its rows."""

import os

from habilis.store.database import Database

_INSERT = "INSERT INTO batches VALUES (?, ?) ON CONFLICT (job) DO"
_REPLACE = f"{_INSERT} UPDATE SET start = excluded.start"


async def start(database: Database, batch: str, *, restart: bool) -> str:
    """Return the random id of a batch's start, which is new at first and after a restart."""
    sql = _REPLACE if restart else f"{_INSERT} NOTHING"
    await database.write(sql, (batch, os.urandom(8).hex()), durable=True)
    [(found,)] = await database.read("SELECT start FROM batches WHERE job = ?", (batch,))
    return str(found)


async def links(database: Database, start: str) -> dict[str, str]:
    """Return the conversation that each key is linked to."""
    rows = await database.read("SELECT job, start FROM batches WHERE job LIKE ?", (f"{start}/%",))
    return {key.partition("/")[2]: conversation for key, conversation in rows}


async def link(database: Database, start: str, key: str, conversation: str) -> None:
    await database.write(_REPLACE, (f"{start}/{key}", conversation))
