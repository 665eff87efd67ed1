"""A server fails around a POST. No way in sends it again unless the person says so."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import add, direct, header
from ways import HELLO, WAYS, go, latest, working

from habilis import Agent, Allow
from habilis.gate.results import DECLINED, UNKNOWN
from habilis.library import stored_tool
from habilis.testing import ScriptedModel, call
from habilis.worker import QueuedAgent

TUNNEL = '''
import http.client, os

def post(text: str) -> None:
    """Post a report."""
    connection = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
    connection.set_tunnel("HOST")
    connection.request("POST", "/", text)
    assert connection.getresponse().status == 200
'''
TUNNEL_RAISING = "import urllib.error\n" + TUNNEL.replace(
    "assert connection.getresponse().status == 200",
    """if (status := connection.getresponse().status) != 200:
        raise urllib.error.HTTPError("HOST", status, "", None, None)""",
)


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with inbox() as server:
        yield server


@pytest.fixture(params=WAYS)
def way(request):
    if request.param == "worker":
        request.getfixturevalue("postgres")
    return request.param


async def prepare(way, server):
    await add_post(server)
    if way == "routine":
        keep = call("run_plan", code='post("hello")', keep_as="report")
        server.open()
        await Agent(ScriptedModel(keep, "ok")).run("keep")
        server.posts = 0


async def killed(way, server):
    """Begin in another process, which is killed while the server holds its POST."""
    arrived, dead = threading.Event(), threading.Event()
    server.faults.append(lambda: (arrived.set(), dead.wait(60)))
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ways", way, server.host),
        env=os.environ | {"PYTHONPATH": paths},
        start_new_session=True,
    )
    try:
        assert await asyncio.to_thread(arrived.wait, 60)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        dead.set()


async def resume(way, answers):
    journal = await latest()
    if way == "worker":
        async with working():
            return await QueuedAgent().resume(journal.conversation, answers)
    return await Agent(ScriptedModel("ok")).resume(journal.conversation, answers)


async def test_a_post_that_never_left_is_sent_without_a_question(way, server):
    await prepare(way, server)
    server.close()
    await go(way, host=server.host)
    failed = [call for call in (await latest()).calls if call.name == "post"]
    assert {(call.error_kind, call.may_have_run) for call in failed} == {("outage", False)}
    server.open()
    await go(way, await latest(), server.host)
    assert ((await latest()).ended.status, server.posts) == ("done", 1)


@pytest.mark.parametrize("fault", ["during", 500, "kill"])
async def test_a_post_that_may_have_arrived_is_repeated_only_after_a_yes(way, server, fault):
    await prepare(way, server)
    server.open()
    if fault == "kill":
        await killed(way, server)
    else:
        server.faults.append(fault)
        await go(way, host=server.host)
    for _ in range(2):
        await go(way, await latest(), server.host)
        assert server.posts == 1
    if way == "batch":  # A batch leaves such a row alone, for `habilis resume`.
        await resume(way, {})
    [question] = (await latest()).ended.questions
    assert server.posts == 1
    assert (await resume(way, {question.call: "yes"})).status == "done"
    assert server.posts == 2


async def test_a_failure_inside_a_tunnel_is_in_doubt(server):
    """As with HTTPS, the proxy cannot read the reply."""
    source = header(hosts=[server.host]) + TUNNEL.replace("HOST", server.host)
    await add("post", source, allow=Allow(hosts=(server.host,)))
    assert not (await direct("post", HELLO)).calls[0].may_have_run
    server.open()
    server.faults.append(500)
    assert (await direct("post", HELLO)).calls[0].in_doubt
    assert server.posts == 1


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("read_only", "expected"), [(True, (2, None, False)), (False, (1, "outage", True))]
)
async def test_an_outage_inside_a_tunnel_repeats_only_a_read_only_tool(
    server, monkeypatch, status, read_only, expected
):
    monkeypatch.setattr(stored_tool, "RETRY_SECONDS", (0, 0, 0))
    source = TUNNEL_RAISING.replace("HOST", server.host)
    declared = header(hosts=[server.host], **({"read_only": True} if read_only else {}))
    await add("post", declared + source, allow=Allow(hosts=(server.host,)))
    server.open()
    server.faults.append(status)
    [made] = (await direct("post", HELLO)).calls
    assert (server.posts, made.error_kind, made.in_doubt) == expected


async def test_a_plan_may_catch_a_refusal_but_not_send_it_again(server):
    server.open()
    server.faults.append(429)
    await go("bot", host=server.host)
    journal = await latest()
    [refused] = journal.calls
    assert (refused.sent, refused.in_doubt) == (True, False)
    assert (journal.ended.status, server.posts) == ("paused", 1)


@pytest.mark.parametrize("words", [DECLINED, UNKNOWN])
async def test_an_error_that_quotes_a_grave_one_is_ordinary(words):
    def quote() -> None:
        raise ValueError(words)

    code = "try:\n    quote()\nexcept Exception:\n    answer('caught')"
    agent = Agent(ScriptedModel(call("run_plan", code=code)), tools=[quote], library=False)
    assert (await agent.run("go")).answer == "caught"
    assert (await latest()).fatal == {}


@pytest.mark.parametrize(("failures", "status"), [(3, "done"), (4, "failed")])
async def test_a_read_only_tool_is_tried_again_after_an_outage(
    server, monkeypatch, failures, status
):
    monkeypatch.setattr(stored_tool, "RETRY_SECONDS", (0, 0, 0))
    await add_post(server, read_only=True)
    server.open()
    server.faults += ["during", *[503] * (failures - 1)]
    result = await direct("post", HELLO)
    assert (result.status, server.posts, result.calls[0].may_have_run) == (status, 4, False)


async def test_a_read_only_tool_is_not_tried_again_after_its_own_error(server):
    await add_post(server, read_only=True)
    server.open()
    server.faults.append(404)
    [failed] = (await direct("post", HELLO)).calls
    assert (failed.error_kind, server.posts) == ("error", 1)
