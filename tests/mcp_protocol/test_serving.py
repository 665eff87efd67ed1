"""The library as an MCP server, through the official client on both revisions."""

import base64
import os
import re
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from mcp_protocol.support import listening
from mcp_types import ElicitResult
from samples import NAIVE, RIGHT, TESTS, add, fenced, header, runtime
from sandbox.support import QuietHandler, serving
from starlette.applications import Starlette
from starlette.routing import Route

from habilis import Allow
from habilis.mcp_server import HttpApp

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
        self.reply(200, b"ordered")


@pytest.fixture
def shop():
    with serving(Counter) as server:
        server.host = f"127.0.0.1:{server.port}"
        server.source = header(hosts=[server.host]) + ORDER.replace("HOST", server.host)
        yield server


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
    stored = await runtime().library.require("is_leap")
    assert (stored.origin.author, stored.verdict.blind) == ("client", False)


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
    assert await runtime().library.all() == []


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
    assert (await runtime().library.require("order")).verdict.blind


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
