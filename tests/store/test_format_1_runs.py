"""Runs that Habilis 0.1.0 left unfinished resume with no less caution, on either database."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from posting import inbox
from samples import resume, runtime

from habilis import Agent, tool
from habilis.api.conversation_log import ModelCall, read_log
from habilis.entries import RunEnded
from habilis.store import Journal, conversations
from habilis.testing import ScriptedModel

DUMP = Path(__file__).with_name("format_1_runs.sql").read_text(encoding="utf-8")
STEP = "WHERE conversation = %s AND number = %s"


@tool(needs_approval=True)
def pay(yen: int) -> str:
    return "paid"


def flaky() -> str:
    raise AssertionError("It has run already.")


@pytest.fixture
def server(database, home):
    """Loads the dump. On PostgreSQL, its steps are signed as that version signed them."""
    with inbox() as server:
        server.open()
        dump = DUMP.replace("INBOX", server.host).replace("FOLDER", str(Path.cwd()))
        if url := runtime().settings.database_url:
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(f"{dump} UPDATE grants SET owner = current_user")
                steps = connection.execute("SELECT conversation, number, entries FROM steps")
                for step in steps.fetchall():
                    origin = json.dumps({"signature": database.seal.sign(*step), "folders": []})
                    connection.execute(f"UPDATE steps SET origin = %s {STEP}", (origin, *step[:2]))
        else:
            with closing(sqlite3.connect(home / "habilis.db")) as connection:
                connection.executescript(dump)
        yield server


async def test_conversations_get_their_kind_and_status(server, database):
    rows = await database.read("SELECT id, kind, status FROM conversations")
    assert {id[:4] if kind == "row" else id: (kind, status) for id, kind, status in rows} == {
        "6b3bbb7b9d0d6ae8": ("call", "done"),
        "kept": ("chat", "done"),
        "answered-500": ("call", "failed"),
        "cut-off": ("call", "failed"),
        "paused-plan": ("chat", "paused"),
        "declined": ("chat", "done"),
        "handed-over": ("chat", "paused"),
        "row-": ("row", "done"),
    }
    assert await conversations.requests(database) == ["keep", "pay", "pay", "pay"]


async def test_entries_get_their_typed_fields(server, database):
    outage = (await Journal.load(database, "answered-500")).finished["c1.2"]
    assert (outage.error_kind, outage.sent) == ("outage", True)
    cut_off = await Journal.load(database, "cut-off")
    assert cut_off.finished["c1.2"].in_doubt
    assert cut_off.asked.direct == "person"  # Its signature still holds.
    assert next(e for e in cut_off.entries if isinstance(e, RunEnded)).reason == "interrupted"
    assert (await Journal.load(database, "declined")).finished["c1"].error_kind == "declined"
    [run] = (await read_log(database, "paused-plan")).runs
    assert [step.role for step in run.steps if isinstance(step, ModelCall)] == ["agent", "plan"]


@pytest.mark.parametrize("conversation", ["answered-500", "cut-off"])
async def test_a_post_that_may_have_arrived_is_asked_about(server, database, conversation):
    library = runtime().toolset  # Only grants that this home signed hold on PostgreSQL.
    await library.grants.widen(await library.store.require("post"), always=True, internal_hosts=[])

    [question] = (await resume(conversation, {})).questions
    assert server.posts == 0
    assert (await resume(conversation, {question.call: "yes"})).status == "done"
    assert server.posts == 1


async def test_a_paused_plan_goes_on_past_the_failure_that_it_caught(server):
    agent = Agent(ScriptedModel("ok"), tools=[pay, flaky], library=False)
    result = await agent.resume("paused-plan", {"c1.2": "yes"})
    assert (result.status, result.calls[0].result) == ("done", "paid")


async def test_a_run_stays_with_the_bot_that_it_was_handed_to(server):
    Path("a.json").write_text('{"prompt": "You are A."}')
    Path("b.json").write_text('{"prompt": "You are B."}')
    model = ScriptedModel("ok")
    agent = Agent.from_bot("a.json", model=model, tools=[pay])
    assert (await agent.resume("handed-over", {"c2": "yes"})).status == "done"
    assert model.requests[0].system.startswith("You are B.")
