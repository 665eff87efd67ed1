"""Each figure counts what happened: unusable replies, lost requests and files sent whole."""

import asyncio
from contextlib import suppress
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import RIGHT, TESTS, add, direct, fenced, make_leap, runtime

from habilis import Agent, Budget, BudgetExceeded, Library, ModelError
from habilis.api.conversation_log import read_log
from habilis.batch import Batch, PromptTask, read_table
from habilis.entries import ContextOpened, RunRequested
from habilis.store import Journal
from habilis.testing import ScriptedModel, call
from habilis.transcript import Message, Usage
from habilis.web.page_stream import TurnReader

WASTED = Usage(1, 1000, 7)


class Wasteful(ScriptedModel):
    """Each reply follows one that was paid for and could not be used."""

    def open(self, system, tools):
        context = super().open(system, tools)
        usable = context.reply

        async def reply(**options):
            yield WASTED
            async for piece in usable(**options):
                yield piece

        context.reply = reply
        return context


class Silent(ScriptedModel):
    """Never replies. `waiting` counts the requests that it holds."""

    waiting = 0

    def open(self, system, tools):
        context = super().open(system, tools)

        async def reply(**options):
            self.waiting += 1
            yield await asyncio.Future()

        context.reply = reply
        return context


async def figures(conversation):
    """The usage and the unanswered requests, as the log and the page have them."""
    database = runtime().database
    log = await read_log(database, conversation)
    [turn] = TurnReader(await runtime().conversations.get(conversation), {}, 0).turns
    return {(each.usage, each.unanswered_requests) for each in (log, turn)}


def rows(number):
    Path("rows.csv").write_text("\n".join(["n", *map(str, range(number))]))
    return read_table(Path("rows.csv"), ["n"])


@pytest.mark.parametrize("reply", ["12 entries", ModelError("down")])
async def test_a_file_that_a_plan_gives_to_the_model_is_listed(reply, habilis):
    statement = Path("statement.txt").resolve()
    statement.write_text("1,000 yen\n" * 400)
    step = call("run_plan", code=f"answer(ask_model('How many?', file={str(statement)!r}))")
    with suppress(ModelError):
        await Agent(ScriptedModel(step, reply)).run("count", files=[statement])
    [listed] = habilis("log", "--json").json
    log = habilis("log", listed["conversation"], "--json").json
    [asked] = [step for step in log["runs"][0]["steps"] if step.get("role") == "plan"]
    assert asked["files"] == log["providers"][0]["files"] == [str(statement)]
    assert asked["characters"] > 4000
    assert log["unanswered_requests"] == (asked["reply"] is None) == isinstance(reply, ModelError)
    assert habilis("log", listed["conversation"]).out.count(str(statement)) >= 3


async def test_unusable_replies_are_in_the_result_the_log_and_the_page():
    writer, examiner = Wasteful(fenced(RIGHT)), ScriptedModel(fenced(TESTS))
    agent = Agent(Wasteful(make_leap(), "ok"), writer_model=writer, examiner_model=examiner)
    result = await agent.run("leap")
    assert result.usage.model_calls == 7
    assert await figures(result.conversation) == {(result.usage, 0)}
    library = agent.runtime.toolset
    built = (await library.store.require("is_leap")).origin.usage
    [tool] = await Library().stats()
    charted = sum(day.build_tokens for day in (await Library().daily_use(None, 0)).days)
    assert built.model_calls == 3
    assert tool.build_tokens == charted == built.input_tokens + built.output_tokens > 1007


@pytest.mark.parametrize("fault", [500, "during"])
async def test_an_outage_is_a_failure_and_a_failed_routine_avoids_no_build(fault, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    await add("is_leap", RIGHT)
    with inbox() as server:
        server.open()
        await add_post(server)
        keep = call("run_plan", code="is_leap(2024)\npost('a')", keep_as="report")
        await Agent(ScriptedModel(keep, "ok")).run("keep")
        server.faults.append(fault)
        assert (await direct("report", {})).status == "failed"
    found = {s.name: (s.uses, s.failures, s.reuses) for s in await Library().stats()}
    assert found == {"is_leap": (2, 0, 1), "post": (2, 1, 1), "report": (1, 1, 0)}


async def test_unusable_replies_are_in_a_batchs_total():
    batch = Batch(PromptTask(Agent(Wasteful("a", "b"), library=False), "{n}"), rows(2))
    await batch.run()
    assert (batch.usage.model_calls, batch.unanswered_requests) == (4, 0)


async def test_a_failed_request_stays_counted_after_a_resume():
    agent = Agent(ScriptedModel(ModelError("down"), "ok"))
    with pytest.raises(ModelError) as failed:
        await agent.run("hi")
    result = await agent.resume(failed.value.conversation)
    assert (result.usage.model_calls, result.unanswered_requests) == (1, 1)
    assert await figures(result.conversation) == {(result.usage, 1)}


async def test_the_request_of_a_killed_process_is_counted():
    journal = Journal(runtime().database)
    await journal.save(RunRequested("hi"), ContextOpened("scripted", "scripted", ""), Message("hi"))
    result = await Agent(ScriptedModel("ok")).resume(journal.conversation)
    assert await figures(result.conversation) == {(result.usage, 1)}


async def test_a_request_that_the_budget_held_back_is_not_counted():
    agent = Agent(ScriptedModel(call("find_tools", query="x")), budget=Budget(tokens=1))
    with pytest.raises(BudgetExceeded) as failed:
        await agent.run("hi")
    assert {lost for _, lost in await figures(failed.value.conversation)} == {0}


async def test_an_interrupted_batch_tells_of_the_requests_that_were_in_flight():
    model = Silent()
    first = Batch(PromptTask(Agent(model, library=False), "{n}"), rows(20))
    running = asyncio.create_task(first.run())
    async with asyncio.timeout(30):
        while model.waiting < 8:
            await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (first.usage.model_calls, first.unanswered_requests) == (0, 8)
    second = Batch(PromptTask(Agent(ScriptedModel(*["ok"] * 20), library=False), "{n}"), rows(20))
    await second.run()
    assert (second.usage.model_calls, second.unanswered_requests) == (20, 8)
