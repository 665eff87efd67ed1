"""The ways in which Chat Completions servers differ."""

import json

import pytest
from models.stub import ask, chat_body, chat_stream, hello, reply_of, sse, text_block

from habilis.errors import EmptyReply, MalformedCall, ModelError, Refusal
from habilis.transcript import Message, Reply

SIGNATURE = {"google": {"thought_signature": "c2ln"}}


def part(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


ONE, TWO = '{"a":1}', '{"a":2}'
TWO_CALLS = {
    "interleaved": [
        part('{"a":', "add", id="x", index=0),
        part('{"a":', "add", id="y", index=1),
        part("1}", index=0),
        part("2}", index=1),
    ],
    "no index": [part('{"a":', "add", id="x"), part("1}"), part(TWO, "add", id="y")],
    "index always 0": [part(ONE, "add", id="x", index=0), part(TWO, "add", id="y", index=0)],
    "no index and no id": [part(ONE, "add", id=""), part(TWO, "add", id="")],
    "id and name repeated": [
        part('{"a":', "add", id="x", index=0),
        part("1}", "add", id="x", index=0),
        part("", "add", id="x", index=0),
        part(TWO, "add", id="y", index=1),
    ],
    "objects": [part({"a": 1}, "add", id="x", index=0), part({"a": 2}, "add", id="y", index=1)],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_streamed_calls_are_told_apart(stub, deltas):
    server = await stub(chat_stream(*deltas))
    reply = await reply_of(server.open("chat"), stream=True)

    assert [(call.name, call.arguments) for call in reply.calls] == [("add", ONE), ("add", TWO)]
    assert server.bodies[0]["stream_options"] == {"include_usage": True}


async def test_a_nested_object_does_not_start_a_second_call(stub):
    server = await stub(chat_stream(part('{"a":', "add"), part("{}}", "add")))
    (call,) = (await reply_of(server.open("chat"), stream=True)).calls
    assert call.arguments == '{"a":{}}'


async def echoed(stub, *deltas):
    server = await stub(chat_stream(*deltas))
    (message,) = json.loads((await reply_of(server.open("chat"), stream=True)).native)
    return message


@pytest.mark.parametrize("index", [0, 1, None])
async def test_a_signature_in_a_delta_of_its_own_stays_with_its_call(stub, index):
    alone = {"tool_calls": [{"index": index, "extra_content": SIGNATURE}]}
    message = await echoed(stub, part(ONE, "add", id="x", index=0), alone)
    assert [call["extra_content"] for call in message["tool_calls"]] == [SIGNATURE]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_is_echoed_in_the_field_that_it_came_in(stub, field):
    deltas = {field: "Let "}, {field: "me"}, {"content": "Hi", "extra_content": SIGNATURE}
    assert await echoed(stub, *deltas) == {
        "role": "assistant",
        "content": "Hi",
        "extra_content": SIGNATURE,
        field: "Let me",
    }


async def test_reasoning_details_are_joined_under_their_signature(stub):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    details = text | {"text": "Let "}, text | {"text": "me"}, text | {"signature": "s"}, sealed
    deltas = [{"reasoning_details": [detail]} for detail in details]
    message = await echoed(stub, *deltas, {"content": "Hi"})
    assert message["reasoning_details"] == [text | {"text": "Let me", "signature": "s"}, sealed]


async def test_thinking_parts_are_echoed(stub):
    def thinking(*texts):
        return {"type": "thinking", "thinking": [text_block(text) for text in texts]}

    deltas = {"content": [thinking("a")]}, {"content": [thinking("b"), text_block("Hi")]}
    assert (await echoed(stub, *deltas))["content"] == [thinking("a", "b"), text_block("Hi")]


async def test_deepseek_always_gets_reasoning_content(stub):
    server = await stub(hello("chat"))
    context = server.open("deepseek", Message("A"), Reply("B"), Message("C"))
    context.append(await reply_of(context))
    context.append(Message("D"))
    await ask(context)

    said = [message for message in server.bodies[1]["messages"] if message["role"] == "assistant"]
    assert [message["reasoning_content"] for message in said] == ["", ""]


async def test_running_totals_and_empty_chunks(stub):
    chunks = [
        {"model": "", "choices": []},
        {"choices": [{"delta": None}], "usage": {"prompt_tokens": 5, "completion_tokens": 1}},
        {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]},
        {"choices": None, "usage": {"prompt_tokens": 5, "completion_tokens": 2}},
    ]
    reply = await reply_of((await stub(sse(*chunks))).open("chat"), stream=True)
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == ("Hi", 5, 2)


@pytest.mark.parametrize(
    ("body", "kind", "requests"),
    [
        (chat_body(refusal="I cannot"), Refusal, 1),
        (chat_body("content_filter", content="Par"), Refusal, 1),
        (chat_body("function_call_filter: MALFORMED_FUNCTION_CALL"), MalformedCall, 1),
        (chat_body("error", content="Par"), ModelError, 5),
        ({"choices": [{"error": {"code": 502, "message": "Down"}}]}, ModelError, 5),
        ({"choices": None}, EmptyReply, 1),
    ],
)
async def test_bad_endings(stub, body, kind, requests):
    server = await stub(body)
    with pytest.raises(ModelError) as raised:
        await ask(server.open("chat"))
    assert (type(raised.value), len(server.seen)) == (kind, requests)
