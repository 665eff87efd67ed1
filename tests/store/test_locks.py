"""Another program's lock on an SQLite file delays Habilis, and never the host's event loop."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from samples import RIGHT, TESTS, add

from habilis import Agent, StoreError
from habilis.entries import Checkpoint, RunRequested
from habilis.store import Journal, SqliteDatabase
from habilis.store.migrations import MIGRATIONS
from habilis.testing import ScriptedModel

CLAIM = "INSERT INTO claims VALUES (?, '', 0)"


@pytest.fixture(autouse=True)
def on_sqlite(monkeypatch):
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)
    monkeypatch.setattr("habilis.store.sqlite.BUSY_SECONDS", 10)


@pytest.fixture
async def path(home):
    await SqliteDatabase(home / "habilis.db").read("SELECT 1")
    return home / "habilis.db"


def locked(path, statement="BEGIN IMMEDIATE"):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(statement)
    return closing(connection)


async def behind_lock(path, work, statement="BEGIN IMMEDIATE"):
    """Do `work`, which must wait for a lock that only this very event loop can release."""
    with locked(path, statement):
        task = asyncio.ensure_future(work)
        longest = 0
        for _ in range(30):
            began = time.monotonic()
            await asyncio.sleep(0.01)
            longest = max(longest, time.monotonic() - began)
        assert not task.done()
        assert longest < 2
    return await task


async def test_a_run_waits_for_another_writer(path):
    agent = Agent(ScriptedModel("hi"), library=False)
    result = await behind_lock(path, agent.run("hello"))
    assert (await Journal.load(SqliteDatabase(path), result.conversation)).ended.answer == "hi"


async def test_a_transaction_waits_and_runs_once(path):
    database, runs = SqliteDatabase(path), []
    await behind_lock(path, database.transact(lambda t: runs.append(t.execute(CLAIM, ("a",)))))
    assert len(runs) == 1
    assert await database.read("SELECT subject FROM claims") == [("a",)]


@pytest.mark.parametrize("lock", ["BEGIN EXCLUSIVE", "PRAGMA journal_mode=WAL; BEGIN IMMEDIATE"])
async def test_the_first_open_and_its_migration_wait(home, lock):
    path = home / "habilis.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text("utf-8"))
    reading = SqliteDatabase(path).read("SELECT count(*) FROM migrations")
    assert await behind_lock(path, reading, lock) == [(len(MIGRATIONS),)]


async def test_a_scrub_waits_for_a_reader(path):
    database = SqliteDatabase(path)
    await database.write(CLAIM, ("a",))
    await behind_lock(path, database.scrub(), "BEGIN; SELECT * FROM claims")
    assert Path(f"{path}-wal").stat().st_size == 0


async def test_a_search_waits_for_its_index(home):
    await add("is_leap", RIGHT, TESTS)
    model = ScriptedModel("one", "two")
    await Agent(model).run("leap year")
    [index] = [file for file in home.rglob("*.db") if file.name != "habilis.db"]
    with closing(sqlite3.connect(index)) as connection:
        connection.executescript("DELETE FROM lines; DELETE FROM terms; PRAGMA user_version = 0")
    await behind_lock(index, Agent(model).run("leap year"))
    assert "is_leap" in [spec.name for spec in model.requests[1].tools]


async def test_reading_goes_on_while_a_write_waits(path):
    database = SqliteDatabase(path)
    with locked(path):
        writing = asyncio.create_task(database.write(CLAIM, ("a",)))
        await asyncio.sleep(0.01)
        assert await database.read("SELECT * FROM claims") == []
    assert await writing == 1


async def test_saves_that_wait_or_are_cancelled_keep_their_order(path):
    journal = Journal(SqliteDatabase(path))
    notes = [Checkpoint("c1", str(number), number) for number in range(10)]
    with locked(path):
        saves = [asyncio.create_task(journal.save(note)) for note in notes]
        await asyncio.sleep(0.05)
        saves[0].cancel()
    await asyncio.gather(*saves[1:])
    assert (await Journal.load(journal.database, journal.conversation)).entries == notes


async def test_a_writer_that_was_overtaken_while_it_waited_writes_nothing(path):
    database = SqliteDatabase(path)
    stale = Journal(database)
    await stale.save(RunRequested("a"))
    successor = await Journal.load(database, stale.conversation)
    with locked(path):
        saves = [asyncio.create_task(stale.save(RunRequested("b"))) for _ in range(3)]
        await asyncio.sleep(0.05)
    await successor.save(RunRequested("successor"))
    for outcome in await asyncio.gather(*saves, return_exceptions=True):
        assert isinstance(outcome, StoreError)
    entries = (await Journal.load(database, stale.conversation)).entries
    assert entries == [RunRequested("a"), RunRequested("successor")]


async def test_a_lock_that_stays_is_an_error_and_loses_nothing(path, monkeypatch):
    monkeypatch.setattr("habilis.store.sqlite.BUSY_SECONDS", 0.05)
    journal = Journal(SqliteDatabase(path))
    with locked(path), pytest.raises(StoreError):
        await journal.save(RunRequested("a"))
    await journal.save(RunRequested("b"))
    entries = (await Journal.load(journal.database, journal.conversation)).entries
    assert entries == [RunRequested("a"), RunRequested("b")]


async def test_a_database_in_memory_is_its_own_and_makes_no_file(home, tmp_path):
    database = SqliteDatabase()
    await database.write(CLAIM, ("a",), durable=True)
    await database.transact(lambda transaction: transaction.execute(CLAIM, ("b",)))
    await database.scrub()
    assert await database.read("SELECT subject FROM claims") == [("a",), ("b",)]
    assert await SqliteDatabase().read("SELECT subject FROM claims") == []
    assert [*home.iterdir(), *tmp_path.iterdir()] == []
