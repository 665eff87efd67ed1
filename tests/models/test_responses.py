import json

import pytest
from models.stub import ask, error, hello, reply_of, response, said, sse, streamed_text

from habilis.errors import ContextOverflow, EmptyReply, ModelError, QuotaExhausted, Refusal
from habilis.events import Retrying
from habilis.models import remote

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}


def incomplete(reason, *output):
    return response(*output, status="incomplete", incomplete_details={"reason": reason})


def failed(code):
    return response(status="failed", error={"code": code, "message": "No."})


def as_sent(body, stream):
    return sse({"type": f"response.{body['status']}", "response": body}) if stream else body


async def test_tools_are_not_strict_and_the_system_prompt_leads_the_input(stub):
    server = await stub(hello("openai"))
    await ask(server.open("openai"))

    (body,) = server.bodies
    assert body["tools"][0]["strict"] is False and body["store"] is False
    assert body["input"][0] == {"role": "system", "content": "Be brief."}


async def test_polling_survives_a_failed_poll_and_sends_the_request_once(stub, stream):
    waiting = response(status="queued"), response(status="in_progress")
    server = await stub(*waiting, error(503), hello("openai"))
    retrying, *deltas, reply = await ask(server.open("openai"), stream)

    assert isinstance(retrying, Retrying) and reply.text == "Hi"
    assert streamed_text(deltas) == ("Hi" if stream else "")
    assert [request.line for request in server.seen[1:]] == [
        "GET /v1/responses/resp_1 HTTP/1.1"
    ] * 3


async def test_polling_has_a_deadline(stub, monkeypatch):
    monkeypatch.setattr(remote, "POLL_DEADLINE_SECONDS", 0.02)
    server = await stub(response(status="queued"))
    with pytest.raises(ModelError, match="resp_1 is unfinished"):
        await ask(server.open("openai"))


async def test_a_polled_response_that_fails_is_requested_afresh(stub):
    server = await stub(response(status="queued"), failed("server_error"), hello("openai"))
    assert (await reply_of(server.open("openai"))).text == "Hi"
    assert [request.line.split()[0] for request in server.seen] == ["POST", "GET", "POST"]


@pytest.mark.parametrize(
    ("body", "kind", "requests"),
    [
        (failed("server_error"), ModelError, 5),
        (failed("rate_limit_exceeded"), ModelError, 5),
        (failed("invalid_prompt"), ModelError, 1),
        (failed("context_length_exceeded"), ContextOverflow, 1),
        (failed("insufficient_quota"), QuotaExhausted, 1),
        (response(status="failed"), ModelError, 5),
        (response(said("Par"), status="cancelled"), ModelError, 1),
        (incomplete("content_filter", said("Par")), Refusal, 1),
        (incomplete("max_output_tokens", REASONING), ModelError, 1),
        (incomplete("reasoning_deadline_exceeded", said("Par")), ModelError, 1),
        (response(said("") | {"content": [{"type": "refusal", "refusal": "No"}]}), Refusal, 1),
        (response(REASONING), EmptyReply, 1),
    ],
)
async def test_bad_endings(stub, stream, body, kind, requests):
    server = await stub(as_sent(body, stream))
    with pytest.raises(ModelError) as raised:
        await ask(server.open("openai"), stream)
    assert (type(raised.value), len(server.seen)) == (kind, requests)


async def test_an_error_event_with_its_fields_at_the_top(stub):
    server = await stub(sse({"type": "error", "code": "context_length_exceeded", "message": "Big"}))
    with pytest.raises(ContextOverflow, match="Big"):
        await ask(server.open("openai"), stream=True)


async def test_unknown_items_are_kept_and_reasoning_never_comes_last(stub, stream):
    kept = [REASONING, {"type": "novelty", "x": [1]}, said("Par")]
    server = await stub(as_sent(incomplete("max_output_tokens", *kept, REASONING), stream))
    reply = await reply_of(server.open("openai"), stream)
    assert reply.cut_off and json.loads(reply.native) == kept


async def test_commentary_is_not_part_of_a_final_answer(stub):
    items = said("Let me see.", phase="commentary"), said("Eight", phase="final_answer")
    events = []
    for item in items:
        events.append({"type": "response.output_item.added", "item": item})
        events.append({"type": "response.output_text.delta", "delta": item["content"][0]["text"]})
    server = await stub(sse(*events) + as_sent(response(*items), stream=True))
    *deltas, reply = await ask(server.open("openai"), stream=True)

    assert streamed_text(deltas) == reply.text == "Eight"
    assert json.loads(reply.native) == list(items)
