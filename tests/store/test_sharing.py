"""PostgreSQL alone: lost connections, its password, and what other homes have written."""

import asyncio
import json
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from clusters import Relay, administer
from samples import RIGHT, TESTS, add, header, open_database

from habilis import Agent, Allow, RunRequest, UsageError, tool
from habilis.api import Runtime
from habilis.api.runtime import result_of
from habilis.bots.state import new_state
from habilis.entries import ApprovalAnswered, BotActivated, CallFinished, HandedOver, RunRequested
from habilis.library.grants import Grant
from habilis.settings import load_settings
from habilis.store import Journal
from habilis.team.files import Folders
from habilis.testing import ScriptedModel, call

ADD_ONE = "UPDATE claims SET beat = beat + 1 WHERE subject = ?"


def elsewhere(name, **settings):
    return Runtime(load_settings(home=Path(name).resolve(), **settings))


@pytest.mark.parametrize("delivered", [False, True], ids=["request lost", "reply lost"])
async def test_a_cut_connection_neither_loses_nor_repeats_a_write(postgres, home, delivered):
    with closing(Relay(postgres)) as relay:
        database = open_database(home, relay.url)
        relay.cut_at(b"INSERT INTO claims", delivered=delivered)
        assert await database.write("INSERT INTO claims VALUES (?, '', 0)", ("a",)) == 1
        relay.cut_at(b"beat + 1", delivered=delivered)
        assert await database.write(ADD_ONE, ("a",)) == 1
        relay.cut_at(b"COMMIT", delivered=delivered)
        counted = await database.transact(lambda t: t.execute(f"{ADD_ONE} RETURNING beat", ("a",)))
        journal = Journal(database)
        relay.cut_at(b"INSERT INTO steps", delivered=delivered)
        await journal.save(RunRequested("once"))
        assert relay.cuts == 4
        assert counted == await database.read("SELECT beat FROM claims") == [(2,)]
        assert (await Journal.load(database, journal.conversation)).entries == [
            RunRequested("once")
        ]


async def test_the_password_is_never_shown(postgres, habilis, served, home, monkeypatch):
    password = urlsplit(postgres).password
    wrong = habilis("tools", "list", "--database-url", postgres.replace(password, "hunter2"))
    assert wrong.code == 1 and "authentication failed" in wrong.err and "hunter2" not in wrong.err
    for url in (
        "postgresql://me:hun@ter2@127.0.0.1/x",
        "postgresql://me:ter2%zz@127.0.0.1",
        "ter2",
    ):
        with pytest.raises(UsageError) as refused:
            open_database(home, url)
        assert "ter2" not in str(refused.value)
    served(UsageError("down"))
    monkeypatch.delenv("HABILIS_DATABASE_URL")
    failed = habilis("run", "hi", "--database-url", postgres)
    assert "--database-url=postgresql://" in failed.err and password not in failed.err
    assert not (home / "habilis.db").exists()


async def test_tools_are_shared_and_grants_are_the_givers(postgres):
    source = header(hosts=["example.com"], read_only=True) + RIGHT
    await add("is_leap", source, TESTS, allow=Allow(hosts=("example.com",)))
    parts = urlsplit(postgres)
    role = f"{parts.path[1:]}_colleague"
    administer(postgres, f"CREATE ROLE {role} LOGIN PASSWORD 'pw' IN ROLE {parts.username}")
    colleague = postgres.replace(f"{parts.username}:{parts.password}", f"{role}:pw")
    runtimes = elsewhere("laptop"), elsewhere("colleague", database_url=colleague)
    mine, theirs = [
        await result_of(
            each.start(RunRequest(tool="is_leap", arguments={"year": 2024}, by_user=True))
        )
        for each in runtimes
    ]
    assert mine.calls[0].result is True
    assert theirs.status == "paused" and "example.com" in theirs.questions[0].text
    assert [each.name for each in await runtimes[1].toolset.search("leap year", 5)] == ["is_leap"]


async def test_a_grant_from_another_home_opens_nothing_of_this_one(postgres):
    local = {"secrets": ("KEY",), "write": ("/data",), "internal_hosts": ("db",), "always": True}
    grant = Grant(hosts=("example.com",), update=("/data/a",), **local)
    there, here = elsewhere("there").toolset.grants, elsewhere("here").toolset.grants
    await there.put("tool", grant)
    assert await there.get("tool") == grant
    assert await here.get("tool") == Grant(hosts=("example.com",))
    administer(postgres, "UPDATE grants SET body = replace(body, 'example.com', 'example.org')")
    assert await there.get("tool") == Grant(hosts=("example.org",))


async def test_a_grant_signed_before_updates_existed_verifies_and_cannot_gain_one(postgres):
    here = elsewhere("here")
    fields = (), (), (), ("KEY",), ("/data",), False, True, "code"
    signature = here.database.seal.sign("default", "tool", fields)
    body = {"secrets": ["KEY"], "write": ["/data"], "always": True, "source": "code"}
    await here.toolset.grants.put("tool", Grant())
    for added, expected in [({}, Grant(*fields)), ({"update": ["/data"]}, Grant(source="code"))]:
        text = json.dumps(body | added | {"signature": signature})
        await here.database.write("UPDATE grants SET body = ?", (text,))
        assert await here.toolset.grants.get("tool") == expected


async def test_steps_from_another_home_name_no_file_bot_or_permission(postgres):
    there, here = elsewhere("there"), elsewhere("here")
    journal = Journal(there.database)
    made = f"outputs/{journal.conversation}/c1/a.csv"
    await journal.save(
        RunRequested("", ("/etc/hostname",), Allow(read=("/",), secrets=("KEY",)), "person"),
        BotActivated(seat := new_state("/tmp/bot.yaml", "/tmp/bot.yaml")),
        HandedOver("c1", seat, "", initiate=False),
        ApprovalAnswered("c1", "topic", "yes"),
        CallFinished(
            "c1", "f", {}, artifacts=(f"{there.home}/{made}", f"{there.home}/{made}/../..")
        ),
    )
    assert (await Journal.load(there.database, journal.conversation)).entries == journal.entries
    seen = await Journal.load(here.database, journal.conversation)
    assert seen.files == [f"{here.home}/{made}"]
    assert (seen.allow, seen.asked.direct, seen.decided) == (Allow(), "program", {})
    assert (seen.bot_state, seen.handed_over) == (None, None)


async def test_a_run_that_paused_in_one_home_is_approved_in_another(postgres):
    @tool(needs_approval=True)
    def pay() -> str:
        return "paid"

    first = Agent(ScriptedModel(call("pay")), tools=[pay], home="first")
    paused = await first.run("pay")
    second = Agent(ScriptedModel("ok"), tools=[pay], home="second")
    assert (await second.resume(paused.conversation, {"c1": "yes"})).calls[0].result == "paid"


@pytest.mark.parametrize("name", ["outputs/../x", "/etc/passwd", "secrets/KEY", "outputs", ""])
def test_a_stored_name_cannot_leave_the_conversations_folders(name, home):
    with pytest.raises(UsageError):
        Folders.of("conversation", home).path(name)


async def test_a_frozen_transaction_does_not_block_others_for_good(postgres, home, monkeypatch):
    monkeypatch.setattr("habilis.team.postgres.IDLE_SECONDS", 0.2)
    frozen, other = open_database(home, postgres), open_database(home, postgres)
    await other.write("INSERT INTO claims VALUES (?, '', 0)", ("a",))
    entered, thawed = [], []

    def freeze(transaction):
        transaction.execute(ADD_ONE, ("a",))
        entered.append(True)
        while not thawed:
            time.sleep(0.01)

    freezing = asyncio.create_task(frozen.transact(freeze))
    while not entered:
        await asyncio.sleep(0.01)
    await other.transact(lambda transaction: transaction.execute(ADD_ONE, ("a",)))
    thawed.append(True)
    await freezing
    assert await other.read("SELECT beat FROM claims") == [(2,)]
