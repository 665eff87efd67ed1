import asyncio
from pathlib import Path

import msgspec
import pytest
from samples import (
    MORE_TESTS,
    NAIVE,
    RIGHT,
    TESTS,
    add,
    fenced,
    leap,
    leap_tests,
    make_leap,
    runtime,
    use,
)

from habilis import Agent, Budget, BudgetExceeded
from habilis.testing import ScriptedModel, call, serve


async def names():
    return [version.name for version in await runtime().toolset.store.all()]


async def test_a_tool_is_made_called_and_then_offered(team):
    first = team(
        make_leap(first_call={"year": 2024}),
        "はい",
        writer=[fenced(RIGHT)],
        examiner=[fenced(TESTS)],
    )
    result = await first.agent.run("2024年はうるう年？")
    assert [(each.name, each.error) for each in result.calls] == [
        ("make_tool", None),
        ("is_leap", None),
    ]
    assert (result.calls[1].result, result.usage.model_calls) == (True, 4)
    assert "4 of 4 passed" in first.model.requests[1].last
    assert "year % 4" not in first.examiner.requests[0].text
    assert first.writer.requests[0].last == first.examiner.requests[0].last

    second = team(use("is_leap", year=1900), "いいえ")
    result = await second.agent.run("1900年はうるう年でしたか")
    declared = second.model.requests[0].tools[-1]
    assert (declared.name, list(declared.parameters["properties"])) == ("is_leap", ["year"])
    assert declared.description.endswith("Returns bool.")
    assert [(each.name, each.result) for each in result.calls] == [("is_leap", False)]
    assert result.usage.model_calls == 2


async def test_writer_and_examiner_work_at_the_same_time():
    both = asyncio.Barrier(2)

    class Waiting(ScriptedModel):
        def open(self, system, tools):
            context = super().open(system, tools)
            reply = context.reply

            async def once_both_are_asked(**options):
                await asyncio.wait_for(both.wait(), 20)
                async for piece in reply(**options):
                    yield piece

            context.reply = once_both_are_asked
            return context

    staff = {"writer_model": Waiting(fenced(RIGHT)), "examiner_model": Waiting(fenced(TESTS))}
    await Agent(ScriptedModel(make_leap(), "ok"), **staff).run("leap")
    assert await names() == ["is_leap"]


def test_the_prompt_and_built_ins_fit_800_tokens():
    with serve(ScriptedModel("hi"), bodies=(bodies := [])) as url:
        Agent("chat:m", base_url=url).run_sync("hello")
    fixed = msgspec.json.encode([bodies[0]["messages"][0], bodies[0]["tools"]])
    assert len(fixed) / 4 <= 800


async def test_dividing_by_four_is_rejected_then_repaired(team):
    crew = team(
        make_leap(),
        "ok",
        writer=[fenced(NAIVE), fenced(RIGHT)],
        examiner=[fenced(TESTS), fenced(MORE_TESTS)],
    )
    await crew.agent.run("leap")
    feedback = crew.writer.requests[1].last
    assert "is_leap(year=1900) returned True" in feedback
    assert "def test_" not in feedback and "2023" not in feedback
    version = await runtime().toolset.store.find("is_leap")
    assert (version.verdict.passed, version.verdict.repairs) == (5, 1)
    assert version.source.strip() == RIGHT.strip()


async def test_special_casing_the_shown_input_is_caught(team):
    cheats = [
        fenced(leap(f"year % 4 == 0 and year not in {years}"))
        for years in ([1900], [1900, 2100], [1900, 2100, 2200])
    ]
    unseen = [fenced(leap_tests(century=(year, False))) for year in (2100, 2200, 2300)]
    crew = team(
        make_leap(first_call={"year": 4}),
        use("is_leap", year=4),
        "failed",
        writer=[fenced(NAIVE), *cheats],
        examiner=[fenced(TESTS), *unseen],
    )
    result = await crew.agent.run("leap")
    assert "was not admitted" in result.calls[0].error and "2300" in result.calls[0].error
    assert "no tool named 'is_leap'" in result.calls[1].error
    assert await names() == []


async def test_only_some_failures_are_shown(team):
    tests = leap_tests(a=(2024, True), **{f"y{y}": (y, False) for y in (1700, 1800, 1900, 2100)})
    crew = team(
        make_leap(),
        "ok",
        writer=[fenced(NAIVE), fenced(RIGHT)],
        examiner=[fenced(tests), fenced(MORE_TESTS)],
    )
    await crew.agent.run("leap")
    assert crew.writer.requests[1].last.count("returned True") == 2


@pytest.mark.parametrize(
    ("weak", "reason"),
    [
        ("from is_leap import is_leap\ndef test_runs():\n    is_leap(4)", "does nothing"),
        (leap_tests(a=(2024, True), b=(2000, True)), "same value"),
        (
            leap_tests(a=(4, True))
            + "import pytest\ndef test_b():\n"
            + "    with pytest.raises(TypeError):\n        is_leap(None)",
            "same value",
        ),
        ("from is_leap import is_leap", "does not run"),
        ("def test_(:", "not valid Python"),
    ],
)
async def test_weak_tests_go_back_to_the_examiner(team, weak, reason):
    crew = team(make_leap(), "ok", writer=[fenced(RIGHT)], examiner=[fenced(weak), fenced(TESTS)])
    await crew.agent.run("leap")
    assert reason in crew.examiner.requests[1].last
    assert (await runtime().toolset.store.find("is_leap")).verdict.passed == 4


async def test_an_examiner_that_stays_weak_admits_nothing(team):
    weak = [fenced(leap_tests(a=(2024, True)))] * 3
    result = await team(make_leap(), "no", writer=[fenced(RIGHT)], examiner=weak).agent.run("leap")
    assert "no usable tests" in result.calls[0].error
    assert await names() == []


@pytest.mark.parametrize(
    "escape",
    [
        "__import__('os')._exit(0)",
        "__import__('sys').exit(0)",
        "__import__('pytest').skip()",
        "object()",
    ],
)
async def test_an_early_exit_or_a_result_that_is_not_json_is_no_pass(team, escape):
    crew = team(
        make_leap(),
        "no",
        writer=[fenced(leap(escape)), "GIVE UP: cannot"],
        examiner=[fenced(TESTS), fenced(MORE_TESTS)],
    )
    result = await crew.agent.run("leap")
    assert "The writer gave up: cannot" in result.calls[0].error
    assert await names() == []


@pytest.mark.parametrize(
    ("draft", "told"),
    [
        ("I would do it so.", "no file"),
        (fenced("def is_leap(:"), "not valid Python"),
        (fenced(RIGHT.replace("year", "y")), "signature must be (year: int) -> bool"),
        (fenced("import aiohttp\n" + RIGHT), "aiohttp"),
        (
            fenced("# /// script\n# dependencies = ['x @ file:///x']\n# ///\n" + RIGHT),
            "plain package",
        ),
    ],
)
async def test_an_unusable_draft_goes_back_to_the_writer(team, draft, told):
    crew = team(make_leap(), "ok", writer=[draft, fenced(RIGHT)], examiner=[fenced(TESTS)])
    await crew.agent.run("leap")
    assert told in crew.writer.requests[1].last
    assert await names() == ["is_leap"]


WRONG_TESTS = TESTS.replace("(1900) is False", "(1900) is True")


async def test_a_disputed_test_is_worked_out_again_without_the_code(team):
    dispute = f"DISPUTE test_century: 1900 is common, as in {RIGHT.splitlines()[-1]}"
    crew = team(
        make_leap(),
        "ok",
        writer=[fenced(RIGHT), dispute],
        examiner=[fenced(WRONG_TESTS), fenced(TESTS)],
    )
    await crew.agent.run("leap")
    assert "1900 is common" in crew.examiner.requests[1].last
    assert "year % 4" not in crew.examiner.requests[1].text
    assert await names() == ["is_leap"]


async def test_a_dispute_changes_nothing_if_the_examiner_stands(team):
    crew = team(
        make_leap(),
        "no",
        writer=[fenced(NAIVE), "DISPUTE test_century: no", "GIVE UP: fine"],
        examiner=[fenced(TESTS), "STANDS"],
    )
    await crew.agent.run("leap")
    assert await names() == []


EXAMPLE = [{"arguments": {"year": 1900}, "result": False}]


async def test_the_persons_example_outranks_both(team):
    crew = team(
        make_leap(examples=EXAMPLE),
        "ok",
        writer=[fenced(NAIVE), fenced(RIGHT)],
        examiner=[fenced(WRONG_TESTS), "STANDS"],
    )
    await crew.agent.run("Leap years, please. 1900 is not one.")
    assert "must return false, not true" in crew.writer.requests[1].last
    version = await runtime().toolset.store.find("is_leap")
    assert "test_century" not in version.tests and version.contract.examples[0].result is False


async def test_an_example_that_the_person_never_gave_cannot_displace_a_test(team):
    invented = [{"arguments": {"year": 1900}, "result": True}]
    crew = team(make_leap(examples=invented), writer=[fenced(NAIVE)], examiner=[fenced(TESTS)])
    result = await crew.agent.run("leap years")
    assert (
        result.status == "paused" and "is_leap(year=1900) returns true" in result.questions[0].text
    )
    assert await names() == []


async def test_an_ambiguity_becomes_a_question(team):
    crew = team(
        make_leap(), "Which?", writer=["QUESTION: Julian or Gregorian?"], examiner=[fenced(TESTS)]
    )
    result = await crew.agent.run("leap")
    assert "Ask the person" in crew.model.requests[-1].last and "Julian" in result.calls[0].error


async def test_a_run_builds_three_tools_at_most(team):
    orders = [make_leap(name=f"tool_{n}") for n in range(4)]
    crew = team(*orders, "no", writer=["GIVE UP: no"] * 3, examiner=[fenced(TESTS)] * 3)
    result = await crew.agent.run("leap")
    assert "3 tools at most" in result.calls[3].error


async def test_the_budget_covers_the_forge(team):
    crew = team(
        make_leap(), writer=[fenced(NAIVE)], examiner=[fenced(TESTS)], budget=Budget(tokens=1200)
    )
    with pytest.raises(BudgetExceeded):
        await crew.agent.run("leap")
    assert len(crew.writer.requests) == 1


async def test_a_close_tool_is_offered_before_a_build(team):
    await add("is_leap", RIGHT, TESTS)
    again = make_leap(name="leap_year", requirement="Whether a year is a leap year.")
    result = await team(again, make_leap(), "ok").agent.run("こんにちは")
    assert "Not built" in result.calls[0].error and "is_leap(year: int)" in result.calls[0].error
    assert "name is in use" in result.calls[1].error


@pytest.mark.parametrize(
    ("order", "told"),
    [
        ({"name": "calendar"}, "module"),
        ({"name": "../x"}, "not a valid tool name"),
        ({"signature": "(year)"}, "needs a type"),
        ({"needs": {"hosts": ["*"]}}, "not a host"),
    ],
)
async def test_a_bad_order_costs_no_build(team, order, told):
    result = await team(make_leap(**order), "no").agent.run("leap")
    assert told in result.calls[0].error


COUNT = '''
from pathlib import Path

def count_rows(path: Path) -> int:
    """The number of data rows."""
    return len(path.read_bytes().splitlines()) - 1
'''


def count_tests(row):
    return f"""
from count_rows import count_rows
import pytest

@pytest.mark.parametrize("n", [1, 2])
def test_rows(tmp_path, n):
    (tmp_path / "a.csv").write_text("日付,支払先,金額\\n" + "{row}\\n" * n)
    assert count_rows(tmp_path / "a.csv") == n
"""


async def test_the_contract_profiles_the_file_and_no_row_of_it_is_kept(team):
    rows = [f'2026/11/{n % 28 + 1:02},山田商店,"{n + 1},000"' for n in range(1000)]
    rows[798] = '2026/11/03,山田商店,"△1,200"'
    Path("明細.csv").write_bytes("\r\n".join(["日付,支払先,金額", *rows]).encode("cp932"))
    order = call(
        "make_tool",
        name="count_rows",
        signature="(path: Path) -> int",
        requirement="Count.",
        first_call={"path": "明細.csv"},
    )
    copied, invented = count_tests("2026/11/01,山田商店,1,000"), count_tests("2020/01/01,架空,5")
    crew = team(order, "ok", writer=[fenced(COUNT)], examiner=[fenced(copied), fenced(invented)])
    result = await crew.agent.run("数えて", files=["明細.csv"])
    contract = crew.writer.requests[0].last
    assert (
        "cp932" in contract and "△9,9 ×1 ('△1,200', row 800)" in contract and "row 1001" in contract
    )
    assert "copy a row" in crew.examiner.requests[1].last
    assert result.calls[1].result == 1000
    assert (
        "山田" not in msgspec.json.encode(await runtime().toolset.store.find("count_rows")).decode()
    )


async def test_a_fix_keeps_the_old_tests_and_adds_new_ones(team):
    await add("is_leap", NAIVE, leap_tests(plain=(2023, False), fourth=(2024, True)))
    fix = call("fix_tool", name="is_leap", problem="Centuries are wrong.", examples=EXAMPLE)
    crew = team(
        fix, use("is_leap", year=1900), "ok", writer=[fenced(RIGHT)], examiner=[fenced(MORE_TESTS)]
    )
    result = await crew.agent.run("1900 is not a leap year")
    assert (result.calls[1].result, result.calls[1].version) == (False, 2)
    assert "year % 4" in crew.writer.requests[0].last
    assert "year % 4" not in crew.examiner.requests[0].text
    assert (await runtime().toolset.store.find("is_leap")).verdict.passed == 3


async def test_each_file_is_picked_out_of_a_reply_that_holds_both(team):
    code = fenced(RIGHT).replace("python", 'python title="is_leap.py"')
    crew = team(
        make_leap(),
        "ok",
        writer=[f"{code}\n{fenced(TESTS)}"],
        examiner=[f"{fenced(TESTS)}\n{fenced(RIGHT + '#' * 500)}"],
    )
    assert (await crew.agent.run("go")).calls[0].error is None


async def test_the_writer_cannot_change_a_default(team):
    drafts = [fenced(RIGHT.replace("year: int", f"year: int = {year}")) for year in (1999, 2000)]
    order = make_leap(signature="(year: int = 2000) -> bool")
    crew = team(order, "ok", writer=drafts, examiner=[fenced(TESTS)])
    assert "year: int = 2000" in (await crew.agent.run("go")).calls[0].result["admitted"]
