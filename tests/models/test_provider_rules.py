"""What providers' own documents and users' reports say that they need."""

import pytest
from models.stub import ask, chat_body, chat_stream, hello, reply_of

from habilis import Agent
from habilis.errors import ContextOverflow, ModelError, QuotaExhausted, UsageError
from habilis.events import Retrying, TextDelta
from habilis.models import connect, cost
from habilis.models.failures import from_payload
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult


@pytest.mark.parametrize(("given", "sent"), [("wrkspc_1", "wrkspc_1"), (" ", None)])
async def test_an_anthropic_workspace_is_sent_unless_blank(stub, given, sent):
    server = await stub(hello("anthropic"))
    await ask(server.open("anthropic", environ={"ANTHROPIC_WORKSPACE_ID": given}))
    assert server.seen[0].headers.get("anthropic-workspace-id") == sent


async def test_no_schema_leaves_an_objects_keys_or_an_arrays_items_unsaid(stub):
    def mix(anything: list, pair: tuple[int, str], table: dict) -> None:
        """Take loose types."""

    def check(node):
        if isinstance(node, dict):
            assert node.get("type") != "array" or isinstance(node["items"], dict)
            assert (
                node.get("type") != "object"
                or node.get("properties")
                or node["additionalProperties"]
            )
        for child in (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        ):
            check(child)

    server = await stub(hello("chat"))
    await Agent("gemini:m", base_url=server.url, tools=[mix]).run("Hello")
    assert len(server.bodies[0]["tools"]) == 6
    check(server.bodies[0]["tools"])


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "34s"}]}, 34),
        ({"message": "Please retry in 34.07s"}, 34.07),
        ({"message": "Please try again in 1m11.5s."}, 71.5),
        ({"message": "Please try again in 250ms."}, 0.25),
    ],
)
def test_a_wait_in_an_errors_body_is_read(fields, seconds):
    assert from_payload({"error": fields}, 429).wait_seconds == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("status", "fields", "kind"),
    [
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}, QuotaExhausted),
        (400, {"message": "You have reached your specified API usage limits."}, QuotaExhausted),
        (500, {"message": "Context size has been exceeded."}, ContextOverflow),
        (400, {"message": "the prompt is longer than the context length"}, ContextOverflow),
        (
            400,
            {"message": "Trying to keep the first 5000 tokens when context the overflows."},
            ContextOverflow,
        ),
    ],
)
def test_an_error_that_no_retry_clears_is_known(status, fields, kind):
    assert type(from_payload({"error": fields}, status)) is kind


async def test_gemini_gets_a_pdf_as_an_image_and_a_signature_on_every_call(stub):
    server = await stub(hello("chat"))
    paper = Message("Read", (Media("a.pdf", "application/pdf", b"%PDF"),))
    called = Reply(calls=(ToolCall("a", "add", "{}"),))
    await ask(server.open("gemini", paper, called, ToolResult("a", "0")))
    _, question, reply, _ = server.bodies[0]["messages"]
    assert question["content"][0]["image_url"]["url"].startswith("data:application/pdf")
    assert reply["tool_calls"][0]["extra_content"]["google"]["thought_signature"]


async def test_hidden_thinking_and_a_billed_price_are_counted(stub):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109, "cost": 0.25}
    server = await stub(chat_body(content="Hi") | {"usage": usage})
    reply = await reply_of(server.open("openrouter"))
    assert (reply.usage.output_tokens, cost("openrouter:openrouter/auto", reply.usage)) == (
        74,
        0.25,
    )


async def test_a_reply_that_ran_out_while_thinking_is_paid_for(stub):
    usage = {"prompt_tokens": 35, "completion_tokens": 4000}
    server, events = await stub(chat_body("length") | {"usage": usage}), []
    with pytest.raises(ModelError, match="model_options"):
        async for event in Agent("gemini:m", base_url=server.url).stream("Hello"):
            events.append(event)
    assert events[-1].result.usage.output_tokens == 4000


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_key_meant_for_a_gateway_is_not_sent_to_the_provider(provider):
    environ = {
        f"{provider.upper()}_{name}": "https://gateway.test" for name in ("API_KEY", "BASE_URL")
    }
    with pytest.raises(UsageError, match="HABILIS_BASE_URL"):
        connect(f"{provider}:m", environ=environ)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://localhost:11434/v1"),
        ("0.0.0.0:9", "http://localhost:9/v1"),
        ("gpu", "http://gpu:11434/v1"),
    ],
)
def test_ollama_host_is_read(host, url):
    assert connect("ollama:m", environ={"OLLAMA_HOST": host}).endpoint == url


async def test_reasoning_with_only_a_closing_tag_is_not_the_answer(stub):
    server = await stub(chat_stream({"content": "Hm.\n"}, {"content": "</think>\nHi"}))
    context = server.open("chat")
    first, second = await ask(context, stream=True), await ask(context, stream=True)
    assert isinstance(first[-3], Retrying) and first[-2] == TextDelta("Hi")
    assert (first[-1].text, second[:-1]) == ("Hi", [TextDelta("Hi")])
