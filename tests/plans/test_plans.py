import asyncio
import time
from pathlib import Path

import msgspec
import pytest
from samples import RIGHT, TESTS, fenced

from habilis import Agent, Allow, Budget, BudgetExceeded, tool
from habilis.testing import ScriptedModel, call, serve


def plan(code, **more):
    return call("run_plan", code=code, **more)


def add(a: int, b: int = 1) -> int:
    return a + b


def broken():
    raise OSError("no power")


def echo(value: object):
    return value


@pytest.fixture
def told(team):
    """What the model is told of a plan that does not answer."""

    async def run(code, tools=(add, broken, echo), **options):
        crew = team(plan(code), "ok", tools=tools, **options)
        await crew.agent.run("go")
        return crew.model.requests[1].last

    return run


async def test_a_chain_of_calls_is_one_model_call(team):
    code = """
total = 0
for n in sorted([3, 1, 2], key=lambda n: -n):
    total = add(total, b=n * 1000)
if total > 10:
    answer(f"合計は{total:,}円です")
broken()
"""
    result = await team(plan(code), tools=[add, broken]).agent.run("go")
    assert (result.answer, result.usage.model_calls) == ("合計は6,000円です", 1)
    assert [each.result for each in result.calls[1:]] == [3000, 5000, 6000]


def test_its_spec_fits_560_bytes():
    with serve(ScriptedModel("hi"), bodies=(bodies := [])) as url:
        Agent("chat:m", base_url=url).run_sync("hello")
    [spec] = [each for each in bodies[0]["tools"] if each["function"]["name"] == "run_plan"]
    assert len(msgspec.json.encode(spec)) <= 560


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('a')\nadd(1)", "a\n2"),
        ("from decimal import Decimal\necho(Decimal('1.10'))", "1.10"),
        ("from datetime import date\necho({date(2026, 1, 2)})", '["2026-01-02"]'),
        ("from pathlib import Path\necho((Path('a') / 'b', 1))", '["a/b",1]'),
        (
            "try:\n  broken()\nexcept Exception as e:\n  print(e)",
            "broken failed: OSError: no power\n",
        ),
        ("use_tool('add', {'a': 4})", "5"),
        ("[f(1) for f in (add, echo)]", "[2,1]"),
        ("parallel([(add, {'a': 1}), ('add', 2, 3)]) + parallel([])", "[2,5]"),
    ],
)
async def test_the_last_value_and_what_was_printed_come_back(told, code, expected):
    assert await told(code) == expected


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("from tools import add", "with no import"),
        ("functions.add(1)", "bare name"),
        ("ad(1)", "Near names: add"),
        ("await add(1)", "without async or await"),
        ("list(map(add, [1]))", "comprehension"),
        ("add(1, 2, 3)", "add(a, b) got too many"),
        ("add(1, a=1)", "twice"),
        ("add('x')", "Invalid arguments"),
        ("answer = 'x'\nanswer(answer)", "taken the name"),
        ("answer('')", "takes a text"),
        ("answer()", "answer(text)"),
        ("parallel([lambda: add(1)])", "write parallel([(tool"),
        ("result('c9')", "No call has the id"),
        ("x = (", "SyntaxError"),
        ("x = [1]\ndel x[0]", "subset of Python"),
        ("echo(float('nan'))", "no JSON form"),
        ("open('notes.txt').read()", "Give the path to a tool"),
        ("import os\nos.environ['HOME']", "no files or environment"),
        ("from pathlib import Path\nPath('made').write_text('x')", "no files"),
        ("import subprocess", "ModuleNotFoundError"),
        ("x = 'a' * 10**10", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("a = []\nfor _ in range(99): a = [a]\necho(a)", "nests more than"),
        ("a = ['x' * 10000]\nfor _ in range(40): a = [a, a]\necho(a)", "characters"),
        ("import time\ntime.sleep(601)", "600 seconds"),
        ("parallel([(add, 1)] * 10001)", "10,000 tool calls"),
        pytest.param("x = 1\n" * 9000, "50,000 characters", id="long"),
    ],
)
async def test_a_slip_runs_nothing_and_says_what_to_do(told, code, advice):
    text = await told(code)
    assert advice in text and text.endswith("No call had finished.")


async def test_a_mistake_has_its_line_and_what_ran_can_be_reused(team):
    wrong = plan("# 足す\nx = add(40, 2)\nanswer(x['sum'])")
    crew = team(wrong, plan("answer(result('c1.1'))"), tools=[add])
    result = await crew.agent.run("go")
    text = crew.model.requests[1].last
    assert text.startswith("Line 3: answer(x['sum'])\nTypeError")
    assert "c1.1 add(a=40, b=2) → 42" in text and result.answer == "42"


async def test_a_plan_with_no_value_says_what_ran(told):
    assert "c1.1 add(a=1) → 2" in await told("x = add(1)")


async def test_bulky_data_stays_out_of_the_context(team):
    def rows() -> list[int]:
        return list(range(50_000))

    crew = team(plan("sum(rows())"), "ok", tools=[rows])
    await crew.agent.run("go")
    assert crew.model.requests[1].last == str(sum(range(50_000)))


async def test_printing_too_much_does_not_fail_the_plan(team):
    result = await team(plan("for _ in range(300): print('x' * 9999)\n7"), "ok").agent.run("go")
    text = result.calls[0].result
    assert len(text) < 1_001_000 and text.endswith("was cut]\n7")


async def test_names_that_python_would_not_reach(told):
    tools = [tool(add, name="sum"), tool(echo, name="get-it"), tool(add, name="class")]
    assert await told("[sum(1, 2), get_it(4), use_tool('class', a=4)]", tools) == "[3,4,5]"


async def test_a_plan_makes_a_tool_and_calls_it(team):
    code = 'make_tool("is_leap", "(year: int) -> bool", "Leap year.")\nanswer(is_leap(1900))'
    crew = team(plan(code), writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    assert (await crew.agent.run("go")).answer == "false"


async def test_parallel_overlaps_reads_and_stops_writes_at_a_failure(told):
    both, sent = asyncio.Barrier(2), []

    @tool(read_only=True, timeout=5)
    async def read(n: int):
        await both.wait()
        return n

    def send():
        sent.append(1)

    tools = [read, broken, send]
    assert await told("parallel([(read, 1), (read, 2)])", tools) == "[1,2]"
    assert "no power" in await told("parallel([(send, {}), (broken, {}), (send, {})])", tools)
    assert sent == [1]


SWALLOWING = "try:\n    act()\nexcept BaseException:\n    pass\nanswer('done')"


async def test_a_refusal_cannot_be_swallowed(told):
    act = tool(broken, name="act", needs_approval=True)
    assert "declined" in await told(SWALLOWING, [act], approve=lambda question: False)


async def test_nor_can_a_call_that_may_have_taken_effect(told):
    @tool(timeout=0.01)
    async def act():
        await asyncio.sleep(5)

    assert "may still have taken effect" in await told(SWALLOWING, [act])


async def test_nesting_is_limited(told):
    def again():
        return "run_plan(again())"

    assert "nest more than 4" in await told("run_plan(again())", [again])


async def test_computing_is_limited(told, monkeypatch):
    monkeypatch.setattr("habilis.plans.interpreter.MAX_SECONDS", 0.1)
    assert "TimeoutError" in await told("while True: pass")


async def test_a_busy_plan_stalls_nothing_and_can_be_stopped(team):
    began = asyncio.Event()

    async def begin():
        began.set()

    crew = team(plan("begin()\nwhile True: pass"), tools=[begin])
    busy = asyncio.create_task(crew.agent.run("go"))
    await began.wait()
    assert (await team(plan("answer('free')")).agent.run("go")).answer == "free"
    assert not busy.done()
    busy.cancel()
    async with asyncio.timeout(10):  # Left alone, it would go on for 30 seconds.
        await asyncio.wait([busy])
    assert busy.cancelled()


async def test_the_clock_is_local(told):
    text = await told("from datetime import datetime\ndatetime.now().astimezone().strftime('%z')")
    assert text == time.strftime("%z")


RECEIPT = "{'type': 'object', 'properties': {'yen': {'type': 'integer'}}, 'required': ['yen']}"


async def test_ask_model_reads_an_attached_image_into_a_schema(team):
    Path("receipt.png").write_bytes(b"\x89PNG")
    code = f"answer(ask_model('Total?', 'receipt.png', {RECEIPT})['yen'] + 1)"
    crew = team(plan(code), '{"yen": "much"}', '```json\n{"yen": 980}\n```')
    result = await crew.agent.run("go", files=["receipt.png"])
    assert (result.answer, result.usage.model_calls) == ("981", 3)
    asked = crew.model.requests[1]
    assert asked.tools == () and asked.items[0].media[0].data == b"\x89PNG"


async def test_ask_model_gives_up_on_a_reply_that_never_fits(team):
    crew = team(plan(f"ask_model('Total?', schema={RECEIPT})"), "no", "{}", "ok")
    await crew.agent.run("go")
    assert "does not fit the schema" in crew.model.requests[-1].last


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp932"])
async def test_ask_model_reads_granted_text(team, encoding):
    Path("メモ.txt").write_text("会議は月曜日の午後です。\r\n", encoding)
    crew = team(plan("answer(ask_model('When?', 'メモ.txt'))"), "月曜", allow=Allow(read=(".",)))
    assert (await crew.agent.run("go")).answer == "月曜"
    assert "会議は月曜日の午後です。" in crew.model.requests[1].last


@pytest.mark.parametrize(("file", "read"), [("private.txt", ()), (".env", (".",))])
async def test_ask_model_gets_no_other_file(told, file, read):
    Path(file).write_text("A=1")
    text = await told(f"ask_model('Read', {file!r})", allow=Allow(read=read))
    assert "not attached or granted" in text or "never given" in text


async def test_ask_model_keeps_to_the_budget(team):
    code = "try:\n    ask_model('hi')\nexcept Exception:\n    answer('fine')"
    with pytest.raises(BudgetExceeded):
        await team(plan(code), budget=Budget(tokens=1)).agent.run("go")
