"""The `batches` table: each batch's start, and under `START/KEY` what it knows of its rows."""

import os

import msgspec

from habilis.entries import Entry
from habilis.store.database import Database
from habilis.store.steps import StepReader

_INSERT = "INSERT INTO batches VALUES (?, ?) ON CONFLICT (job) DO"
_REPLACE = f"{_INSERT} UPDATE SET start = excluded.start"


async def start(database: Database, batch: str, *, restart: bool) -> tuple[str, bool]:
    """Return the random id of a batch's start, and whether it is new: at first or on a restart."""
    sql = _REPLACE if restart else f"{_INSERT} NOTHING"
    is_new = await database.write(sql, (batch, os.urandom(8).hex()), durable=True)
    [(found,)] = await database.read("SELECT start FROM batches WHERE job = ?", (batch,))
    return str(found), bool(is_new)


async def starts(database: Database) -> list[str]:
    """Return the present start of every batch."""
    rows = await database.read("SELECT start FROM batches WHERE job NOT LIKE ?", ("%/%",))
    return [found for (found,) in rows]


async def values(database: Database, start: str) -> dict[str, str]:
    """Return what is stored under a start, by key."""
    rows = await database.read("SELECT job, start FROM batches WHERE job LIKE ?", (f"{start}/%",))
    return {key.partition("/")[2]: value for key, value in rows}


async def values_of_all(database: Database, prefix: str) -> list[str]:
    """Return what every batch has stored under keys with that prefix."""
    rows = await database.read("SELECT start FROM batches WHERE job LIKE ?", (f"%/{prefix}%",))
    return [value for (value,) in rows]


async def put(database: Database, start: str, key: str, value: str) -> None:
    await database.write(_REPLACE, (f"{start}/{key}", value))


async def first_steps(database: Database) -> list[tuple[str, list[Entry]]]:
    """Return the id and the first step of each of this user's rows in any batch, newest first."""
    rows = await database.read(
        "SELECT conversation, entries, origin, EXISTS (SELECT 1 FROM runs "
        "WHERE runs.conversation = steps.conversation AND owner = ?) "
        "FROM steps WHERE number = 0 AND kind = 'row' ORDER BY at DESC",
        (await database.role(),),
    )
    seal = database.seal
    return [
        (id, StepReader().read(step))
        for id, step, origin, submitted in rows
        if seal is None or submitted or seal.signed(_signature(origin), id, 0, step)
    ]


def _signature(origin: str | None) -> str:
    return str(msgspec.json.decode(origin or "{}").get("signature", ""))
