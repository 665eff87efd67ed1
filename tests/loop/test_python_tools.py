import asyncio
import enum
import threading
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Literal, TypedDict

import pydantic
import pytest

from habilis import Agent, UsageError, tool
from habilis.errors import OutputMismatch
from habilis.testing import ScriptedModel, call
from habilis.tools.discovery import one_line


class Size(enum.Enum):
    SMALL = "small"


@dataclass
class Line:
    title: str
    price: Decimal


class Buyer(pydantic.BaseModel):
    name: str
    since: date


async def test_typed_parameters_arrive_as_their_types():
    got = []

    def order(
        lines: list[Line], buyer: Buyer, size: Size, on: date, pay: Literal["card", "cash"] = "cash"
    ):
        """Place an order.

        Args:
            on: The day of delivery.
        """
        got.extend([lines, buyer, size, on, pay])
        return buyer

    buyer = {"name": "佐藤", "since": "2020-01-02"}
    arguments = {"lines": [{"title": "茶", "price": 1.1}], "buyer": buyer, "size": "small"}
    model = ScriptedModel(
        call("order", **arguments, on="2027-01-02"), call("order", **arguments, on="soon"), "ok"
    )
    result = await Agent(model, tools=[order]).run("go")
    assert got == [
        [Line("茶", Decimal("1.1"))],
        Buyer(**buyer),
        Size.SMALL,
        date(2027, 1, 2),
        "cash",
    ]
    assert result.calls[0].result == buyer and "argument 'on'" in result.calls[1].error
    spec = model.requests[0].tools[0]
    assert spec.description == "Place an order."
    assert spec.parameters["properties"]["on"]["description"] == "The day of delivery."
    assert spec.parameters["required"] == ["lines", "buyer", "size", "on"]


async def test_methods_and_partials():
    class Counter:
        total = 0

        def bump(self, by: int):
            self.total += by

        @tool(read_only=True)
        async def read(self):
            return self.total

    def greet(name: str, token: str):
        return name + token

    counter = Counter()
    steps = [
        call("bump", by=2),
        call("read"),
        call("greet", name="a"),
        call("greet", name="a", token="x"),
    ]
    tools = [counter.bump, counter.read, partial(greet, token="!")]
    result = await Agent(ScriptedModel(steps, "ok"), tools=tools).run("go")
    assert [each.result for each in result.calls] == [None, 2, "a!", None]
    assert await counter.read() == 2


def test_unusable_tools_are_refused_by_name():
    def takes_lock(lock: threading.Thread): ...

    with pytest.raises(UsageError, match=r"takes_lock.*'lock'"):
        Agent(ScriptedModel(), tools=[takes_lock])
    with pytest.raises(UsageError, match="<lambda>"):
        Agent(ScriptedModel(), tools=[lambda: 1])
    with pytest.raises(UsageError, match="Two tools"):
        Agent(ScriptedModel(), tools=[tool(lambda: 1, name="use_tool")])


async def test_blocking_tools_do_not_stall_other_runs():
    everyone = threading.Barrier(50, timeout=20)

    def meet():
        return everyone.wait() >= 0

    agents = [Agent(ScriptedModel(call("meet"), "ok"), tools=[meet]) for _ in range(50)]
    results = await asyncio.gather(*(agent.run("go") for agent in agents))
    assert all(result.calls[0].result for result in results)


async def test_run_sync_works_where_a_loop_is_running():
    assert Agent(ScriptedModel("hi")).run_sync("hello").answer == "hi"


async def test_typed_output_is_retried_on_a_mismatch():
    model = ScriptedModel('{"title": "茶"}', '```json\n{"title": "茶", "price": 3}\n```')
    result = await Agent(model).run("go", output=Line)
    assert result.output == Line("茶", Decimal(3))
    assert '"required":["title","price"]' in model.requests[0].last
    assert "price" in model.requests[1].last
    with pytest.raises(OutputMismatch):
        await Agent(ScriptedModel("a", "b", "c")).run("go", output=Buyer)


async def outcome_of(function, **arguments):
    model = ScriptedModel(call(function.__name__, **arguments), "ok")
    return (await Agent(model, tools=[function], library=False).run("go")).calls[0]


async def test_generators_are_run_to_their_end():
    def plain():
        yield from (1, 2)

    async def waiting():
        yield 3

    assert [(await outcome_of(each)).result for each in (plain, waiting)] == [[1, 2], [3]]


async def test_odd_functions_neither_end_the_run_nor_change_its_record():
    def odd(order: dict, limit: float = float("inf")):
        order["lines"].append(object())
        return b"\x82.csv".decode(errors="surrogateescape")

    async def abandoned():
        (future := asyncio.Future()).cancel()
        await future

    finished = await outcome_of(odd, order={"lines": [1]})
    assert (finished.arguments, finished.result) == ({"order": {"lines": [1]}}, "\\udc82.csv")
    assert "cancelled" in (await outcome_of(abandoned)).error


def test_a_misspelt_option_is_refused():
    with pytest.raises(UsageError, match="no option needs_aproval"):
        tool(print, needs_aproval=True)


@pytest.mark.parametrize("answer", [False, "no"])
async def test_only_a_yes_approves_a_paused_call(answer):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", needs_approval=True)
    agent = Agent(ScriptedModel(call("pay"), "ok"), tools=[pay], library=False)
    result = await agent.resume((await agent.run("go")).conversation, {"c1": answer})
    assert "declined" in result.calls[0].error and not paid


@pytest.mark.parametrize("answer", ["No", "deny", "はい", None])
async def test_an_unclear_answer_from_approve_is_a_no(answer):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", needs_approval=True)
    agent = Agent(ScriptedModel(call("pay"), "ok"), tools=[pay], library=False)
    result = await agent.run("go", approve=lambda _: answer)
    assert result.calls[0].error_kind == "declined" and not paid


async def test_times_need_no_seconds_and_are_shown_as_times():
    class Shift(TypedDict):
        starts: time
        note: str

    def plan(when: datetime, shifts: list[Shift]) -> list:
        return [when, shifts]

    shifts = [{"starts": "9:30", "note": "9:30"}]
    model = ScriptedModel(call("plan", when="2027-06-01T17:19", shifts=shifts), "ok")
    [made] = (await Agent(model, tools=[plan]).run("Plan it")).calls
    assert made.result == ["2027-06-01T17:19:00", [{"starts": "09:30:00", "note": "9:30"}]]
    line = one_line(model.requests[0].tools[0])
    assert line.startswith("plan(when: datetime, shifts: list[{starts: time, note: str}])")
