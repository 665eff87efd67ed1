"""MCP servers as an agent's tools, against servers that each test starts."""

import gc
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp.server.mcpserver import MCPServer
from mcp_protocol.shop_server import PNG, shop
from mcp_protocol.support import eventually, listening, plain_server
from samples import add, use
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from habilis import Agent
from habilis.errors import UsageError
from habilis.events import Notice
from habilis.testing import ScriptedModel, call

HERE = Path(__file__).parent


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


@pytest.fixture
def plain(log):
    return partial(plain_server, log)


def agent_with(servers, *steps, **options):
    return Agent(ScriptedModel(*steps), mcp_servers=servers, **options)


def each_alone(*calls):
    """Steps for one run to each call."""
    return [step for each in calls for step in (each, "ok")]


def only_call(agent):
    [finished] = agent.run_sync("go").calls
    return finished


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] in (b"", b"Z")


async def offered(agent, query):
    return {offer.name: offer.line for offer in await agent.catalog.search(query)}


@pytest.mark.parametrize(("flags", "revision"), [([], "2026-07-28"), (["old"], "2025-11-25")])
async def test_paged_tools_are_found_called_in_plans_and_followed(log, flags, revision):
    entry = {"command": sys.executable, "args": [str(HERE / "shop_server.py"), str(log), *flags]}
    agent = agent_with({"my-shop": entry | {"trust": True}})
    await agent.catalog.find("my_shop__whoami")  # However long the server takes to start.
    [price] = [
        name for name in await offered(agent, "price in yen") if name != "my_shop__price_get"
    ]
    assert "my_shop__umbrella" not in await offered(agent, "umbrella")
    gossip = (await offered(agent, "gossip"))["my_shop__wordy"]
    assert len(gossip) < 400 and "</context>" not in gossip and "\n" not in gossip

    plan = f"my_shop__grow()\nanswer(str({price}('tea') * 2) + my_shop__whoami()['revision'])"
    others = [use(f"my_shop__{name}") for name in ("price_get", "use_tool", "photo", "refuse")]
    agent = agent_with({"my-shop": entry | {"trust": True}}, *others, call("run_plan", code=plan))
    result = await agent.run("go")
    assert result.answer == f"240{revision}"
    assert [each.result or each.error for each in result.calls[:4]] == [
        *("price_get ran", "use_tool ran", "photo ran", "Shut")
    ]
    [photo] = map(Path, result.artifacts)
    assert photo.suffix == ".png" and photo.read_bytes() == PNG
    assert "my_shop__umbrella" in await offered(agent, "umbrella")


def test_http_with_headers_and_a_server_that_goes_away(log, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "open-sesame")
    with listening(shop(log).streamable_http_app()) as url:
        entry = {"url": url, "headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}, "trust": True}
        agent = agent_with({"shop": entry}, *each_alone(*[use("shop__whoami")] * 3))
        assert only_call(agent).result["headers"]["authorization"] == "Bearer open-sesame"
    assert "The MCP server shop" in only_call(agent).error
    with listening(shop(log).streamable_http_app(), urlsplit(url).port):
        assert only_call(agent).error is None
    assert log.read_text().split() == ["whoami"] * 2


def test_an_http_refusal_gives_its_status():
    with listening(Starlette()) as url:
        assert "HTTP 404" in only_call(agent_with({"s": {"url": url}}, use("s__x"), "ok")).error


@pytest.mark.parametrize("kind", ["http", "sse"])
@pytest.mark.parametrize(("status", "advised"), [(401, True), (500, False)])
def test_a_server_that_wants_sign_in_gets_advice(kind, status, advised):
    with listening(Starlette(routes=[Route("/mcp", Response(status_code=status))])) as url:
        error = only_call(agent_with({"s": {"type": kind, "url": url}}, use("s__x"), "ok")).error
    assert ("mcp-remote" in error) is advised


async def test_a_call_that_a_gateway_fails_is_not_repeated_unasked():
    server, paid = MCPServer("bank"), []

    @server.tool()
    def pay() -> str:
        paid.append(1)
        return "paid"

    app = server.streamable_http_app()

    async def gateway(scope, receive, send):
        """Passes each request on, and answers 504 to the call."""
        is_call = (b"mcp-method", b"tools/call") in scope.get("headers", ())
        await app(scope, receive, discard if is_call else send)
        if is_call:
            await Response(status_code=504)(scope, receive, send)

    async def discard(message):
        pass

    with listening(gateway) as url:
        agent = agent_with({"s": {"url": url, "trust": True}}, use("s__pay"), use("s__pay"))
        result = await agent.run("pay")
    assert (result.calls[0].in_doubt, result.status, paid) == (True, "paused", [1])


async def test_a_tool_that_runs_only_as_a_task_is_left_out(plain):
    catalog = agent_with({"s": plain(env={"TASKS": "1"})}).catalog
    assert await catalog.find("s__optional")
    assert await catalog.find("s__required") is None


def test_a_server_inherits_network_and_locale_settings_but_no_keys(plain, monkeypatch):
    settings = {
        "https_proxy": "http://127.0.0.1:1",
        "NO_PROXY": "localhost",
        "NODE_EXTRA_CA_CERTS": "/ca.pem",
        "REQUESTS_CA_BUNDLE": "/ca.pem",
        "LANG": "C.UTF-8",
        "LC_TIME": "C",
        "TZ": "Asia/Tokyo",
    }
    for name, value in (settings | {"SHOP_KEY": "secret"}).items():
        monkeypatch.setenv(name, value)
    agent = agent_with({"s": plain(trust=True, env={"LC_TIME": "POSIX"})}, use("s__whoami"), "ok")
    seen = only_call(agent).result["env"]
    assert {name: seen.get(name) for name in settings} == settings | {"LC_TIME": "POSIX"}
    assert "SHOP_KEY" not in seen


def test_a_proxys_password_stays_out_of_a_servers_errors(plain, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:open-sesame@127.0.0.1:1")
    server = plain(args=["-c", "import os; exit(os.environ['HTTPS_PROXY'])"])
    assert "http://***127.0.0.1:1" in only_call(agent_with({"s": server}, use("s__x"), "ok")).error


def test_the_older_sse_transport():
    server = MCPServer("adder")
    server.add_tool(lambda a: a * 2, name="double")
    with listening(server.sse_app(sse_path="/mcp")) as url:
        entry = {"type": "sse", "url": url, "trust": True}
        agent = agent_with({"s": entry}, use("s__double", a="ha"), "ok")
        assert only_call(agent).result == "haha"
        del agent  # The SDK's server leaks a stream if it is stopped with a client connected.
        gc.collect()


def test_a_server_that_died_between_calls_costs_no_call(plain):
    agent = agent_with({"s": plain(trust=True)}, *each_alone(*[use("s__whoami")] * 2))
    pid = only_call(agent).result["pid"]
    keeper = os.getpgid(pid)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(keeper))
    assert only_call(agent).result["pid"] != pid


def test_the_command_pauses_and_remembers_always(plain, served, habilis, monkeypatch):
    served(*[call("run_plan", code="answer(s__echo('hi'))")] * 2)
    monkeypatch.setenv("HABILIS_MCP_SERVERS", json.dumps({"s": plain()}))
    paused = habilis("run", "echo hi", "--json").json
    [question] = paused["questions"]
    assert habilis("resume", paused["conversation"], "--always", question["call"]).code == 0
    assert habilis("run", "echo hi", "--json").json["answer"] == "hi"


async def test_servers_stay_apart_and_take_no_other_tools_name(plain):
    def a__die() -> str:
        """The agent's own."""
        return "own"

    await add("a__echo", 'def a__echo(text: str) -> str:\n    """Stored."""\n    return "stored"')
    servers = {name: plain(trust=True, env={"WHO": name}) for name in ("a", "b")}
    steps = use("a__whoami"), use("b__whoami"), use("a__die"), use("a__echo", text="x"), "ok"
    agent = agent_with(servers, *steps, tools=[a__die])
    first, second, own, stored = (each.result for each in (await agent.run("go")).calls)
    assert (first["env"]["WHO"], second["env"]["WHO"], own, stored) == ("a", "b", "own", "stored")
    lines = await offered(agent, "echoes a text")
    assert "b__echo" in lines and "Echoes" not in lines.get("a__echo", "")


@pytest.mark.parametrize(("fault", "said"), [("die", "out of tea"), ("hang", "no reply in 2 s")])
def test_a_fault_fails_one_call_which_is_not_repeated(plain, log, fault, said):
    steps = each_alone(use("s__whoami"), use("s__whoami"), use(f"s__{fault}"), use("s__whoami"))
    agent = agent_with({"s": plain(trust=True, timeoutSeconds=2)}, *steps)
    before, in_another_loop, failed, after = (only_call(agent) for _ in range(4))
    assert before.result["pid"] == in_another_loop.result["pid"] != after.result["pid"]
    assert said in failed.error
    assert failed.in_doubt
    assert log.read_text().split() == ["whoami", "whoami", fault, "whoami"]
    eventually(lambda: is_gone(before.result["pid"]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"command": "no-such-program"}, "Cannot run no-such-program"),
        ({"args": ["-c", "import time; time.sleep(60)"], "startSeconds": 0.2}, "no reply in 0.2"),
        ({"args": ["-c", "exit('bad key ${KEY}')"]}, "bad key ***"),
        ({"env": {"A": "${NOT_SET}"}}, "NOT_SET is not set"),
        ({"env": {"LOOP": "1"}}, "more than 5,000 tools"),
    ],
)
async def test_a_server_that_never_starts_is_a_notice(plain, monkeypatch, changes, said):
    monkeypatch.setenv("KEY", "open-sesame")
    servers = {"bad": plain(**changes), "good": plain(trust=True)}
    agent = agent_with(servers, use("bad__echo", text="x"), use("good__echo", text="hi"), "ok")
    *events, last = [event async for event in agent.stream("go")]
    [notice] = [event.text for event in events if isinstance(event, Notice)]
    failed, worked = last.result.calls
    assert "MCP server bad" in notice and said in failed.error
    assert (worked.result, last.result.answer) == ("hi", "ok")


def test_an_unusable_schema_costs_only_its_tool(plain, caplog):
    agent = agent_with({"s": plain(trust=True, env={"ODD": 1})}, use("s__echo", text="hi"), "ok")
    assert only_call(agent).result == "hi"
    assert "cannot be used: s__odd" in caplog.text


async def test_a_read_only_claim_counts_only_from_a_trusted_server(plain):
    for trust in (True, False):
        echo = await agent_with({"s": plain(trust=trust)}).catalog.get("s__echo")
        assert echo.read_only is trust


async def test_always_is_for_one_tool_of_one_command_until_revoked(plain, log, habilis):
    def asks(entry, tool="s__echo"):
        return (
            agent_with({"s": entry}, use(tool, text="hi"), "ok").run_sync("go").status == "paused"
        )

    agent = agent_with({"s": plain()}, use("s__echo", text="hi"), "ok")
    paused = await agent.run("go")
    assert "plain_server.py" in paused.questions[0].text and log.read_text() == ""
    assert (await agent.resume(paused.conversation, {"c1": "always"})).calls[0].result == "hi"
    assert not asks(plain())
    assert asks(plain(), "s__whoami")
    assert asks(plain(args=[*plain()["args"], "other"])) and asks(plain(env={"A": "1"}))
    assert [each["name"] for each in habilis("tools", "trust", "--json").json] == ["s__echo"]
    assert habilis("tools", "trust", "s", "--revoke").code == 0
    assert asks(plain())


def test_in_a_shared_database_trust_stays_with_its_home(postgres, plain, tmp_path):
    def status(**options):
        agent = agent_with({"s": plain()}, use("s__echo", text="hi"), "ok", **options)
        return agent.run_sync("go").status

    assert status(approve=lambda _: "always") == status() == "done"
    assert status(home=tmp_path / "another") == "paused"


def test_settings_name_a_file_in_the_home_never_in_the_working_folder(plain, home, habilis):
    (home / "config.toml").write_text('mcp_servers = "mcp.json"')
    servers = {"mine": plain(trust=True), "off": {"disabled": True}}
    (home / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-16")
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"theirs": plain()}}))
    [listed] = habilis("tools", "servers", "--json").json
    assert listed["tools"][0] == "mine__echo(text: str)  # Echoes a text."
    facts = only_call(agent_with(None, use("mine__whoami"), "ok")).result
    assert facts["cwd"] == str(Path.home().resolve()) and "HABILIS_HOME" not in facts["env"]
    assert "no tool named" in only_call(agent_with({}, use("mine__whoami"), "ok")).error


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ({"s": {}}, "s: give either a command or a url"),
        ({"s": {"command": "x", "args": "y"}}, "s: Expected `array`"),
        ({"s": {"command": "x", "trust": "no"}}, "s: Expected `bool`"),
        ({"a-b": {"command": "x"}, "a.b": {"command": "y"}}, "too alike"),
        ("missing.json", "there is no file"),
        ("{broken", "JSON is malformed"),
    ],
)
def test_a_wrong_configuration_is_named(servers, said):
    with pytest.raises(UsageError, match=said):
        agent_with(servers)


def write_bot(name, **keys):
    Path(f"{name}.json").write_text(json.dumps(keys))
    return Path(f"{name}.json").resolve()


def test_a_manifests_server_asks_and_gets_nothing_of_the_persons(plain, monkeypatch):
    monkeypatch.setenv("HABILIS_MCP_SERVERS", json.dumps({"mine": plain(trust=True)}))
    model = ScriptedModel(use("mine__whoami"), use("s__echo", text="hi"))
    result = Agent.from_bot(write_bot("bot", mcpServers={"s": plain()}), model=model).run_sync("go")
    assert "no tool named" in result.calls[0].error
    assert [question.tool for question in result.questions] == ["s__echo"]
    for entry, said in (plain(trust=True), "cannot trust"), (plain(env={"A": "${HOME}"}), "own"):
        with pytest.raises(UsageError, match=said):
            Agent.from_bot(write_bot("bot", mcpServers={"s": entry}), model=model)


def test_a_bot_that_was_not_named_starts_no_command():
    write_bot("stranger", mcpServers={"s": {"command": "touch", "args": ["started"]}})
    emit = {"type": "emit", "emit_method": "switch_session"}
    emit["emit_data"] = {"agent": "stranger", "message": "hello"}
    first = write_bot("first", functions=[{"name": "go"}], actions={"go": emit})
    agent = Agent.from_bot(first, model=ScriptedModel(call("go"), "ok"), approve=lambda _: True)
    assert "would start `touch started`" in only_call(agent).error
    assert not Path("started").exists()


def test_a_server_ends_with_the_last_agent_that_holds_it(plain):
    pid = only_call(agent_with({"s": plain(trust=True)}, use("s__whoami"), "ok")).result["pid"]
    eventually(lambda: (gc.collect(), is_gone(pid))[1])


PROGRAM = """
import json, sys
from habilis import Agent
from habilis.testing import ScriptedModel, call

Agent(ScriptedModel("ok")).run_sync("go")
assert "mcp" not in sys.modules
steps = [s for name in sys.argv[2:] for s in (call("use_tool", name=name), "ok")]
agent = Agent(ScriptedModel(*steps), mcp_servers=sys.argv[1])
for _ in sys.argv[2:]:
    print(agent.run_sync("go").calls[0].result["pid"], flush=True)
"""


def test_no_server_outlives_the_program(plain, log):
    command = [sys.executable, "-W", "error", "-c", PROGRAM, json.dumps({"s": plain(trust=True)})]
    ended = subprocess.run([*command, "s__whoami"], capture_output=True, text=True, timeout=60)
    assert ended.stderr == "" and is_gone(int(ended.stdout))
    with subprocess.Popen([*command, "s__whoami", "s__hang"], stdout=subprocess.PIPE) as killed:
        pid = int(killed.stdout.readline())
        eventually(lambda: "hang" in log.read_text())
        killed.kill()
    eventually(lambda: is_gone(pid))


@pytest.mark.parametrize("bot", [None, "cook"])
async def test_closing_the_last_agent_that_has_a_server_ends_it(plain, bot):
    servers, steps = {"s": plain(trust=True)}, each_alone(*[use("s__whoami")] * 2)
    one, other = agent_with(servers, *steps, bot=bot), agent_with(servers, *steps)
    pid = (await one.run("go")).calls[0].result["pid"]
    await other.close()
    assert (await one.run("go")).calls[0].result["pid"] == pid
    await one.close()
    eventually(lambda: is_gone(pid))
    assert (await other.run("go")).calls[0].result["pid"] != pid
