"""A real llama.cpp server, which `.ci/llama` starts, on all three APIs."""

import json
import os

import pytest
from models.stub import ask, streamed_text

from habilis.errors import ContextOverflow
from habilis.events import Notice, Retrying
from habilis.models import connect
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult, ToolSpec

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
ADD = ToolSpec(
    "add", "Add two integers.", {"type": "object", "properties": NUMBERS, "required": ["a", "b"]}
)


@pytest.fixture
def model(provider):
    if not (url := os.environ.get("HABILIS_TEST_LLAMA_URL")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs a llama.cpp server: run the tests under .ci/llama")
    options = {"temperature": 0, "max_tokens": 48}
    return connect(f"{provider}:tiny", base_url=url, options=options, environ={})


async def round_trip(open_context, stream):
    context = open_context("You add numbers with the add tool.", [ADD])
    for a, b in [(1, 2), (10, 7)]:  # a model this small needs worked examples
        call = ToolCall(f"example{a}", "add", json.dumps({"a": a, "b": b}))
        context.append(Message(f"Add {a} and {b}"))
        context.append(Reply("", (call,)))
        context.append(ToolResult(call.id, str(a + b)))
        context.append(Reply(f"The sum is {a + b}."))
    context.append(Message("Add 3 and 5"))

    *_, first = await ask(context, stream)
    (call,) = first.calls
    assert (call.name, json.loads(call.arguments)) == ("add", {"a": 3, "b": 5})
    context.append(first)
    context.append(ToolResult(call.id, "8"))
    *pieces, second = await ask(context, stream)

    assert "8" in second.text and not second.calls
    assert streamed_text(pieces) == (second.text if stream else "")
    assert not any(isinstance(piece, Retrying) for piece in pieces)
    return first, second


async def test_a_tool_round_trip(model, stream):
    first, second = await round_trip(model.open_native, stream)
    assert second.usage.input_tokens > first.usage.input_tokens > 0


@pytest.mark.parametrize("provider", ["chat"])
async def test_a_small_model_is_recognised_and_constrained(model, stream):
    first, second = await round_trip(model.open, stream)
    assert first.small_model and second.small_model


async def test_an_overflow(model, stream):
    context = model.open("", [])
    context.append(Message("word " * 10_000))
    with pytest.raises(ContextOverflow):
        await ask(context, stream)


async def test_a_picture_for_a_model_without_sight(model):
    context = model.open("Answer in one word.", [])
    context.append(Message("Say hello.", (Media("cat.png", "image/png", b"\x89PNG"),)))
    notice, reply = await ask(context)
    assert isinstance(notice, Notice) and "cat.png" in notice.text and reply.text
