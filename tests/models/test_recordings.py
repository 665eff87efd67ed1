"""Real traffic from many providers, against what the official SDKs make of it."""

import json
import random
import re
from itertools import pairwise
from pathlib import Path

import pytest
from models.stub import Answer, ask, hello, reply_of, streamed_text

from habilis.errors import EmptyReply, ModelError
from habilis.models.transport import EventParser
from habilis.transcript import Message, ToolResult

WIRE = Path(__file__).parents[3] / "shared/data/wire"
FILES = {"chat": "chat", "openai": "responses", "anthropic": "anthropic"}
EXCHANGES = {
    f"{name}-{number}": json.loads(line) | {"provider": provider}
    for provider, name in FILES.items()
    if WIRE.exists()
    for number, line in enumerate((WIRE / f"{name}.jsonl").read_bytes().splitlines())
}

pytestmark = pytest.mark.skipif(not EXCHANGES, reason="../shared/data/wire is absent")


def exchanges(condition):
    chosen = {name: exchange for name, exchange in EXCHANGES.items() if condition(exchange)}
    return pytest.mark.parametrize("exchange", chosen.values(), ids=chosen)


def is_usable(exchange):
    return exchange["expect"].get("text") or exchange["expect"].get("tool_calls")


def recorded(exchange, split=False):
    body = exchange["body"].encode()
    cuts = random.Random(body).sample(range(len(body)), 40) if split else []
    edges = [0, *sorted({1, *cuts} if split else []), len(body)]
    chunks = [body[start:end] for start, end in pairwise(edges)]
    return Answer(chunks, exchange["status"], {"content-type": exchange["content_type"]})


def test_all_are_here():
    assert len(EXCHANGES) == 120


@pytest.mark.parametrize("split", [False, True])
@exchanges(is_usable)
async def test_replies(stub, exchange, split):
    server, expect = await stub(recorded(exchange, split)), exchange["expect"]
    *deltas, reply = await ask(server.open(exchange["provider"]), exchange["stream"])

    assert reply.text == re.sub(r"(?s)^<think>.*?</think>\s*", "", expect["text"])
    assert streamed_text(deltas) == (reply.text if exchange["stream"] else "")
    for call, expected in zip(reply.calls, expect["tool_calls"], strict=True):
        assert call.id and call.id == (expected["id"] or call.id)
        assert call.name == expected["name"]
        assert json.loads(call.arguments or "{}") == expected["arguments"]
    assert reply.cut_off == (expect["stop"] == "length")
    read = sum(count or 0 for name, count in expect["usage"].items() if "output" not in name)
    assert reply.usage.input_tokens == read
    # Gemini leaves its thinking out of the output count, and bills it by the total.
    totals = re.findall(r'"total_tokens": ?(\d+)', b"".join(server.answers[0].chunks()).decode())
    thought = int(totals[-1]) - read if exchange["provider"] == "chat" and totals else 0
    assert reply.usage.output_tokens == max(expect["usage"]["output_tokens"], thought)
    assert len(server.seen) == 1


@pytest.mark.parametrize("split", [False, True])
@exchanges(lambda each: "error" in each["expect"])
async def test_errors(stub, exchange, split):
    server, expect = await stub(recorded(exchange, split)), exchange["expect"]["error"]
    with pytest.raises(ModelError) as raised:
        await ask(server.open(exchange["provider"]), exchange["stream"])

    assert expect["message"] in str(raised.value)
    assert raised.value.code == str(expect["code"] or expect["type"])
    assert raised.value.status == (400 if exchange["status"] == 200 else exchange["status"])
    assert len(server.seen) == (5 if exchange["status"] == 429 else 1)


@pytest.mark.parametrize("split", [False, True])
@exchanges(lambda exchange: not is_usable(exchange) and "error" not in exchange["expect"])
async def test_a_reply_with_nothing_in_it_is_not_the_answer(stub, exchange, split):
    server = await stub(recorded(exchange, split), hello("openai"))

    if exchange["expect"]["stop"] == "queued":
        assert (await reply_of(server.open("openai"), exchange["stream"])).text == "Hi"
        assert server.seen[1].line.startswith("GET /v1/responses/resp_")
    else:
        with pytest.raises(EmptyReply):
            await ask(server.open("openai"), exchange["stream"])


@exchanges(lambda each: each["stream"])
def test_streams_split_at_every_byte(exchange):
    body, parser = exchange["body"].encode(), EventParser()
    expected = [line[6:] for line in body.splitlines() if line.startswith(b"data: ")]
    events = [event for at in range(len(body)) for event in parser.feed(body[at : at + 1])]

    assert events + parser.feed(b"\n\n") == expected


SEALED = re.compile(r'"(?:encrypted_content|signature|data|phase)": ?"([^"]+)"')


@exchanges(lambda exchange: is_usable(exchange) and SEALED.search(exchange["body"]))
async def test_reasoning_signatures_and_phase_are_sent_back(stub, exchange):
    server = await stub(recorded(exchange), hello(exchange["provider"]))
    context = server.open(exchange["provider"])
    reply = await reply_of(context, exchange["stream"])
    for item in (reply, *(ToolResult(call.id, "ok") for call in reply.calls), Message("Go on")):
        context.append(item)
    await ask(context)

    body = exchange["body"]
    if exchange["provider"] == "openai" and exchange["stream"]:
        body = "".join(line for line in body.splitlines() if "output_item.done" in line)
    assert SEALED.findall(json.dumps(server.bodies[1])) == SEALED.findall(body)
