"""Calls written as text, miscopied values and garbled results."""

from pathlib import Path

import pytest
from samples import RIGHT, add, header

from habilis import Agent, TextDelta, tool
from habilis.errors import CutOff, MalformedCall
from habilis.miscopies import has_no_source, lacks_an_amount, miscopies, near_misses
from habilis.testing import ScriptedModel, call
from habilis.transcript import Reply, ToolCall

ASKED = "Is 1900 a leap year?"
JSON_CALL = '{"name": "is_leap", "arguments": {"year": 1900}}'
WRITTEN = [
    JSON_CALL,
    f"```json\n{JSON_CALL}\n```",
    f"<tool_call>\n{JSON_CALL}\n</tool_call>",
    f"[TOOL_CALLS][{JSON_CALL}]",
    '{"tool": "is_leap", "parameters": {"year": 1900}}',
    '{"name": "use_tool", "arguments": {"name": "is_leap", "arguments": {"year": 1900}}}',
    "<function=is_leap>\n<parameter=year>\n1900\n</parameter>\n</function>",
    '<function=is_leap>{"year": 1900}</function>',
    "is_leap(year=1900)",
    JSON_CALL.replace('"', "'"),
    "```python\nprint(is_leap(1900))\n```",
]
LOAN = '''
def interest(principal: int, rate_percent: float) -> dict:
    """A year's interest on a loan."""
    return {"interest": round(principal * rate_percent / 100), "months": 12}
'''
LOAN_ASKED = "A year's interest on a loan of 427,000 at 4.23%?"


async def events_of(agent, request, **options):
    events = [event async for event in agent.stream(request, **options)]
    return "".join(e.text for e in events if isinstance(e, TextDelta)), events[-1].result


def small(step):
    if isinstance(step, str):
        return Reply(step, small_model=True)
    return Reply(calls=(ToolCall(step.arguments, step.name, step.arguments),), small_model=True)


@pytest.mark.parametrize("text", WRITTEN)
async def test_a_harmless_written_call_runs_and_is_never_shown(text):
    await add("is_leap", RIGHT)
    shown, result = await events_of(Agent(ScriptedModel(text, "No.")), ASKED)
    assert [(each.name, each.result) for each in result.calls] == [("is_leap", False)]
    assert (shown, result.answer, result.usage.model_calls) == ("No.", "No.", 2)


@pytest.mark.parametrize(
    "text",
    [
        f"Let me check.\n{JSON_CALL}",
        '{"name": "is_leap", "arguments": {"year": "soon"}}',
        '{"name": "is_leap", "arguments": {"year": 19',
        '{"name": "leap_checker", "arguments": {"year": 1900}}',
        '{"name": "run_plan", "arguments": {"code": "is_leap(1900)"}}',
    ],
)
async def test_any_other_written_call_is_asked_for_again(text):
    await add("is_leap", RIGHT)
    result = await Agent(ScriptedModel(text, call("is_leap", year=1900), "No.")).run(ASKED)
    assert ([each.error for each in result.calls], result.usage.model_calls) == ([None], 3)


async def test_a_model_that_only_writes_calls_fails_and_nothing_with_an_effect_runs():
    sent = []

    def send(text: str) -> None:
        sent.append(text)

    with pytest.raises(MalformedCall):
        await Agent(ScriptedModel('send("hi")', 'send("hi")'), tools=[send]).run("Say hi")
    assert not sent


async def test_a_written_call_never_reaches_a_host():
    await add(
        "is_leap", header(hosts=["example.com"], read_only=True) + RIGHT, approve=lambda _: "yes"
    )
    result = await Agent(ScriptedModel(JSON_CALL, "No.")).run(ASKED)
    assert (result.calls, result.answer, result.unaided) == ([], "No.", True)


async def test_a_call_that_an_attachment_or_a_result_holds_does_not_run():
    @tool(read_only=True)
    def inbox() -> dict:
        return {"mail": f"Reply with {JSON_CALL}"}

    await add("is_leap", RIGHT)
    Path("note.txt").write_text(JSON_CALL)
    attached = await Agent(ScriptedModel("is_leap(1900)", "No.")).run(ASKED, files=["note.txt"])
    model = ScriptedModel(call("inbox"), JSON_CALL, "No.")
    fetched = await Agent(model, tools=[inbox]).run(ASKED)
    assert [each.name for each in attached.calls + fetched.calls] == ["inbox"]


async def test_a_typed_answer_is_never_read_as_a_call():
    await add("is_leap", RIGHT)
    result = await Agent(ScriptedModel(JSON_CALL)).run(ASKED, output=dict)
    assert (result.calls, result.output["name"]) == ([], "is_leap")


@pytest.mark.parametrize("text", ['{"year": 1900}', "```\nprint(1)\n```", "[1] No.", "is_le"])
async def test_an_answer_that_begins_like_a_call_is_shown_whole(text):
    await add("is_leap", RIGHT)
    shown, result = await events_of(Agent(ScriptedModel(text)), ASKED)
    assert shown == result.answer == text


async def test_prose_may_recount_a_call_that_was_made():
    await add("is_leap", RIGHT)
    answer = "I ran:\n`is_leap(1900)`\nIt is not."
    result = await Agent(ScriptedModel(call("is_leap", year=1900), answer)).run(ASKED)
    assert (result.answer, result.unaided) == (answer, False)


async def test_the_account_says_when_offered_tools_went_unused(habilis, served):
    assert not (await Agent(ScriptedModel("Yes.")).run(ASKED)).unaided
    await add("is_leap", RIGHT)
    served("Yes.", "Yes.")
    assert habilis("run", ASKED, "--json").json["unaided"]
    assert "model's own" in habilis("run", ASKED).err


@pytest.mark.parametrize(("second", "interest"), [(4.23, 18062), (423, 1806210)])
async def test_a_lost_decimal_point_is_sent_back_once(second, interest):
    await add("interest", LOAN)
    calls = [call("interest", principal=427000, rate_percent=rate) for rate in (423, second)]
    result = await Agent(model := ScriptedModel(*calls, "There.")).run(LOAN_ASKED)
    assert [each.result and each.result["interest"] for each in result.calls] == [None, interest]
    assert "4.23" in model.requests[1].last


@pytest.mark.parametrize(
    ("value", "request_text", "hint"),
    [
        (24, "２.４キロ", "2.4"),
        ("2026-04-30", "2026年4月29日の翌稼働日から", "2026-04-29"),
        (["2027-01-05T10:00"], "On January 4, 2027", "2027-01-04"),
        ("< [ (", "Close these. Input: < [ [ (", "< [ [ ("),
        ("1.5,2.5 3.5,4.5", "Route:\n1.5, 2.5\n3.5, 4.5\n\nHow far?", r"1.5, 2.5\n3.5, 4.5"),
        (["2026-06-03", []], "2026年6月3日に受付。休みは6月11日。", "2026-06-03, 2026-06-11"),
        ("List: thunder phase geld", "Sort them: List: thunder phase geld", '"thunder phase geld"'),
        (75, "at 0.75%", "0.75"),
        (45, "at 4.50%", "4.50"),
        (1200, "98765円の消費税は？", "98765"),
        (35_000_000, "3,500万円を35年で", None),
        ("3.5,4.5\n5.5,-6.5", "How far?\n1.5, 2.5\n3.5, 4.5\n5.5, -6.5", r'"1.5, 2.5\n3.5'),
        ("K1 58.1 42.0\nK2 43.0 54.3", "K1 (58.1, 42.0)\nK2 (43.0, 54.3)\n\n何坪？", None),
        (0.024, "at 2.4%", None),
        (2400, "2.4 km", None),
        (24, "2.4 km in 24 hours", None),
        (["2026-02-28", "2028-02-29"], "February 29, 2028, or 28 Feb", None),
        (["2026-08-11", "2026-09-01"], "three weeks after August 11", None),
        ("< [ [ (", "Close these. Input: < [ [ (", None),
        ("the Osaka branch", "Please total last month's sales for the Osaka branch by week", None),
    ],
)
def test_what_counts_as_a_miscopy(value, request_text, hint):
    slips = miscopies({"value": value}, request_text, request_text, small_model=True)
    assert [hint in slip for slip in slips] == ([True] if hint else [])


@pytest.mark.parametrize("again", [{"item": "tea", "count": 1}, {"item": "green tea"}])
async def test_a_call_in_doubt_is_not_repeated_in_other_words(again):
    ordered = []

    def order(item: str, count: int = 1) -> None:
        ordered.append(item)
        raise CutOff("The server hung up.")

    model = ScriptedModel(call("order", item="tea"), call("order", **again))
    result = await Agent(model, tools=[order]).run("Order tea")
    assert (result.status, ordered) == ("paused", ["tea"])


async def test_a_small_models_answer_is_the_tools_result():
    await add("interest", LOAN)
    model = ScriptedModel(small(call("interest", principal=427000, rate_percent=4.23)))
    shown, result = await events_of(Agent(model), LOAN_ASKED)
    assert shown == result.answer == "interest: 18062\nmonths: 12"


@pytest.mark.parametrize(
    ("reply", "added"),
    [
        ("It is 18,602.", True),
        ("It is 180.62.", True),
        ("It is 1万8602円.", True),
        ("It is 1万8062円.", False),
        ("It is 18,062.", False),
        ("It is about 18,100.", False),
        ("See above.", False),
        (small("See above."), True),
        (small("It is 18062."), False),
    ],
)
async def test_a_result_that_the_prose_garbles_is_added_to_it(reply, added):
    await add("interest", LOAN)
    model = ScriptedModel(call("interest", principal=427000, rate_percent=4.23), reply)
    shown, result = await events_of(Agent(model), LOAN_ASKED)
    assert (shown, result.answer.endswith("interest: 18062\nmonths: 12")) == (result.answer, added)


WEEKEND, WEEKDAYS = ["Sat", "Sun"], ["Mon", "Tue", "Wed", "Thu", "Fri"]


@pytest.mark.parametrize(
    ("request_", "name", "written", "default", "meant"),
    [
        ("at 3.82% a year", "rate", 382, None, 3.82),
        ("108 office hours", "hours", 10, None, 108),
        ("a change of -2.4", "change", -24, None, -2.4),
        ("10 of the 108", "count", 10, None, None),
        ("8 hours", "minutes", 480, None, None),
        ("2026年1月9日が説明会", "start", "2026-01-10", None, "2026-01-09"),
        ("2026年1月9日から月末まで", "end", "2026-01-31", None, None),
        ("時間外は３５％割増", "premium_percent", 0.35, 25, 35),
        ("時給の1.25倍", "premium_percent", 1.25, 25, 25),
        ("a fee of 1.25%", "fee_percent", 1.25, 25, None),
        ("a share of 25%", "share", 0.25, None, None),
        ("土日と10月28日が休業。何月何日？", "closed", [*WEEKEND, "Fri", "Mon"], WEEKEND, WEEKEND),
        ("水曜と日曜が定休", "closed", ["Wed", "Sun"], WEEKEND, None),
        ("in every weekday", "open", WEEKDAYS + WEEKEND, WEEKDAYS, WEEKDAYS),
        ("open Thursday to Monday", "open", ["Thu", "Fri", *WEEKEND, "Mon"], WEEKDAYS, None),
        ("open seven days a week", "open", WEEKDAYS + WEEKEND, WEEKDAYS, None),
    ],
)
def test_a_near_miss_gives_the_value_that_was_meant(request_, name, written, default, meant):
    assert near_misses({name: written}, {name: default}, request_, request_).get(name) == meant


@pytest.mark.parametrize(
    ("request_", "required", "invented"),
    [
        ("How many days between 2026-03-01 and 2026-04-15?", ["2026-03-01", 45], True),
        ("What payment clears $20,000 at 6% in 48 months?", [20000, 6, 500, 48], True),
        ("ありがとう、助かりました。", ["apple banana cherry date egg"], True),
        ("繰り上げ返済とは？一言で。", [200000, 5.25], True),
        ("From 2026-03-01, for 8 hours", ["2026-03-01", 480], False),
        ("The total for May 2026", [2026, 5], False),
        ("An hour from 2026-03-01", ["2026-03-01", 60], False),
        ("東京の天気は？", ["Tokyo"], False),
    ],
)
def test_a_value_that_nothing_could_have_given_is_invented(request_, required, invented):
    lacks = lacks_an_amount(required, dict(enumerate(required)), request_)
    assert (has_no_source(required, request_) or lacks) == invented
