"""The library as an MCP server, through the official client on both revisions."""

import asyncio
import base64
import json
import os
import re
import shlex
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp_protocol.support import eventually, listening
from mcp_types import ElicitResult
from samples import NAIVE, RIGHT, TESTS, add, fenced, header, runtime
from sandbox.support import QuietHandler, serving
from starlette.applications import Starlette
from starlette.routing import Route

from habilis import Allow
from habilis.arguments import OBJECT
from habilis.errors import ModelError
from habilis.mcp_server import HttpApp, calls
from habilis.mcp_server.server import STILL_RUNNING
from habilis.store import Journal, conversations

REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
on_both = pytest.mark.parametrize("mode", REVISIONS)
ORDER = '''
import urllib.request

def fetch(item):
    return urllib.request.urlopen(f"http://HOST/{item}").read().decode()

def order(item: str) -> str:
    """Order an item."""
    return fetch(item).upper()
'''
ORDER_TESTS = """
from order import order
import pytest

@pytest.mark.parametrize("reply", ["a", "b"])
def test_order(monkeypatch, reply):
    monkeypatch.setattr("order.fetch", lambda item: reply)
    assert order("tea") == reply.upper()
"""
TEA = {"name": "order", "arguments": {"item": "tea"}}


class Counter(QuietHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.server.open.wait(30)
        self.reply(200, b"ordered")


@pytest.fixture
def shop():
    with serving(Counter) as server:
        server.host = f"127.0.0.1:{server.port}"
        server.source = header(hosts=[server.host]) + ORDER.replace("HOST", server.host)
        server.open = threading.Event()
        server.open.set()
        yield server
        server.open.set()


@pytest.fixture
async def stocked(shop):
    await add("order", shop.source, ORDER_TESTS, allow=Allow(hosts=(shop.host,)))
    return shop


@asynccontextmanager
async def over_http(mode="auto", person=None, allow=None):
    mcp = HttpApp(runtime(), allow)
    with listening(Starlette(routes=[Route("/mcp", mcp)], lifespan=mcp.lifespan)) as url:
        async with Client(url, mode=mode, elicitation_callback=person) as client:
            yield client


def over_stdio(mode, *flags, person=None):
    arguments = ["-m", "habilis", "mcp", *flags]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    return Client(server, mode=mode, elicitation_callback=person)


class Person:
    """Each answer is a choice in the form, or a whole reply."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, context, form):
        self.asked.append(form.message)
        answer = self.answers.pop(0)
        chosen = isinstance(answer, str)
        return ElicitResult(action="accept", content={"allow": answer}) if chosen else answer


def text_of(reply, failed=False):
    assert reply.is_error is failed, reply
    return reply.content[0].text


def command_in(reply):
    return shlex.split(re.search(r"(?m)^  habilis (resume .*)", text_of(reply, failed=True))[1])


@on_both
async def test_a_host_adds_finds_and_uses_tools_with_no_model(mode, shop, caplog):
    person = Person("yes")
    async with over_stdio(mode, f"--allow-host={shop.host}", person=person) as client:
        assert client.protocol_version == REVISIONS[mode]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["find_tools", "use_tool", "add_tool"]
        source, tests, _ = re.findall(r"(?s)```python\n(.*?)```", tools["add_tool"].description)
        noisy = f"{source}\nprint('not protocol')"
        added = await client.call_tool("add_tool", {"source": noisy, "tests": tests})
        assert "1 of 1 passed" in text_of(added)
        found = await client.call_tool("find_tools", {"query": "leap year"})
        assert text_of(found).startswith("is_leap(year: int) -> bool")
        used = await client.call_tool("use_tool", {"name": "is_leap", "arguments": {"year": 2100}})
        assert text_of(used) == "false"
        text_of(await client.call_tool("add_tool", {"source": shop.source, "tests": ORDER_TESTS}))
        assert text_of(await client.call_tool("use_tool", TEA)) == "ORDERED"
    assert [asked[:22] for asked in person.asked] == ['Run order(item="tea")?']
    assert "Failed to parse" not in caplog.text
    stored = await runtime().toolset.store.require("is_leap")
    assert (stored.origin.author, stored.verdict.blind) == ("client", False)


@on_both
async def test_a_host_sees_free_form_objects_as_an_agents_model_does(mode, served):
    served()
    async with over_http(mode) as client:
        tools = (await client.list_tools()).tools
    fields = {tool.name: tool.input_schema["properties"] for tool in tools}
    assert fields["use_tool"]["arguments"] == OBJECT
    assert fields["make_tool"]["first_call"] == OBJECT


async def test_nothing_is_admitted_without_passing_tests():
    untested = {"name": "is_leap", "source": RIGHT}
    cases = [
        ("add_tool", {"source": RIGHT}, '"tests" is a required'),
        ("add_tool", {"source": RIGHT, "tests": " "}, "without tests"),
        ("add_tool", {"source": NAIVE, "tests": TESTS}, "test_century"),
        ("add_tool", {"source": "def (", "tests": TESTS}, "not valid Python"),
        ("add_tool", {"source": "x = 1", "tests": TESTS}, "one public function"),
        ("use_tool", {"name": "add_tool", "arguments": untested}, "built-in"),
        ("use_tool", {"name": "is_leap"}, "no tool named"),
    ]
    async with over_http() as client:
        for tool, arguments, said in cases:
            assert said in text_of(await client.call_tool(tool, arguments), failed=True)
    assert await runtime().toolset.store.all() == []


@on_both
async def test_the_person_is_asked_and_each_call_runs_once(mode, shop):
    dismissed, unread = ElicitResult(action="cancel"), ElicitResult(action="accept", content={})
    declined = ElicitResult(action="decline")
    person = Person("yes", declined, "no", dismissed, unread, "yes", "always")
    async with over_http(mode, person) as client:
        text_of(await client.call_tool("add_tool", {"source": shop.source, "tests": ORDER_TESTS}))
        assert shop.host in person.asked[0] and "def fetch" in person.asked[0]
        for said in ("declined", "declined", "habilis resume", "habilis resume"):
            assert said in text_of(await client.call_tool("use_tool", TEA), failed=True)
        assert shop.seen == []
        for _ in range(3):
            assert text_of(await client.call_tool("use_tool", TEA)) == "ORDERED"
    assert shop.seen == ["/tea"] * 3 and person.answers == []


async def test_an_answer_counts_once_and_only_for_the_call_it_was_asked_about(stocked):
    async with over_http(person=Person()) as client:

        async def send(arguments, **more):
            send = client.session.call_tool
            return await send("use_tool", arguments, allow_input_required=True, **more)

        asked = await send(TEA | {"allow": "yes"})
        yes = dict.fromkeys(
            asked.input_requests, ElicitResult(action="accept", content={"allow": "yes"})
        )
        asked = await send(TEA, input_responses=yes)
        answer = {"input_responses": yes, "request_state": asked.request_state}
        with pytest.raises(MCPError, match="requestState"):
            await send({"name": "order", "arguments": {"item": "gold"}}, **answer)
        assert stocked.seen == []
        assert [text_of(await send(TEA, **answer)) for _ in range(2)] == ["ORDERED"] * 2
    assert stocked.seen == ["/tea"]


@on_both
async def test_without_forms_the_command_works_and_nothing_runs_twice(
    mode, shop, habilis, monkeypatch
):
    calls = [("add_tool", {"source": shop.source, "tests": ORDER_TESTS}), ("use_tool", TEA)]
    async with over_http(mode) as client:
        monkeypatch.setenv("HABILIS_HOME", "the-terminal-has-another")
        for each, said in zip(calls, ["2 of 2 passed", "ORDERED"], strict=True):
            command = command_in(await client.call_tool(*each))
            assert command_in(await client.call_tool(*each)) == command
            assert habilis(*command).code == 0
            assert said in text_of(await client.call_tool(*each))
        assert command_in(await client.call_tool("use_tool", TEA)) != command
    assert shop.seen == ["/tea"]


def order_from(shop):
    order = {"name": "order", "signature": "(item: str) -> str", "requirement": "Order an item."}
    return order | {"needs": {"hosts": [shop.host]}, "first_call": {"item": "tea"}}


@on_both
async def test_with_a_model_tools_are_made_blind_and_written_once(mode, shop, served):
    served(writer=[fenced(shop.source)], examiner=[fenced(ORDER_TESTS)])
    person, stages = Person("yes", "yes"), []

    async def on_progress(progress, total, message):
        stages.append(message)

    async with over_http(mode, person) as client:
        assert {"make_tool", "fix_tool"} < {tool.name for tool in (await client.list_tools()).tools}
        made = await client.call_tool("make_tool", order_from(shop), progress_callback=on_progress)
    assert "ORDERED" in text_of(made) and shop.seen == ["/tea"] and person.answers == []
    assert any("writing" in stage for stage in stages)
    assert (await runtime().toolset.store.require("order")).verdict.blind


async def test_the_command_finishes_a_paused_build(shop, served, habilis, monkeypatch):
    served(writer=[fenced(shop.source)], examiner=[fenced(ORDER_TESTS)])
    async with over_http() as client:
        for name in ("MODEL", "BASE_URL", "WRITER_MODEL", "EXAMINER_MODEL"):
            monkeypatch.delenv(f"HABILIS_{name}")
        for code in (3, 0):  # For the host, and then for the first call.
            paused = await client.call_tool("make_tool", order_from(shop))
            assert habilis(*command_in(paused)).code == code
        assert "ORDERED" in text_of(await client.call_tool("make_tool", order_from(shop)))
    assert shop.seen == ["/tea"]


LEAP = {"name": "is_leap", "signature": "(year: int) -> bool", "requirement": "A leap year?"}


@pytest.fixture
def slow_writer(served):
    """A writer that gives its `draft`, once, when `release` is set."""

    def write(request):
        writer.release.wait(30)
        return writer.draft

    _, writer, examiner = served(writer=[write], examiner=[fenced(TESTS)])
    writer.release, writer.draft, writer.examiner = threading.Event(), fenced(RIGHT), examiner
    yield writer
    writer.release.set()


async def until(holds):
    await asyncio.to_thread(eventually, holds)


async def latest_ending():
    """Wait for the newest conversation to end, and return how it did."""
    async with asyncio.timeout(30):
        while True:
            [newest] = await conversations.recent(runtime().database, 1)
            if ended := (await Journal.load(runtime().database, newest.conversation)).ended:
                return ended
            await asyncio.sleep(0.05)


@on_both
@pytest.mark.parametrize("connect", [over_http, over_stdio])
async def test_a_build_outlives_the_hosts_timeout_and_is_paid_for_once(mode, connect, slow_writer):
    async with connect(mode) as client:
        for _ in range(2):
            with pytest.raises(MCPError, match="timed out"):
                await client.call_tool("make_tool", LEAP, read_timeout_seconds=0.3)
            await until(lambda: slow_writer.requests)
        joined = asyncio.create_task(client.call_tool("make_tool", dict(reversed(LEAP.items()))))
        await client.list_tools()
        slow_writer.release.set()
        assert "4 of 4 passed" in text_of(await joined)
    assert (len(slow_writer.requests), len(slow_writer.examiner.requests)) == (1, 1)


@on_both
async def test_a_long_build_reports_progress_and_answers_in_time(mode, slow_writer, monkeypatch):
    monkeypatch.setattr(calls, "WAIT_SECONDS", 0.5)
    monkeypatch.setattr(calls, "PROGRESS_SECONDS", 0.05)
    order, ticks = LEAP | {"first_call": {"year": 2000}}, []

    async def on_progress(progress, total, message):
        ticks.append(progress)

    async with over_http(mode) as client:
        waiting = await client.call_tool("make_tool", order, progress_callback=on_progress)
        assert text_of(waiting, failed=True) == STILL_RUNNING
        assert len(ticks) >= 4
        assert ticks == sorted(set(ticks))
        slow_writer.release.set()
        assert (await latest_ending()).status == "done"
        made = await client.call_tool("make_tool", order)
    assert json.loads(text_of(made))["result"] is True
    assert len(await conversations.recent(runtime().database, 9)) == 1


async def test_a_build_that_failed_unwatched_says_why_once(slow_writer, monkeypatch):
    monkeypatch.setattr(calls, "WAIT_SECONDS", 0.05)
    slow_writer.draft = ModelError("The writer is down.")
    async with over_http() as client:
        await client.call_tool("make_tool", LEAP)
        slow_writer.release.set()
        assert (await latest_ending()).status == "failed"
        assert "writer is down" in text_of(await client.call_tool("make_tool", LEAP), failed=True)
        await client.call_tool("make_tool", LEAP)
        await until(lambda: len(slow_writer.requests) == 2)


async def test_stopping_the_server_interrupts_a_build(slow_writer, monkeypatch):
    monkeypatch.setattr(calls, "WAIT_SECONDS", 0.05)
    async with over_http() as client:
        await client.call_tool("make_tool", LEAP)
        await until(lambda: slow_writer.requests)
    assert (await latest_ending()).reason == "interrupted"


@on_both
async def test_long_calls_that_were_approved_are_joined_and_run_once(mode, stocked, monkeypatch):
    stocked.open.clear()
    monkeypatch.setattr(calls, "WAIT_SECONDS", 1.5)
    async with over_http(mode, Person("yes", "yes")) as client:
        waiting = await asyncio.gather(*(client.call_tool("use_tool", TEA) for _ in range(2)))
        assert [text_of(reply, failed=True) for reply in waiting] == [STILL_RUNNING] * 2
        monkeypatch.setattr(calls, "WAIT_SECONDS", 30)
        stocked.open.set()
        for _ in range(2):
            assert text_of(await client.call_tool("use_tool", TEA)) == "ORDERED"
    assert stocked.seen == ["/tea"] * 2


async def test_equal_calls_of_a_tool_each_run_and_cancelling_stops_one(stocked):
    stocked.open.clear()
    async with over_http(person=Person("yes", "yes")) as client:
        first = asyncio.create_task(client.call_tool("use_tool", TEA))
        await until(lambda: stocked.seen == ["/tea"])
        second = asyncio.create_task(client.call_tool("use_tool", TEA))
        await until(lambda: stocked.seen == ["/tea"] * 2)
        second.cancel()
        assert (await latest_ending()).reason == "interrupted"
        stocked.open.set()
        assert text_of(await first) == "ORDERED"


DRAW = '''
from pathlib import Path

def draw(size: int) -> Path:
    """Draw."""
    Path("notes.csv").write_text("a,b")
    Path("chart.png").write_bytes(b"\\x89PNG" * size)
    return Path("chart.png")
'''
WEIGH = '''
from pathlib import Path

def weigh(file: Path) -> str:
    """A mark for each byte."""
    return "#" * len(file.read_bytes())
'''


async def test_files_come_back_and_only_those_made_or_granted_go_in():
    await add("draw", DRAW)
    await add("weigh", WEIGH)
    granted, private = Path("granted.txt").resolve(), Path("private.txt").resolve()
    granted.write_text("x" * 50_000)
    private.write_text("x")
    async with over_http(allow=Allow(read=(str(granted),))) as client:

        async def use(name, **arguments):
            return await client.call_tool("use_tool", {"name": name, "arguments": arguments})

        drawn = await use("draw", size=2)
        parts = {part.type: part for part in drawn.content}
        assert base64.b64decode(parts["image"].data) == b"\x89PNG" * 2
        assert parts["resource"].resource.text == "a,b"
        assert text_of(await use("weigh", file=text_of(drawn).split("\n")[0])) == "#" * 8
        assert "not attached" in text_of(await use("weigh", file=str(private)), failed=True)
        preview = text_of(await use("weigh", file=str(granted)))
    whole = Path(re.search(r"Files made: (.*)\]", preview)[1])
    assert len(preview) < 5000 and whole.read_text() == "#" * 50_000


ALBUM = '''
from pathlib import Path

def album(sizes: list[int]) -> None:
    """Draw several pictures."""
    for number, size in enumerate(sizes):
        Path(f"{number}.png").write_bytes(b"x" * size)
'''


async def test_a_result_with_images_stays_under_a_megabyte():
    await add("album", ALBUM)
    order = {"name": "album", "arguments": {"sizes": [2_000_000, 400_000, 400_000, 250_000]}}
    async with over_http() as client:
        reply = await client.call_tool("use_tool", order)
    images = [len(base64.b64decode(part.data)) for part in reply.content if part.type == "image"]
    assert images == [400_000, 250_000]
    assert len(reply.model_dump_json()) < 2**20
    assert re.findall(r"(\d)\.png", text_of(reply)) == list("0123")
