"""A database that Habilis 0.1.0 made opens whole, on SQLite and on PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from clusters import administer
from library.stock import states, value
from samples import runtime

from habilis import Library
from habilis.plans.saving import keep_from
from habilis.store import Journal, conversations

DUMP = Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8")


@pytest.fixture
def toolset(database, home):
    held = runtime()
    if url := held.settings.database_url:
        administer(url, f"{DUMP} UPDATE grants SET owner = current_user")
    else:
        with closing(sqlite3.connect(home / "habilis.db")) as connection:
            connection.executescript(DUMP)
    yield held.toolset


async def test_merged_names_are_offered_again_and_run_their_own_code(toolset):
    active = ["founded_leap", "invoice", "is_leap", "ping", "tax_floor", "tax_round"]
    assert await states() == dict.fromkeys(active, "active") | {"spare": "removed"}
    assert "tax_round" in [offer.name for offer in await toolset.search("tax round", 5)]
    assert await value("tax_round", yen=1238) == 124
    assert await value("invoice") == 124


async def test_a_tidy_merges_again_only_those_that_agree(toolset):
    found = await Library().plan_tidy()
    assert [merge.merged.name for merge in found.merges] == ["founded_leap"]
    assert [pair.names for pair in found.disagreements] == [("tax_floor", "tax_round")]


async def test_an_export_still_knows_whose_tests_a_tool_took_on(toolset):
    assert "is_leap" in (await Library().export(Path("out"))).withheld


async def test_undo_takes_back_what_the_user_did_last(toolset):
    await Library().undo()
    assert (await toolset.store.state("spare")).state == "active"


async def test_grants_and_conversations_are_kept(toolset):
    assert (await toolset.grants.get("ping")).hosts == ("shop.example",)
    chats = await conversations.recent(toolset.database, 20, chats_only=True)
    [conversation] = [chat.conversation for chat in chats if chat.request == "no value"]
    kept = await keep_from(toolset, await Journal.load(toolset.database, conversation), "job")
    assert kept.version.routine.recording["outcome"] is None
