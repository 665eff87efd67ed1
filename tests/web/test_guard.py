"""Who may use the server, and the command that starts it."""

import asyncio
import re
import signal
import subprocess
import sys

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from samples import RIGHT, add
from web.support import TOKEN, Api, refused

from habilis.web import guard
from habilis.web.markup import rendered


def test_every_way_in_checks_the_token_host_origin_and_size(server, monkeypatch, home):
    monkeypatch.setattr(guard, "MAX_BODY_MB", 1)
    monkeypatch.setattr(guard, "MAX_UPLOAD_MB", 1)
    api = server("unused")
    for path in "/api/runs", "/api/uploads?name=a", "/v1/chat/completions", "/mcp":
        for wrong in "", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode():
            refused(api.post(path, headers={"authorization": wrong}), 401)
        for host in "other.example", "localhost.other.example", "127.0.0.1:1@other.example":
            refused(api.post(path, headers={"host": host}), 421)
        for origin in "http://other.example", "http://127.0.0.1:1", "null":
            refused(api.post(path, headers={"origin": origin}), 403)
        assert "1 MB" in refused(api.post(path, content=b" " * (2**20 + 1)), 413)
    api.headers.update({"content-type": "application/json"})
    for path in "/api/runs", "/api/uploads?name=a", "/mcp":
        refused(api.post(path, content=iter([b" " * 2**20, b" "])), 413)
    assert list((home / "outputs" / "uploads").iterdir()) == [] and api.model.requests == []

    assert api.get("/api/status", headers={"origin": api.url}).status_code == 200
    page = api.get("/", headers={"authorization": ""})
    assert TOKEN not in page.text and "script-src 'self'" in page.headers["content-security-policy"]
    refused(api.get("/static/%2e%2e/guard.py", headers={"authorization": ""}), 404)


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x onerror=alert(1)>",
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](/api/status) <vbscript:x>",
        '![a"><img src=x>](https://other.example/a.png "b") [![a](https://other.example)](x)',
        '```python\n<img src=x>\n```\n```"><img\n<img src=x>\n```',
        "| a |\n|--:|\n| <img src=x> |",
        "<img src=x>" * 20_000,
    ],
    ids=range(6),
)
def test_markdown_makes_no_element_that_runs_or_loads(text):
    html = rendered(text)
    assert {*re.findall(r"<(\w+)", html)} <= {
        *["p", "a", "pre", "code", "span", "table", "thead", "tbody", "tr", "th", "td"]
    }
    assert all(link.startswith("https://") for link in re.findall(r'href="([^"]*)', html))
    assert "style=" not in html


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_is_served_to_the_sdk_client(server, mode):
    await add("is_leap", RIGHT)
    api = await asyncio.to_thread(server)
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {TOKEN}"}) as http,
        Client(streamable_http_client(f"{api.url}/mcp", http_client=http), mode=mode) as client,
    ):
        order = {"name": "is_leap", "arguments": {"year": 2024}}
        assert (await client.call_tool("use_tool", order)).content[0].text == "true"


def test_the_command_prints_a_link_and_stops_cleanly(served, habilis, monkeypatch):
    served("hello")
    command = [sys.executable, "-m", "habilis", "serve", "--port=0", "--name=Desk.example"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            link = re.fullmatch(
                r"Open (http://127.0.0.1:(\d+))/#token=(.{32})\n", run.stdout.readline()
            )
            with Api(link[1]) as api:
                refused(api.get("/api/status"), 401)
                api.headers.update({"authorization": f"Bearer {link[3]}", "host": "desk.example"})
                assert api.ask("hi")["answer"] == "hello"
            taken = habilis("serve", "--port", link[2])
            assert taken.code == 2 and "Cannot listen" in taken.err
        finally:
            run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
    monkeypatch.setenv("HABILIS_TOKEN", "two words")
    assert "HABILIS_TOKEN" in habilis("serve").err
