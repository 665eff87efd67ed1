import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from samples import RIGHT, TESTS, add

from habilis import (
    Agent,
    Budget,
    BudgetExceeded,
    CallStarted,
    HabilisError,
    StoreError,
    UsageError,
    tool,
)
from habilis.errors import ContextOverflow
from habilis.store import Journal
from habilis.testing import ScriptedModel, call, serve

# Dies by SIGKILL just before or just after its nth write to the journal.
PROGRAM = """
import asyncio, itertools, os, sys
from habilis import Agent
from habilis.store import SqliteDatabase

def send(n: int):
    with open("sent", "a") as file:
        file.write(str(n))

moments, write = itertools.count(), SqliteDatabase.write

def maybe_die():
    if next(moments) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)

async def dying(*args, **options):
    maybe_die()
    written = await write(*args, **options)
    maybe_die()
    return written

SqliteDatabase.write = dying
Agent("chat:m", base_url=sys.argv[1], tools=[send], library=False).run_sync("go")
"""


def two_sends(request):
    return "done" if len(request.items) > 1 else [call("send", n=1), call("send", n=2)]


@pytest.mark.parametrize("moment", range(1, 14))
async def test_after_kill_9_at_any_step_nothing_runs_twice(moment):
    def send(n: int):
        with open("sent", "a") as file:
            file.write(str(n))

    with serve(ScriptedModel(*[two_sends] * 4)) as url:
        died = subprocess.run([sys.executable, "-c", PROGRAM, url, str(moment)])
        assert died.returncode == -signal.SIGKILL
        agent = Agent("chat:m", base_url=url, tools=[send], library=False)
        [(conversation,)] = await agent.runtime.database.read(
            "SELECT DISTINCT conversation FROM steps"
        )
        result = await agent.resume(conversation)
    sent = Path("sent").read_text()
    assert result.answer == "done" and len(result.calls) == 2
    for number, outcome in zip("12", result.calls, strict=True):
        assert sent.count(number) == 1 or (number not in sent and "unknown" in outcome.error)


async def interrupted(agent):
    events = agent.stream("go")
    conversation = (await anext(events)).conversation
    while not isinstance(await anext(events), CallStarted):
        pass
    await events.aclose()
    return conversation


@pytest.mark.parametrize("read_only", [True, False])
async def test_only_a_read_only_call_in_flight_is_run_again(read_only):
    runs = []

    @tool(read_only=read_only)
    async def work():
        runs.append(1)
        if len(runs) == 1:
            await asyncio.Event().wait()

    agent = Agent(ScriptedModel(call("work"), "ok"), tools=[work])
    result = await agent.resume(await interrupted(agent))
    assert len(runs) == 1 + read_only
    assert result.calls[0].error is None if read_only else "unknown" in result.calls[0].error


async def test_an_interrupted_conversation_can_simply_be_continued():
    async def stall():
        await asyncio.Event().wait()

    model = ScriptedModel([call("stall"), call("stall")], "hello")
    with serve(model) as url:
        agent = Agent("anthropic:m", base_url=url, api_key="key", tools=[stall])
        assert (
            await agent.run("never mind", conversation=await interrupted(agent))
        ).answer == "hello"
    assert "unknown" in model.requests[1].text and "was not run" in model.requests[1].text


def guarded(log):
    @tool(needs_approval=True)
    def pay(to: str):
        log.append(to)

    return pay


async def test_each_call_is_approved_on_its_own():
    paid = []
    model = ScriptedModel([call("pay", to=name) for name in "abc"], "ok")
    agent = Agent(model, tools=[guarded(paid)])
    paused = await agent.run("go")
    assert (paused.status, [each.call for each in paused.questions]) == (
        "paused",
        ["c1", "c2", "c3"],
    )
    assert 'pay(to="a")' in paused.questions[0].text
    with pytest.raises(UsageError, match="c9"):
        await agent.resume(paused.conversation, {"c9": "yes"})
    with pytest.raises(UsageError, match="waits on pay"):
        await Agent(model).resume(paused.conversation, {"c1": "yes"})
    again = await agent.resume(paused.conversation, {"c1": "no", "c2": "yes"})
    assert (paid, [each.call for each in again.questions]) == (["b"], ["c3"])
    done = await agent.resume(paused.conversation, {"c3": "yes"})
    assert paid == ["b", "c"] and "declined" in done.calls[0].error
    assert (await agent.resume(paused.conversation)).answer == "ok" and paid == ["b", "c"]


@pytest.mark.parametrize(
    ("answer", "runs"), [(True, 1), ("yes", 1), ("no", 0), (None, 0), ("sure", 0)]
)
async def test_only_a_clear_yes_approves(answer, runs):
    paid = []
    model = ScriptedModel(call("pay", to="a"), "ok")
    await Agent(model, tools=[guarded(paid)], approve=lambda _: answer).run("go")
    assert len(paid) == runs


async def test_an_overflow_compacts_and_keeps_what_matters():
    await add("is_leap", RIGHT, TESTS)
    Path("a.txt").write_text("x")

    def dump():
        return "filler " * 1500

    model = ScriptedModel(
        *[call("dump")] * 5, "first", "noted", ContextOverflow("too long"), "second"
    )
    agent = Agent(model, tools=[dump])
    conversation = (await agent.run("leap year?", files=["a.txt"])).conversation
    await agent.run("違う、税抜きで", conversation=conversation)
    assert (await agent.run("and now?", conversation=conversation)).answer == "second"
    before, after = model.requests[-2:]
    assert len(after.items) == 1 and len(after.text) < len(before.text) * 0.6
    for kept in ("is_leap(year: int)", "a.txt", "違う、税抜きで", "and now?"):
        assert kept in after.last


async def test_a_request_that_cannot_shrink_ends_in_the_overflow():
    with pytest.raises(ContextOverflow):
        await Agent(ScriptedModel(ContextOverflow("too long"))).run("x" * 5000)


async def test_another_model_starts_from_plain_text():
    conversation = (await Agent(ScriptedModel("I am one")).run("who?")).conversation
    other = ScriptedModel("two", name="other")
    await Agent(other).run("and you?", conversation=conversation)
    assert len(other.requests[0].items) == 1 and "You: I am one" in other.requests[0].last


async def test_a_writer_that_lost_its_place_cannot_write_again():
    agent = Agent(ScriptedModel("hi"))
    conversation = (await agent.run("go")).conversation
    stale, successor = [await Journal.load(agent.runtime.database, conversation) for _ in "ab"]
    await successor.save()
    for _ in range(2):
        with pytest.raises(StoreError, match="taken over"):
            await stale.save()


async def test_a_database_from_a_newer_release_is_refused_untouched(home):
    with closing(sqlite3.connect(home / "habilis.db")) as connection, connection:
        connection.execute("CREATE TABLE migrations (number)")
        connection.executemany("INSERT INTO migrations VALUES (?)", [(n,) for n in range(99)])
    before = (home / "habilis.db").read_bytes()
    with pytest.raises(StoreError, match="newer Habilis"):
        await Agent(ScriptedModel("hi")).run("go")
    assert (home / "habilis.db").read_bytes() == before


@pytest.mark.parametrize("answer", [True, False, "no"])
async def test_a_resumed_run_keeps_its_limits_and_stays_readable(answer):
    paid = []
    model = ScriptedModel(call("pay", to="a"), "So far.")
    paused = await Agent(model, tools=[guarded(paid)], max_rounds=1).run("go")
    later = Agent(model, tools=[guarded(paid)])
    await later.resume(paused.conversation, {"c1": answer})
    assert (await later.resume(paused.conversation)).cut_short
    assert not model.requests[1].use_tools and len(paid) == (answer is True)


async def test_a_resumed_run_keeps_its_budget_unless_it_is_given_another():
    model, tools = ScriptedModel(call("pay", to="a"), "Paid."), [guarded([])]
    paused = await Agent(model, tools=tools, budget=Budget(tokens=1)).run("go")
    with pytest.raises(BudgetExceeded):
        await Agent(model, tools=tools).resume(paused.conversation, {"c1": "yes"})
    with pytest.raises(BudgetExceeded):  # A limit of another kind does not lift it.
        await Agent(model, tools=tools, budget=Budget(seconds=60)).resume(paused.conversation)
    richer = Agent(model, tools=tools, budget=Budget(tokens=10**6))
    assert (await richer.resume(paused.conversation)).answer == "Paid."


@pytest.mark.parametrize("rounds", [24, 25])
async def test_a_round_limit_that_is_given_on_resume_holds_from_then_on(rounds):
    model, tools = ScriptedModel(call("pay", to="a"), call("pay", to="b"), "Paid."), [guarded([])]
    run = (await Agent(model, tools=tools, max_rounds=1).run("go")).conversation
    await Agent(model, tools=tools, max_rounds=rounds).resume(run, {"c1": "yes"})
    result = await Agent(model, tools=tools).resume(run, {"c2": "yes"})
    assert (result.answer, result.cut_short) == ("Paid.", False)


@pytest.mark.parametrize("step", [call("pay", to="a"), call("run_plan", code="pay('a')")])
async def test_an_exception_in_approve_fails_the_run_and_the_question_is_kept(step):
    def approve(question):
        raise KeyError("policy")

    paid, model = [], ScriptedModel(step, "Paid.")
    with pytest.raises(HabilisError) as failed:
        await Agent(model, tools=[guarded(paid)], approve=approve).run("go")
    assert isinstance(failed.value.__cause__, KeyError)
    assert (paid, len(model.requests)) == ([], 1)
    agent = Agent(model, tools=[guarded(paid)], approve=lambda question: True)
    assert (await agent.resume(failed.value.conversation)).answer == "Paid."
    assert len(paid) == 1


async def test_a_call_with_side_effects_is_synced_first_and_runs_share_a_sync(monkeypatch):
    log = []
    monkeypatch.setattr("habilis.store.sqlite._sync_file", lambda _: log.append("sync"))

    async def send():
        log.append("send")

    agents = [Agent(ScriptedModel(call("send"), "ok"), tools=[send]) for _ in range(3)]
    await asyncio.gather(*(agent.run("go") for agent in agents))
    assert log == ["sync", "send", "send", "send"]
