"""A run that paused through any way in is carried on through any other.

Each pauses in the toolset `keiri`, and is resumed by something that is set to the default one.
A batch and an MCP host resume only their own calls, so they collect what was done elsewhere.
"""

import asyncio
import json
import os
import re
import shlex
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import RIGHT, TESTS, fenced, header, make_leap, runtime, use
from ways import HELLO, command, go, latest, mcp_host, working
from web.support import running

from habilis import Agent
from habilis.testing import ScriptedModel, call
from habilis.worker import QueuedAgent

POST = use("post", **HELLO)
KEEP = call("run_plan", code='post("hello")', keep_as="report")


@pytest.fixture
async def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HABILIS_TOOLSET", "keiri")
    with inbox() as server:
        server.open()
        yield server


async def pause_python():
    await Agent().run("post")


async def pause_bot():
    Path("clerk.json").write_text('{"prompt": "You are a clerk.", "library": "keiri"}')
    await Agent.from_bot("clerk.json").run("post")


async def pause_cli():
    await command("run", "post")


async def pause_page():
    with running({}) as api:
        api.ask("post")


async def pause_batch():
    Path("rows.csv").write_text("text\nhello\n")
    await command("batch", "rows.csv", "--prompt", "post {text}")


async def pause_mcp():
    await go("mcp")


async def pause_worker():
    async with working(agent=Agent()):
        await QueuedAgent().run("post")


async def resume_python(conversation, question):
    await Agent().resume(conversation, {question.call: "yes"})


async def resume_cli(conversation, question):
    await command("resume", conversation, "--approve", question.call)


async def resume_page(conversation, question):
    answer = {"call": question.call, "topic": question.topic, "answer": "yes"}
    with running({}) as api:
        body = {"answers": [answer], "wait": True}
        path = f"/api/conversations/{conversation}/resume"
        assert (await asyncio.to_thread(api.post, path, json=body)).is_success


async def resume_worker(conversation, question):
    await command("resume", conversation, "--queue", "--approve", question.call)


PAUSES = [pause_python, pause_bot, pause_cli, pause_page, pause_batch, pause_mcp, pause_worker]
RESUMES = [resume_python, resume_cli, resume_page, resume_worker]


@pytest.mark.parametrize("resume", RESUMES)
@pytest.mark.parametrize("pause", PAUSES)
async def test_a_paused_run_resumes(pause, resume, server, served, request, monkeypatch):
    if has_queue := pause is pause_worker or resume is resume_worker:
        request.getfixturevalue("postgres")
    await add_post(server, always=False)
    model, *_ = served(*[POST] * (pause is not pause_mcp), "ok")
    await pause()
    paused = await latest()
    [question] = paused.ended.questions
    monkeypatch.delenv("HABILIS_TOOLSET")
    if has_queue:
        bot = "clerk.json" if pause is pause_bot else None
        async with working(agent=Agent.from_bot(bot) if bot else Agent(toolset="keiri")):
            await resume(paused.conversation, question)
    else:
        await resume(paused.conversation, question)
    done = await latest()
    assert (done.conversation, done.ended.status) == (paused.conversation, "done")
    assert ([made.result for made in done.calls], server.posts) == (["posted"], 1)
    if pause is pause_bot:
        assert "You are a clerk." in model.requests[-1].system
    if pause is pause_batch:
        monkeypatch.setenv("HABILIS_TOOLSET", "keiri")
        printed = await command("batch", "rows.csv", "--prompt", "post {text}")
        assert (json.loads(printed.splitlines()[0])["status"], server.posts) == ("done", 1)


async def test_a_build_is_stored_in_the_toolset_that_it_paused_in(team):
    source = header(secrets=["SHOP_KEY"]) + RIGHT
    crew = team(make_leap(), writer=[fenced(source)], examiner=[fenced(TESTS)], toolset="keiri")
    paused = await crew.agent.run("leap")
    result = await team("ok").agent.resume(paused.conversation, {"c1": "yes"})
    assert result.calls[0].error is None
    assert await crew.agent.runtime.toolset.store.find("is_leap")
    assert await runtime().toolset.store.find("is_leap") is None


async def test_the_command_that_a_host_is_given_names_the_database(postgres, server, monkeypatch):
    await add_post(server, always=False)
    password = re.search(r":(\w+)@", postgres)[1]
    async with mcp_host() as client:
        order = {"name": "post", "arguments": HELLO}
        told = (await client.call_tool("use_tool", order)).content[0].text
        assert password not in told
        with monkeypatch.context() as terminal:
            terminal.delenv("HABILIS_DATABASE_URL")
            terminal.delenv("HABILIS_TOOLSET")
            terminal.setenv("PGPASSWORD", password)
            await command(*shlex.split(re.search(r"(?m)^  habilis (.*)", told)[1]))
        assert (await client.call_tool("use_tool", order)).content[0].text == "posted"
    assert server.posts == 1


async def test_the_command_for_a_failed_routine_names_the_database(postgres, server, monkeypatch):
    await add_post(server)
    await Agent(ScriptedModel(KEEP, "ok")).run("keep")
    server.close()
    monkeypatch.delenv("HABILIS_DATABASE_URL")
    monkeypatch.setenv("PGPASSWORD", re.search(r":(\w+)@", postgres)[1])
    told = await command("tools", "run", "report", "--database-url", postgres)
    server.open()
    await command(*shlex.split(told.rpartition(": habilis ")[2]))
    assert server.posts == 2
