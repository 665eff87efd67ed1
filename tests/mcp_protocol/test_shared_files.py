"""Configuration files that other hosts wrote."""

import json
from pathlib import Path

import pytest
from mcp_protocol.support import plain_server
from samples import use

from habilis import Agent
from habilis.events import Notice
from habilis.testing import ScriptedModel
from habilis.tools.mcp import from_user


def written(document):
    Path("mcp.json").write_text(json.dumps(document))
    return "mcp.json"


def read(document):
    configs = from_user(written(document), files_in=Path.cwd(), run_in=Path.cwd())
    return {config.name: config for config in configs}


@pytest.mark.parametrize(
    ("document", "names"),
    [
        ({"servers": {"a": {"command": "x"}}, "inputs": []}, ["a"]),
        ({"a": {"command": "x"}}, ["a"]),
        ({"servers": {"command": "x"}}, ["servers"]),
        ({"preferences": {"theme": "dark"}, "globalShortcut": ""}, []),
        ({"mcpServers": None}, []),
        ({"mcpServers": {"a": {"disabled": True, "type": "ws"}}}, []),
    ],
)
def test_servers_are_found_wherever_hosts_put_them(document, names):
    assert list(read(document)) == names


def test_other_hosts_spellings_are_understood():
    local = {"command": "x", "args": [80, "${userHome}"], "env": {"A": True, "B": 0.5, "C": None}}
    urls = {key: {key: "http://127.0.0.1/mcp"} for key in ("serverUrl", "httpUrl")}
    configs = read({"mcpServers": {"local": local} | urls})
    assert [config.problem for config in configs.values()] == [""] * 3
    assert configs["local"].entry.args == ("80", str(Path.home()))
    assert configs["local"].entry.env == {"A": "true", "B": "0.5"}
    assert configs["local"].secrets == ()
    assert {configs[key].entry.url for key in urls} == {"http://127.0.0.1/mcp"}


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({"odd": {"type": "ws", "url": "x"}}, "$.type"),
        ({"odd": {}}, "command"),
        ({"odd": "text"}, "`object`"),
        ({"odd": {"command": "x", "env": {"KEY": "${input:api-key}"}}}, "input:api-key"),
        ({"odd-1": {"command": "x"}, "odd.1": {"command": "y"}}, "odd.1"),
    ],
)
async def test_an_entry_that_is_not_understood_costs_only_itself(others, cause):
    file = written({"mcpServers": others | {"good": plain_server("log", trust=True)}})
    agent = Agent(ScriptedModel(use("good__echo", text="hi"), "ok"), mcp_servers=file)
    *events, last = [event async for event in agent.stream("go")]
    [notice] = [event.text for event in events if isinstance(event, Notice)]
    assert cause in notice
    assert last.result.calls[0].result == "hi"
