"""What both databases promise."""

import asyncio
import subprocess
import sys

import pytest
from samples import RIGHT, TESTS, add, direct, open_database, runtime

from habilis import StoreError, UsageError, tool
from habilis.entries import Checkpoint, RunRequested
from habilis.store import Journal, conversations
from habilis.store.migrations import MIGRATIONS
from habilis.testing import call

CLAIM = "INSERT INTO claims VALUES (?, ?, 0)"


async def test_any_text_comes_back_as_it_went_in(database):
    texts = ["a\0b", "\uffff0", "\uffff1\0\uffff", "100% 'sure'? %s", "日本語 \\x00"]
    for text in texts:
        assert await database.write(CLAIM, (text, text)) == 1
    for text in texts:
        sql = "SELECT holder, '?%' FROM claims WHERE subject = ?"
        assert await database.read(sql, (text,)) == [(text, "?%")]


async def test_a_failed_transaction_or_write_leaves_nothing(database):
    def half(transaction):
        transaction.execute(CLAIM, ("a", ""))
        raise UsageError("no")

    with pytest.raises(UsageError):
        await database.transact(half)
    await database.write(CLAIM, ("b", ""))
    with pytest.raises(StoreError, match=r"(?i)unique"):
        await database.write(CLAIM, ("b", ""))
    assert await database.read("SELECT subject FROM claims") == [("b",)]


async def test_transactions_of_many_processes_take_turns(database, home):
    def count(transaction):
        [(beat,)] = transaction.execute("SELECT beat FROM claims")
        transaction.execute("UPDATE claims SET beat = ?", (beat + 1,))

    others = [open_database(home, runtime().settings.database_url) for _ in range(3)]
    await asyncio.gather(*(each.read("SELECT 1") for each in others))  # Each tries to migrate.
    await database.write(CLAIM, ("a", ""))
    await asyncio.gather(*(each.transact(count) for each in others * 15))
    assert await database.read("SELECT beat FROM claims") == [(45,)]


async def test_a_newer_database_is_refused_untouched(database, home):
    await database.write("INSERT INTO migrations VALUES (?)", (len(MIGRATIONS) + 1,))
    with pytest.raises(StoreError, match="newer Habilis"):
        await open_database(home, runtime().settings.database_url).write(CLAIM, ("a", ""))
    assert await database.read("SELECT * FROM claims") == []


async def test_saves_that_overlap_or_are_cancelled_keep_their_order(database):
    journal, notes = Journal(database), [Checkpoint("c1", str(n), n) for n in range(40)]
    saves = [asyncio.create_task(journal.save(note)) for note in notes[:-1]]
    await asyncio.sleep(0)
    saves[0].cancel()
    await asyncio.gather(*saves, return_exceptions=True)
    await journal.save(notes[-1])
    assert (await Journal.load(database, journal.conversation)).entries == notes
    numbers = await database.read("SELECT number FROM steps ORDER BY number")
    assert numbers == [(number,) for number in range(len(numbers))]


async def test_a_writer_that_was_overtaken_never_writes_again(database):
    stale = Journal(database)
    await stale.save(RunRequested("a"))
    await (await Journal.load(database, stale.conversation)).save(RunRequested("successor"))
    for outcome in await asyncio.gather(
        *map(stale.save, [RunRequested("b")] * 3), return_exceptions=True
    ):
        assert "taken over" in str(outcome)
    entries = (await Journal.load(database, stale.conversation)).entries
    assert entries == [RunRequested("a"), RunRequested("successor")]


async def test_a_conversation_is_run_continued_listed_and_deleted(database, team):
    @tool(read_only=True)
    async def echo(text: str) -> str:
        return text

    await add("is_leap", RIGHT, TESTS)
    calls = [call("echo", text=f"{n}\0") for n in range(5)]
    leap = call("use_tool", name="is_leap", arguments={"year": 2024})
    agent = team([*calls, leap], "one", "two", tools=[echo]).agent
    first = await agent.run("leap \0 year")
    assert [each.result for each in first.calls] == [*(f"{n}\0" for n in range(5)), True]
    assert (await agent.run("more", conversation=first.conversation)).answer == "two"
    assert (await conversations.recent(database, 1))[0].request == "leap \0 year"
    assert await conversations.requests(database) == ["leap \0 year", "more"]
    await conversations.delete(database, first.conversation)
    assert await Journal.find(database, first.conversation) is None
    assert await database.read("SELECT * FROM served") == []
    assert (await direct("is_leap", {"year": 1900})).calls[0].result is False
    assert await conversations.recent(database, 1)
    assert await conversations.recent(database, 1, chats_only=True) == []


def test_without_a_url_the_postgres_extra_is_not_imported(monkeypatch):
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)
    program = (
        "import sys, habilis.batch, habilis.worker, habilis.testing as t;"
        "habilis.Agent(t.ScriptedModel('hi')).run_sync('hi');"
        "sys.exit(any(name.startswith(('psycopg', 'procrastinate')) for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
