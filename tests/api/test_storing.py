"""What an agent stores, shares and releases."""

import gc
from pathlib import Path

import pytest
from samples import RIGHT, TESTS, add, fenced, make_leap, runtime, use

from habilis import Agent, Allow, File, UsageError, tool
from habilis.testing import ScriptedModel, call


@tool(needs_approval=True)
def receipt() -> File:
    return File("receipt.txt", "a private matter")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


async def test_conversations_are_listed_read_and_deleted():
    model = ScriptedModel(call("receipt"), "one", "two")
    agent = Agent(model, tools=[receipt], library=False, approve=lambda question: True)
    first, second = await agent.run("first"), await agent.run("second")
    listed = await agent.conversations.list()
    assert {(one.conversation, one.request) for one in listed} == {
        (first.conversation, "first"),
        (second.conversation, "second"),
    }
    [run] = agent.conversations.read_sync(first.conversation).runs
    assert (run.request, run.answer, run.status) == ("first", "one", "done")
    await agent.conversations.delete(first.conversation)
    assert [one.request for one in agent.conversations.list_sync()] == ["second"]
    assert not Path(first.artifacts[0]).exists()
    with pytest.raises(UsageError):
        await agent.conversations.read(first.conversation)


async def test_an_agent_that_stores_nothing_builds_pauses_and_resumes(team, home, monkeypatch):
    monkeypatch.setenv("HABILIS_HOME", str(home / "unmade"))
    steps = make_leap(), use("is_leap", year=2024), call("receipt"), "done"
    crew = team(
        *steps, writer=[fenced(RIGHT)], examiner=[fenced(TESTS)], tools=[receipt], store=False
    )
    async with crew.agent as agent:
        paused = await agent.run("go")
        result = await agent.resume(paused.conversation, {"c3": "yes"})
        assert result.calls[1].result is True
        assert Path(result.artifacts[0]).read_text() == "a private matter"
        assert len(await agent.conversations.list()) == 1
    assert list(home.iterdir()) == []
    assert not agent.runtime.home.exists()
    assert await agent.conversations.list() == []


def test_its_temporary_folder_goes_without_a_close():
    agent = Agent(ScriptedModel("hi"), store=False)
    agent.run_sync("hi")
    folder = agent.runtime.home
    assert folder.is_dir()
    del agent
    gc.collect()
    assert not folder.exists()


async def test_with_a_home_it_uses_the_library_and_leaves_none_of_its_words(home):
    await add("is_leap", RIGHT)
    model = ScriptedModel([use("is_leap", year=2024), call("receipt")], "done")
    async with Agent(model, tools=[receipt], store=False, home=home) as agent:
        result = await agent.run("a private matter: leap year?", approve=lambda question: True)
        assert result.calls[0].result is True
        assert result.artifacts
    assert [path for path in files_in(home) if b"private" in path.read_bytes()] == []
    assert await runtime().conversations.list(chats_only=True) == []


async def test_it_opens_the_users_home_to_no_tool(home):
    (home / "key").write_text("secret")
    agent = Agent(ScriptedModel(), store=False)
    for options in ({"files": [home / "key"]}, {"allow": Allow(read=(str(home.parent),))}):
        with pytest.raises(UsageError):
            await agent.run("go", **options)


async def test_agents_of_one_home_share_a_sandbox_until_the_last_is_closed(home):
    await add("is_leap", RIGHT)
    gc.collect()
    script = [use("is_leap", year=2024), "yes"] * 2
    one, other = Agent(ScriptedModel(*script)), Agent("chat:x", base_url="http://127.0.0.1:9/v1")
    assert one.runtime.database is other.runtime.database
    assert one.runtime.toolset.sandbox is other.runtime.toolset.sandbox

    def workspaces():
        return [path for path in (home / "cache" / "scratch").iterdir() if path.is_dir()]

    await one.run("2024?")
    await one.close()
    assert workspaces()
    await other.close()
    assert not workspaces()
    assert not (home / "habilis.db-wal").exists()
    with one:
        assert (await one.run("2024 again?")).calls[0].result is True
