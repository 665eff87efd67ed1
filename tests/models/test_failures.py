"""What is tried again, what is not, and what the error says."""

import json
import time
import traceback
from email.utils import formatdate

import pytest
from models.stub import Answer, ask, error, hello, reply_of, sse, unfinished_stream

from habilis.errors import ContextOverflow, MalformedCall, ModelError, QuotaExhausted, Refusal
from habilis.events import Retrying, TextDelta

QUOTA_CODES = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "usage_limit_reached",
]


@pytest.mark.parametrize(
    "answer",
    [
        *(error(status) for status in (408, 409, 429, 500, 503, 529)),
        error(400, headers={"x-should-retry": "true"}),
        error(429, "Rate limit: reduce the length of the messages"),
        error(200, code=502),
        Answer("<html>Bad gateway</html>", 502),
        Answer(sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})),
        Answer(""),
        Answer('{"choices": [{"mess'),
        Answer("[1]"),
        Answer({"choices": 1, "output": [{"type": "message", "content": [1]}], "content": [1]}),
        Answer([b"data: \xff\n\n"]),
        Answer('{"id"', end="drop"),
    ],
)
async def test_what_can_clear_is_retried(stub, provider, answer):
    server = await stub(answer, hello(provider))
    retrying, reply = await ask(server.open(provider))

    assert isinstance(retrying, Retrying) and reply.text == "Hi"
    assert server.bodies[0] == server.bodies[1]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        *((error(status), ModelError) for status in (400, 401, 403, 404, 422)),
        (error(500, headers={"x-should-retry": "false"}), ModelError),
        (error(200, type="invalid_request_error"), ModelError),
        *((error(429, code=code), QuotaExhausted) for code in QUOTA_CODES),
        (error(429, type="insufficient_quota"), QuotaExhausted),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), QuotaExhausted),
        (error(400, "Your credit balance is too low"), QuotaExhausted),
        (error(402), QuotaExhausted),
        (error(400, code="context_length_exceeded"), ContextOverflow),
        (error(400, "This model's maximum context length is 8192"), ContextOverflow),
        (error(400, "Please reduce the length of the messages"), ContextOverflow),
        (error(400, "exceeded max context length by 9 tokens"), ContextOverflow),
        (error(400, "prompt is too long: 9 > 8"), ContextOverflow),
        (error(500, type="exceed_context_size_error", code=500), ContextOverflow),
        (error(413), ContextOverflow),
        (Answer('[{"error": {"message": "prompt is too long"}}]', 400), ContextOverflow),
        (error(400, code="content_filter"), Refusal),
        (error(400, code="tool_use_failed"), MalformedCall),
        (Answer("<!doctype html>"), ModelError),
    ],
)
async def test_what_cannot_clear_is_raised_at_once(stub, provider, answer, kind):
    server = await stub(answer)
    with pytest.raises(ModelError) as raised:
        await ask(server.open(provider))
    assert (type(raised.value), len(server.seen)) == (kind, 1)


async def test_waits_grow_and_then_the_last_error_is_raised(stub):
    server, waits = await stub(error(503, "Busy", code="overloaded")), []
    with pytest.raises(ModelError, match=r"Busy \(tried 5 times\)") as raised:
        async for piece in server.open("chat").reply(stream=False):
            waits.append(piece.wait_seconds)

    assert len(waits) == 4 and waits == sorted(set(waits))
    assert (raised.value.status, raised.value.code) == (503, "overloaded")


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"retry-after": "1.5"}, 1.5, 1.5),
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25, 0.25),
        ({"retry-after": "DATE"}, 30, 60),
        ({"retry-after": "-3"}, 0, 0),
        ({"retry-after": "soon"}, 0.009, 0.012),
        ({"retry-after": "nan"}, 0.009, 0.012),
    ],
)
async def test_the_servers_wait_is_honoured(stub, headers, least, most):
    date = formatdate(time.time() + 60, usegmt=True)
    headers = {name: value.replace("DATE", date) for name, value in headers.items()}
    pieces = (await stub(error(429, headers=headers))).open("chat").reply(stream=False)
    assert least <= (await anext(pieces)).wait_seconds <= most
    await pieces.aclose()


async def test_a_very_long_wait_is_left_to_the_person(stub):
    server = await stub(error(429, headers={"retry-after": "3600"}))
    with pytest.raises(ModelError, match="3600 seconds"):
        await ask(server.open("chat"))


@pytest.mark.parametrize("end", ["done", "drop"])
async def test_a_cut_stream_is_void_and_retried(stub, provider, end):
    server = await stub(Answer(unfinished_stream(provider), end=end), hello(provider, "Hi there"))
    *_, retrying, delta, reply = await ask(server.open(provider), stream=True)

    assert isinstance(retrying, Retrying)
    assert (delta, reply.text) == (TextDelta("Hi there"), "Hi there")


async def test_a_rejected_option_is_reported_as_the_server_put_it(stub, provider):
    message = "Unsupported parameter: 'temperature' is not supported with this model."
    server = await stub(error(400, message, code="unsupported_parameter"))
    with pytest.raises(ModelError, match=message) as raised:
        await ask(server.open(provider, options={"temperature": 0}))

    assert (raised.value.status, raised.value.code) == (400, "unsupported_parameter")
    assert server.bodies[0]["temperature"] == 0


@pytest.mark.parametrize("key", ["sk-0123456789abcdef", "hunter2"])
async def test_a_key_that_the_server_quotes_is_hidden(stub, provider, key):
    server = await stub(error(503, f"Busy, {key}"), error(401, f"Bad key: {key}."))
    pieces = server.open(provider, api_key=key).reply(stream=False)
    retrying = await anext(pieces)
    with pytest.raises(ModelError, match="Bad key") as raised:
        await anext(pieces)

    assert key not in retrying.reason + "".join(traceback.format_exception(raised.value))


async def test_a_redirect_is_not_followed(stub):
    elsewhere = await stub(hello("chat"))
    server = await stub(Answer("", 307, {"location": f"{elsewhere.url}/chat/completions"}))
    with pytest.raises(ModelError, match="redirect"):
        await ask(server.open("chat", api_key="sk-0123456789"))
    assert not elsewhere.seen


async def test_white_space_before_a_body_is_skipped(stub):
    server = await stub(Answer([b"\n  \n", b" ", json.dumps(hello("chat")).encode()]))
    assert (await reply_of(server.open("chat"))).text == "Hi"
