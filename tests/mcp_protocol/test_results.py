"""What a model and a plan get from a server's reply."""

import base64
import json
from pathlib import Path

import pytest
from mcp_protocol.support import plain_server
from samples import use

from habilis import Agent
from habilis.events import Progress
from habilis.testing import ScriptedModel, call

ROWS = [{"id": 1, "name": "茶"}, {"id": 2, "name": 'a "b"'}]


def texts(*blocks):
    return [{"type": "text", "text": block} for block in blocks]


def agent_for(*steps):
    server = plain_server("log", trust=True, env={"MIRROR": "1"})
    return Agent(ScriptedModel(*steps), mcp_servers={"s": server})


async def results_of(*replies):
    steps = [use("s__mirror", content=content, structuredContent=data) for content, data in replies]
    return (await agent_for(steps, "ok").run("go")).calls


async def test_binary_data_in_a_structured_result_becomes_its_files_path():
    data = base64.b64encode(b"\x89PNG" * 1000).decode()
    image = {"type": "image", "data": data, "mimeType": "image/png"}
    structured = {"content": [image], "url": f"data:image/png;base64,{data}"}
    [finished] = await results_of(([image, *texts(json.dumps(structured))], structured))
    [path] = finished.artifacts
    assert finished.result == {"content": [image | {"data": path}], "url": path}
    assert Path(path).read_bytes() == b"\x89PNG" * 1000


async def test_text_that_repeats_the_structured_result_is_left_out():
    calls = await results_of(
        (texts(json.dumps({"rows": ROWS}, indent=2)), {"rows": ROWS}),
        (texts(*map(json.dumps, ROWS)), {"result": ROWS}),
        (texts("a line\n", " "), {"content": "a line\n"}),
        (texts("120"), {"result": 120.0}),
        (texts("120"), {"result": "120"}),
    )
    expected = [{"rows": ROWS}, ROWS, {"content": "a line\n"}, 120, "120"]
    assert [finished.result for finished in calls] == expected


async def test_text_that_says_more_is_kept_beside_the_structured_result():
    link = {"type": "resource_link", "name": "rest", "uri": "file:///rest"}
    calls = await results_of(
        (texts(json.dumps({"rows": ROWS}), "Only 2 of 500."), {"rows": ROWS}),
        (texts("Only 2 of 500."), {"result": ROWS}),
        ([*texts('{"total": 500}'), link], {}),
        (texts("More."), {"_text": "the server's own"}),
    )
    assert [finished.result for finished in calls] == [
        {"rows": ROWS, "_text": "Only 2 of 500."},
        {"result": ROWS, "_text": "Only 2 of 500."},
        {"_text": '{"total": 500}\nrest: file:///rest'},
        {"_text": "the server's own", "__text": "More."},
    ]


@pytest.mark.parametrize(
    ("structured", "result", "reported"),
    [({"result": 120}, 120, ["On sale."]), ({"yen": 120}, {"yen": 120, "_text": "On sale."}, [])],
)
async def test_in_a_plan_text_never_changes_a_results_type(structured, result, reported):
    plan = f"s__mirror(content={texts('On sale.')}, structuredContent={structured})"
    *events, last = [e async for e in agent_for(call("run_plan", code=plan), "ok").stream("go")]
    assert last.result.calls[1].result == result
    stages = [event for event in events if isinstance(event, Progress)]
    assert [stage.text for stage in stages if stage.tool == "s__mirror"] == reported
