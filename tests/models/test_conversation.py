"""What is sent, checked by the strict server and the official SDKs' types."""

import copy
import json

import pytest
from models.checks import assert_append_only, assert_sdk_accepts
from models.stub import ADD, ask, error, hello, reply_of, start, streamed_text

from habilis import Agent
from habilis.errors import ContextOverflow, MalformedCall, ModelError, QuotaExhausted, Refusal
from habilis.events import Notice
from habilis.testing import ScriptedModel, call, rendering, serve
from habilis.transcript import Media, Message, Reply, ToolCall, ToolResult, Usage

PICTURE = Media("cat.png", "image/png", b"\x89PNG")
PAPER = Media("paper.pdf", "application/pdf", b"%PDF")


def answer_calls(context, reply):
    context.append(reply)
    for made in reply.calls:
        context.append(ToolResult(made.id, "8"))


async def test_a_whole_conversation(provider, stream):
    model = ScriptedModel([call("add", a=3), call("add", a="東京")], "八です。" * 9, "Bye")
    with serve(model, bodies=(bodies := [])) as url:
        context = start(provider, url, Message("Look", (PICTURE, PAPER)), Message("Add"))
        first = await reply_of(context, stream)
        one, two = first.calls
        results = [ToolResult(one.id, "8"), ToolResult(two.id, "no", is_error=True)]
        for item in (first, *results, Message("Quickly")):
            context.append(item)
        *deltas, second = await ask(context, stream)
        own = Reply("", (ToolCall("own", "add", "{}"),))
        for item in (second, Message("More"), own, ToolResult("own", ""), Reply("9"), Message("?")):
            context.append(item)
        await ask(context, stream, use_tools=False)

    assert json.loads(two.arguments) == {"a": "東京"}
    assert second.text == "八です。" * 9
    assert len(deltas) == (3 if stream else 0)
    last = model.requests[-1]
    assert (last.system, last.tools) == ("Be brief.", (ADD,))
    assert [request.use_tools for request in model.requests] == [True, True, False]
    assert [media.data for media in last.items[0].media] == [PICTURE.data, PAPER.data]
    assert list(last.items[3:6]) == [*results, Message("Quickly")]
    assert [item.text for item in last.items[6:]] == [second.text, "More", "", "", "9", "?"]
    assert_append_only(bodies)
    for body in bodies:
        assert_sdk_accepts(provider, body)


async def test_the_checks_notice_a_bad_request(provider):
    with serve(ScriptedModel("Hi"), bodies=(bodies := [])) as url:
        await ask(start(provider, url))
    changed = copy.deepcopy(bodies[0])
    changed.get("input", changed.get("messages"))[-1]["role"] = "stranger"

    with pytest.raises(AssertionError):
        assert_append_only([bodies[0], changed])
    with pytest.raises(ValueError):
        assert_sdk_accepts(provider, changed)


async def test_only_what_is_needed_is_sent(provider):
    with serve(ScriptedModel("Hi"), bodies=(bodies := [])) as url:
        await ask(start(provider, url, tools=()), use_tools=False)

    assert (
        bodies[0].keys() - {"model"}
        == {
            "chat": {"messages"},
            "openai": {"input", "store"},
            "anthropic": {"messages", "system", "max_tokens", "cache_control"},
        }[provider]
    )


@pytest.mark.parametrize("given", ["", "call_0"])
async def test_ids_stay_unique_also_after_a_replay(stub, provider, given):
    render = getattr(rendering, "responses" if provider == "openai" else provider)
    calls = (ToolCall(given, "add", '{"a":1}'), ToolCall(given, "add", '{"a":2}'))
    server = await stub(render(Reply("", calls), "m"))
    items = [Message("Hello")]
    for _ in range(3):
        reply = await reply_of(server.open(provider, *items))
        items += [reply, *(ToolResult(made.id, "8") for made in reply.calls)]

    ids = [item.call_id for item in items if isinstance(item, ToolResult)]
    assert len(set(ids)) == 6 and all(ids)
    with serve(ScriptedModel("Valid")) as url:
        assert (await reply_of(start(provider, url, *items))).text == "Valid"


@pytest.mark.parametrize(("given", "expected"), [("same", 1), ("", 2)])
async def test_a_repeated_call_is_one_only_if_it_has_an_id(provider, stream, given, expected):
    twice = Reply("", (ToolCall(given, "add", '{"a":1}'),) * 2)
    with serve(ScriptedModel(twice, "Done")) as url:
        context = start(provider, url)
        answer_calls(context, reply := await reply_of(context, stream))

        assert len(reply.calls) == expected
        assert (await reply_of(context)).text == "Done"


@pytest.mark.parametrize("arguments", ['{"a": 3, "b', "[1]", "", "[" * 5000])
async def test_broken_calls_reach_the_loop_but_not_the_history(provider, stream, arguments):
    broken = Reply("", (ToolCall("c", "tools.add", arguments),), cut_off=True)
    with serve(ScriptedModel(broken, "Sorry")) as url:
        context = start(provider, url)
        answer_calls(context, reply := await reply_of(context, stream))

        assert reply.calls == broken.calls and reply.cut_off
        assert (await reply_of(context)).text == "Sorry"


async def test_odd_items_from_elsewhere_still_encode(provider):
    foreign = Reply(" ", (ToolCall("functions.add:0", "add", "{"),))
    items = Message(""), Reply(), Message("caf\udce9"), foreign, ToolResult("functions.add:0", "8")
    with serve(model := ScriptedModel("Fine")) as url:
        assert (await reply_of(start(provider, url, *items))).text == "Fine"
    assert "caf?" in model.requests[0].text


async def test_usage_includes_cached_tokens(provider, stream):
    usage = Usage(1, 100, 7, 60, 30)
    with serve(ScriptedModel(Reply("Hi", usage=usage))) as url:
        assert (await reply_of(start(provider, url), stream)).usage == usage


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\n<think>A long and private musing</think>\n\nEight", "Eight"),
        ("<thinker> is a word", "<thinker> is a word"),
        ("Write <think>so</think>", "Write <think>so</think>"),
        ("<thi", "<thi"),
    ],
)
async def test_a_leading_think_block_is_hidden_but_sent_back(provider, written, shown):
    with serve(model := ScriptedModel(written, "Bye")) as url:
        context = start(provider, url)
        *deltas, reply = await ask(context, stream=True)
        context.append(reply)
        context.append(Message("Thanks"))
        await ask(context)

    assert streamed_text(deltas) == reply.text == shown
    assert model.requests[1].items[1].text == written


async def test_an_empty_reply_is_asked_for_again_and_counted(provider, stream):
    with serve(ScriptedModel(" ", "<think>Hm</think>", "Hi")) as url:
        agent = Agent(f"{provider}:m", base_url=url, library=False)
        result = [event async for event in agent.stream("Hello", deltas=stream)][-1].result
    assert (result.answer, result.usage.model_calls) == ("Hi", 3)


async def test_running_out_of_tokens_before_any_answer_is_an_error(provider, stream):
    model = ScriptedModel(Reply("<think>Hm", cut_off=True))
    with serve(model) as url, pytest.raises(ModelError, match="max_tokens"):
        await ask(start(provider, url), stream)


async def test_a_large_attachment(provider):
    large = Media("big.png", "image/png", bytes(2**21))
    with serve(model := ScriptedModel("Seen")) as url:
        await ask(start(provider, url, Message("Look", (large,))))
    assert model.requests[0].items[0].media[0].data == large.data


@pytest.mark.parametrize(
    ("preset", "kept"), [("deepseek", [PICTURE.data]), ("ollama", [PICTURE.data])]
)
async def test_a_preset_leaves_out_what_it_does_not_take(preset, kept):
    with serve(model := ScriptedModel("Hi", "Hi")) as url:
        context = start(preset, url, Message("Look", (PICTURE, PAPER)))
        notice, _ = await ask(context)
        assert len(await ask(context)) == 1

    assert "paper.pdf" in notice.text and "paper.pdf" in model.requests[0].last
    assert [media.data for media in model.requests[0].items[0].media] == kept


async def test_rejected_media_is_left_out_and_accepted_media_stays(provider):
    model = ScriptedModel("A cat", ModelError("PDF input is not supported", status=400), "Hi")
    with serve(model) as url:
        context = start(provider, url, Message("Look", (PICTURE,)))
        context.append(await reply_of(context))
        context.append(Message("Read", (PAPER, PICTURE)))
        notice, reply = await ask(context)

    assert isinstance(notice, Notice) and "paper.pdf" in notice.text and reply.text == "Hi"
    first, _, last = model.requests[-1].items
    assert [media.data for media in first.media + last.media] == [PICTURE.data] * 2


async def test_an_unrelated_error_does_not_cost_the_attachment(stub, provider):
    server = await stub(error(400, "Unsupported parameter: 'temperature'"), hello(provider))
    with pytest.raises(ModelError, match="temperature"):
        await ask(server.open(provider, Message("Look", (PICTURE,))))


CALLED = Reply("", (ToolCall("a", "add", "{}"),))


@pytest.mark.parametrize(
    ("items", "complaint"),
    [
        ([CALLED, Message("Well?")], "have no result"),
        ([CALLED, Message("Wait"), ToolResult("a", "8")], "have no result"),
        ([CALLED, ToolResult("a", "8"), ToolResult("a", "8")], "No call awaits"),
        ([ToolResult("a", "8")], "No call awaits"),
        ([CALLED, ToolResult("a", "8")] * 2, "repeated"),
        ([Reply("Hi")], "must end with the user"),
    ],
)
async def test_the_server_refuses_a_bad_history(provider, items, complaint):
    with serve(ScriptedModel("Hi")) as url, pytest.raises(ModelError, match=complaint) as raised:
        await ask(start(provider, url, Message("Hello"), *items))
    assert raised.value.status == 400


async def test_the_server_routes_by_name_and_says_when_a_script_runs_out(provider):
    with serve(ScriptedModel("A", name="a"), b := ScriptedModel("B", name="b")) as url:
        assert (await reply_of(start(provider, url, name="b"))).text == "B"
        with pytest.raises(ModelError, match="b has no step left for: Hello"):
            await ask(start(provider, url, name="b"))
        with pytest.raises(ModelError, match="No model is named c"):
            await ask(start(provider, url, name="c"))
    assert len(b.requests) == 2


@pytest.mark.parametrize("kind", [ContextOverflow, MalformedCall, QuotaExhausted, Refusal])
async def test_a_scripted_error_crosses_the_wire(provider, kind):
    with serve(ScriptedModel(kind("As scripted"))) as url, pytest.raises(kind, match="As scripted"):
        await ask(start(provider, url))
