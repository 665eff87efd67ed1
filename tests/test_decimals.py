"""A number reaches a Decimal with every digit, by every way in."""

import json
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pydantic
import pytest
from samples import add, direct, fenced, runtime
from web.support import running

from habilis import Agent, Library, ToolError, tool
from habilis.batch import Batch, ToolTask, read_table
from habilis.models.anthropic import AnthropicCodec
from habilis.models.chat import ChatCodec
from habilis.testing import ScriptedModel, call
from habilis.transcript import ToolCall

LONG = "1.123456789012345678"
ECHO = '''
from decimal import Decimal
from typing import Any

def echo(amount: Decimal, more: list[Decimal | None] = [], other: Any = None) -> str:
    """Its arguments."""
    return " ".join(map(str, [amount, *more] + ([] if other is None else [repr(other)])))
'''


@pytest.fixture
async def echo(home):
    await add("echo", ECHO)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (f'{{"amount": {LONG}}}', LONG),
        ('{"amount": 1200.50, "more": [0.10, null, 2]}', "1200.50 0.10 None 2"),
        (f'{{"amount": 1, "more": "[{LONG}]"}}', f"1 {LONG}"),
        (f'{{"amount": 1, "other": {{"a": [1.10, {LONG}]}}}}', f"1 {{'a': [1.1, {float(LONG)}]}}"),
    ],
)
async def test_a_typed_call(echo, arguments, shown):
    assert (await direct("echo", arguments)).calls[0].result == shown


@pytest.mark.parametrize("number", ["1e400", "1e-99999999999999999999"])
async def test_a_number_out_of_range_is_refused(echo, number):
    assert (await direct("echo", f'{{"amount": {number}}}')).status == "failed"


async def test_a_models_call_through_use_tool(echo, team):
    asked = ToolCall("", "use_tool", f'{{"name": "echo", "arguments": {{"amount": {LONG}}}}}')
    assert (await team(asked, "ok").agent.run("go")).calls[0].result == LONG


async def test_the_first_call_of_a_new_tool(team):
    order = ToolCall(
        "",
        "make_tool",
        '{"name": "twice", "signature": "(n: Decimal) -> Decimal", "requirement": "Double it.",'
        f' "first_call": {{"n": {LONG}}}}}',
    )
    source = 'from decimal import Decimal\ndef twice(n: Decimal) -> Decimal:\n "2n."\n return 2 * n'
    tests = "from twice import twice\ndef test_it():\n assert (twice(1), twice(2)) == (2, 4)"
    crew = team(order, "ok", writer=[fenced(source)], examiner=[fenced(tests)])
    assert (await crew.agent.run("go")).calls[0].result["result"] == str(2 * Decimal(LONG))


async def test_a_question_the_journal_and_a_resume():
    class Fee(pydantic.BaseModel):
        rate: Decimal

    @tool(needs_approval=True)
    def pay(amount: Decimal, fee: Fee, ratio: float, either: float | str) -> list:
        return [amount, fee.rate, ratio, either]

    text = f'{{"amount": {LONG}, "fee": {{"rate": {LONG}}}, "ratio": {LONG}, "either": 1.10}}'
    paused = await Agent(ScriptedModel(ToolCall("", "pay", text)), tools=[pay]).run("go")
    assert LONG in paused.questions[0].text
    done = await Agent(ScriptedModel("ok"), tools=[pay]).resume(paused.conversation, {"c1": "yes"})
    assert done.calls[0].result == [LONG, LONG, float(LONG), 1.1]
    assert done.calls[0].arguments["amount"] == LONG


async def test_a_routines_arguments_may_hold_such_numbers(team):
    code = 'rates = {"a": 1.5}\nanswer(str(rates))'
    keep = ToolCall("", "run_plan", json.dumps({"code": code, "keep_as": "show"}))
    await team(keep).agent.run("go")
    assert (await direct("show", '{"rates": {"a": 1.10}}')).calls[0].result == "{'a': 1.1}"


def test_the_commands(echo, habilis):
    Path("in.jsonl").write_text(f'{{"amount": {LONG}}}\n')
    assert habilis("tools", "run", "echo", "--args", f'{{"amount": {LONG}}}').out == f"{LONG}\n"
    ran = habilis("batch", "in.jsonl", "--tool", "echo", "--args", '{"more": [0.10]}')
    assert ran.json["result"] == f"{LONG} 0.10"
    assert f'"input": {{"amount": {LONG}}}' in ran.out


@pytest.mark.parametrize(
    ("name", "text"),
    [("in.csv", "amount,more\n1,[{}]\n"), ("in.jsonl", '{{"amount": 1, "more": [{}]}}\n')],
)
async def test_a_batch_row_even_if_only_its_last_digit_changes(echo, name, text):
    for number in (LONG, f"{LONG[:-1]}9"):
        Path(name).write_text(text.format(number))
        task = ToolTask(runtime(), (await runtime().toolset.get("echo")).spec, {})
        await (batch := Batch(task, read_table(Path(name), task.wanted))).run()
        assert batch.outcomes[0].result == f"1 {number}"


def test_the_http_api(echo):
    body = f'{{"arguments": {{"amount": {LONG}, "more": [0.10]}}, "wait": true}}'
    with running({}) as api:
        headers = {"content-type": "application/json"}
        reply = api.post("/api/tools/echo/run", content=body, headers=headers).json()
    assert reply["calls"][0]["result"] == f"{LONG} 0.10"


def mcp_call():
    """Written out, since the SDK's client would send a float."""
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    params = {
        "name": "use_tool",
        "arguments": {"name": "echo", "arguments": {"amount": "N"}},
        "_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()},
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return json.dumps(message).replace('"N"', LONG)


def test_mcp_over_stdio(echo):
    command = [sys.executable, "-m", "habilis", "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mcp:
        print(mcp_call(), file=mcp.stdin, flush=True)
        reply = json.loads(mcp.stdout.readline())
    assert reply["result"]["content"][0]["text"] == LONG


def test_mcp_over_http(echo):
    headers = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "use_tool",
    }
    with running({}) as api:
        assert f'"text":"{LONG}"' in api.post("/mcp", content=mcp_call(), headers=headers).text


@pytest.mark.parametrize("api", ["anthropic", "chat"])
def test_a_reply_whose_arguments_are_an_object_and_not_text(api):
    call = {"type": "tool_use", "id": "a", "name": "echo", "input": {"amount": "N"}}
    function = {"id": "a", "function": {"name": "echo", "arguments": {"amount": "N"}}}
    body = {"content": [call], "choices": [{"message": {"tool_calls": [function]}}]}
    codec = {"anthropic": AnthropicCodec, "chat": ChatCodec}[api]
    reader = codec(api, "model", {}, {}).reader(set())
    reader.feed_body(json.dumps(body).replace('"N"', LONG).encode())
    assert reader.reply().calls[0].arguments == f'{{"amount":{LONG}}}'


@dataclass
class Bill:
    yen: Decimal
    parts: list["Bill"]
    other: Any = None


async def test_a_typed_answer():
    text = '{"yen": 12345678901234567.10, "parts": [{"yen": 1200.50, "parts": []}], '
    model = ScriptedModel(text + '"other": {"rate": 1.10}}', "```json\n1200.00\n```")
    bill = (await Agent(model).run("go", output=Bill)).output
    assert [str(bill.yen), str(bill.parts[0].yen)] == ["12345678901234567.10", "1200.50"]
    assert (type(bill.other), bill.other) == (dict, {"rate": 1.1})
    assert str((await Agent(model).run("go", output=Decimal)).output) == "1200.00"


def test_a_scripted_call():
    assert json.loads(call("pay", yen=Decimal("1.10")).arguments) == {"yen": "1.10"}


async def test_a_decimal_for_an_int_or_a_float():
    parameters = "yen: Decimal, counts: list[int], ratio: float"
    body = '    """Show them."""\n    return repr([yen, counts, ratio])'
    await add("show", f"from decimal import Decimal\ndef show({parameters}):\n{body}")
    arguments = {"yen": Decimal("1.10"), "counts": [Decimal(8)], "ratio": Decimal("0.5")}
    assert await Library().run("show", arguments) == "[Decimal('1.10'), [8], 0.5]"
    with pytest.raises(ToolError, match="counts"):
        await Library().run("show", arguments | {"counts": [Decimal("8.5")]})
