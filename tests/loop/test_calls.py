import asyncio
import json
from pathlib import Path

import pytest
from models.checks import assert_append_only, assert_sdk_accepts

from habilis import (
    Agent,
    Budget,
    BudgetExceeded,
    ModelError,
    RunFinished,
    TextDelta,
    UsageError,
    tool,
)
from habilis.errors import MalformedCall
from habilis.testing import ScriptedModel, call, serve
from habilis.transcript import Reply, ToolCall, Usage


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def divide(a: int, b: int) -> float:
    return a / b


def plain(*steps, tools=(add, divide), **options):
    model = ScriptedModel(*steps)
    return Agent(model, tools=tools, **{"library": False, "plans": False} | options), model


@pytest.mark.parametrize("deltas", [True, False])
@pytest.mark.parametrize("provider", ["chat", "openai", "anthropic"])
async def test_a_conversation_over_each_api_only_grows(provider, deltas):
    model = ScriptedModel(
        [call("add", a=3, b=5), call("divide", a=1, b=0)], "8です", call("add", a=8, b=8), "16です"
    )
    with serve(model, bodies=(bodies := [])) as url:
        options = {"base_url": url, "api_key": "key", "tools": [add, divide]}
        events = [
            e async for e in Agent(f"{provider}:m", **options).stream("3と5を足して", deltas=deltas)
        ]
        first = events[-1].result
        second = await Agent(f"{provider}:m", **options).run(
            "それを2倍して", conversation=first.conversation
        )
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "8です" * deltas
    assert [(c.result, c.error) for c in first.calls] == [
        (8, None),
        (None, "ZeroDivisionError: division by zero"),
    ]
    assert (second.answer, second.calls[0].result, second.usage.model_calls) == ("16です", 16, 2)
    assert_append_only(bodies)
    for body in bodies:
        assert_sdk_accepts(provider, body)


def test_an_agent_carries_only_the_built_ins_that_it_can_use():
    assert list(plain()[0].catalog.listed) == ["add", "divide"]
    listed = plain(library=True)[0].catalog.listed
    assert list(listed)[2:] == ["find_tools", "use_tool", "make_tool", "fix_tool"]


async def test_tools_past_128_are_found_by_search():
    many = [tool(add, name=f"add_{n}") for n in range(130)]
    agent, model = plain(
        call("use_tool", name="divide", arguments={"a": 1, "b": 2}), "ok", tools=[*many, divide]
    )
    result = await agent.run("divide 1 by 2")
    assert len(model.requests[0].tools) == 128
    assert "divide(a: int, b: int)" in model.requests[0].last
    assert (result.calls[0].name, result.calls[0].result) == ("divide", 0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("ad", "{}", "Near names: add"),
        ("add", '{"a": 1, "b"', "not valid JSON"),
        ("add", '{"a": 1}', '"b" is a required property'),
        ("add", '{"a": "x", "b": 1}', 'a: "x" is not of type "integer"'),
        ("add", '{"a": 1, "b": 2, "c": 3}', "'c' was unexpected"),
        ("add", "[1, 2]", "JSON object"),
        ("add", '{"a":' + "[" * 100 + "]" * 100 + "}", "nest"),
        ("add", "[" * 100_000, "not valid JSON"),
    ],
    ids=range(8),
)
async def test_a_mistake_goes_back_to_the_model(name, arguments, told):
    agent, model = plain(ToolCall("", name, arguments), "sorry")
    assert (await agent.run("go")).answer == "sorry"
    assert told in model.requests[1].last and model.requests[1].items[-1].is_error


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", '"{}"', '{"n": null}'])
async def test_empty_arguments_mean_none(arguments):
    def count(n: int = 7):
        return n

    result = await plain(ToolCall("", "count", arguments), "ok", tools=[count])[0].run("go")
    assert result.calls[0].result == 7


async def test_json_in_a_string_is_decoded_only_where_a_structure_is_wanted():
    def echo(items: list[int], text: str):
        return [items, text]

    result = await plain(call("echo", items="[1]", text="[2]"), "ok", tools=[echo])[0].run("go")
    assert result.calls[0].result == [[1], "[2]"]


async def test_results_stay_distinct_and_readable():
    values = [0, False, [], None, "", {"市": "東京"}, "Done."]

    def get(at: int):
        return values[at]

    agent, model = plain([call("get", at=at) for at in range(7)], "ok", tools=[get])
    await agent.run("go")
    texts = [item.text for item in model.requests[1].items[-7:]]
    assert texts == ["0", "false", "[]", "null", '""', '{"市":"東京"}', "Done."]


async def test_a_huge_result_is_a_preview_with_its_size_and_a_way_to_the_rest():
    def numbers():
        return list(range(50_000))

    agent, model = plain(call("numbers"), "ok", tools=[numbers])
    result = await agent.run("go")
    shown = model.requests[1].last
    assert len(shown) < 5000 and "50,000 items" in shown and result.artifacts[0] in shown
    assert json.loads(Path(result.artifacts[0]).read_text()) == result.calls[0].result == numbers()


async def test_a_timeout_and_a_cut_off_call_are_results():
    @tool(timeout=0.01)
    async def stall():
        await asyncio.Event().wait()

    cut = Reply(calls=(ToolCall("x", "add", '{"a": 1, "b": 2}'),), cut_off=True)
    result = await plain(call("stall"), cut, "ok", tools=[stall, add])[0].run("go")
    assert "Timed out after 0.01" in result.calls[0].error
    assert "cut off" in result.calls[1].error


async def test_a_call_that_the_provider_rejects_is_fed_back():
    agent, model = plain(MalformedCall("missing name"), "ok")
    assert (await agent.run("go")).answer == "ok"
    assert "missing name" in model.requests[1].last


async def test_only_read_only_neighbours_overlap():
    log, both = [], asyncio.Barrier(2)

    async def write(n: int):
        await asyncio.sleep(0.02 / n)
        log.append(n)

    @tool(read_only=True, timeout=5)
    async def read():
        await both.wait()
        log.append("read")

    calls = [call("write", n=1), call("write", n=2), call("read"), call("read"), call("write", n=9)]
    await plain(calls, "ok", tools=[write, read])[0].run("go")
    assert log == [1, 2, "read", "read", 9]


async def test_ids_reused_between_replies_run_and_one_repeated_inside_a_reply_does_not():
    same = ToolCall("call_0", "add", '{"a": 1, "b": 2}')
    with serve(ScriptedModel(Reply(calls=(same, same)), Reply(calls=(same,)), "ok")) as url:
        result = await Agent("chat:m", base_url=url, tools=[add]).run("go")
    assert [each.result for each in result.calls] == [3, 3]


async def test_the_round_limit_yields_an_answer_marked_as_cut_short():
    agent, model = plain(*[call("add", a=1, b=1)] * 7, "So far, 2.", max_rounds=7)
    result = await agent.run("go")
    assert (len(result.calls), result.answer, result.cut_short) == (7, "So far, 2.", True)
    assert [request.use_tools for request in model.requests] == [True] * 7 + [False]


async def test_a_server_that_ignores_tool_choice_gets_no_extra_round():
    result = await plain(*[call("add", a=1, b=1)] * 2, max_rounds=1)[0].run("go")
    assert (len(result.calls), result.cut_short) == (1, True) and "round limit" in result.answer


async def test_budgets():
    costly = Reply(calls=(ToolCall("a", "add", '{"a":1,"b":1}'),), usage=Usage(1, 10**6, 0))
    with pytest.raises(BudgetExceeded, match="1,000 tokens"):
        await plain(costly, budget=Budget(tokens=1000))[0].run("go")
    with pytest.raises(BudgetExceeded, match=r"\$0.01"):
        priced = ScriptedModel(costly, name="openai:gpt-4o")
        await Agent(priced, tools=[add], budget=Budget(dollars=0.01)).run("go")
    with pytest.raises(UsageError, match="No price"):
        await plain(budget=Budget(dollars=1))[0].run("go")

    async def stall():
        await asyncio.Event().wait()

    with pytest.raises(BudgetExceeded, match="seconds"):
        await plain(call("stall"), tools=[stall], budget=Budget(seconds=0.05))[0].run("go")


async def test_a_failed_run_reports_then_raises_and_can_be_resumed():
    agent, _ = plain(call("add", a=1, b=2), ModelError("down"), "3")
    events = []
    with pytest.raises(ModelError) as raised:
        async for event in agent.stream("go"):
            events.append(event)
    assert isinstance(events[-1], RunFinished) and events[-1].result.error == "down"
    result = await agent.resume(raised.value.conversation)
    assert (result.answer, len(result.calls)) == ("3", 1)
