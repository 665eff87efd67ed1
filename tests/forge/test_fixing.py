import asyncio

import pytest
from library.stock import build, fix, renamed, states, value
from samples import (
    MORE_TESTS,
    NAIVE,
    RIGHT,
    TESTS,
    add,
    direct,
    fenced,
    leap,
    leap_tests,
    make_leap,
    runtime,
    use,
)

from habilis import Library
from habilis.testing import call

OLD_TESTS = leap_tests(plain=(2023, False), fourth=(2024, True))
UNRELATED = fenced(leap_tests(other=(2028, True)))


def tax(rule):
    return f'def tax(yen: int) -> int:\n    """The tax, at 10%."""\n    return {rule}\n'


DOWN, NEAREST = tax("yen // 10"), tax("(yen + 5) // 10")
HEAD = "import pytest\nfrom tax import tax\n"
ROUNDS = fenced(HEAD + "def test_half_goes_up():\n    assert tax(45) == 5")
TABLE = (
    HEAD
    + """
@pytest.mark.parametrize(("yen", "due"), [(100, 10), (305, 30), (201, 20)])
def test_table(yen, due):
    assert tax(yen) == due
"""
)
LINES = (
    HEAD
    + "def test_lines():\n"
    + "".join(f"    assert tax({yen}) == {yen // 10}\n" for yen in (100, 305, 201))
)
SAYS_31 = fix("Round.", "tax", examples=[{"arguments": {"yen": 305}, "result": 31}])


async def test_the_persons_correction_binds_every_later_version(team):
    await add("is_leap", NAIVE, OLD_TESTS)
    order = fix(examples=[{"arguments": {"year": 1900}, "result": False}])
    await team(order, "ok", writer=[fenced(RIGHT)], examiner=[UNRELATED]).agent.run("1900 is not")
    again = await direct("add_tool", {"name": "is_leap", "source": NAIVE})
    assert "is_leap(year=1900) must return false" in again.error


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_live_failure_binds_every_later_version(team, elsewhere):
    crashing = leap("1 / year and year % 4 == 0")
    await add("is_leap", crashing, OLD_TESTS)
    steps = [] if elsewhere else [use("is_leap", year=0)]
    if elsewhere:
        await direct("is_leap", {"year": 0})
    drafts = [fenced(crashing + "# Looked at."), fenced(NAIVE)]
    crew = team(*steps, fix("It crashes."), "ok", writer=drafts, examiner=[UNRELATED])
    await crew.agent.run("go")
    assert "is_leap(year=0) must not fail" in crew.writer.requests[1].last
    again = await direct("add_tool", {"name": "is_leap", "source": crashing})
    assert "is_leap(year=0) fails again: ZeroDivisionError" in again.error


async def test_a_crash_may_be_repaired_into_a_clear_refusal(team):
    await add("is_leap", leap("1 / year and year % 4 == 0"), OLD_TESTS)
    refusing = NAIVE.replace("    return", "    if not year:\n        raise ValueError\n    return")
    tests = "import pytest\ndef test_zero():\n    pytest.raises(ValueError, is_leap, 0)"
    steps = use("is_leap", year=0), fix(), "ok"
    await team(*steps, writer=[fenced(refusing)], examiner=[fenced(tests)]).agent.run("go")
    version = await runtime().toolset.store.find("is_leap")
    assert (version.number, version.contract.failures) == (2, ())


@pytest.mark.parametrize(
    ("tests", "draft", "told"),
    [
        (UNRELATED, RIGHT, "none reproduces the problem"),
        (fenced("def wanted():\n    return False\n" + MORE_TESTS), RIGHT, "redefine a name"),
    ],
)
async def test_a_repairs_tests_must_show_the_fault_and_leave_the_old_ones_be(
    team, tests, draft, told
):
    old = OLD_TESTS
    if "redefine" in told:
        old += "def wanted():\n    return True\ndef test_c():\n    assert is_leap(100) is wanted()"
    await add("is_leap", NAIVE, old)
    crew = team(fix(), "no", writer=[fenced(draft)], examiner=[tests] * 3)
    result = await crew.agent.run("go")
    assert told in crew.examiner.requests[1].last and "is unchanged" in result.calls[0].error


@pytest.mark.parametrize("old", [TABLE, LINES])
async def test_a_contradicted_test_is_asked_about_and_only_that_case_goes(team, old):
    await add("tax", DOWN, old)
    crew = team(SAYS_31, "ok", writer=[fenced(NEAREST)], examiner=[ROUNDS, "STANDS"])
    paused = await crew.agent.run("305円なら31円のはず")
    assert "tax(yen=305) returns 31" in paused.questions[0].text
    assert crew.writer.requests == crew.examiner.requests == []
    assert await value("tax", yen=305) == 30
    await crew.agent.resume(paused.conversation, {"c1": "yes"})
    tests = (await runtime().toolset.store.find("tax")).tests
    assert "305" not in tests and "100" in tests and "201" in tests
    assert await value("tax", yen=305) == 31


async def test_when_the_person_stands_by_the_old_test_nothing_changes(team):
    await add("tax", DOWN, TABLE)
    crew = team(SAYS_31, "ok", writer=[fenced(NEAREST)], examiner=[ROUNDS], approve=lambda _: "no")
    assert "declined" in (await crew.agent.run("go")).calls[0].error
    assert (await runtime().toolset.store.find("tax")).number == 1


async def test_old_tests_of_the_old_rule_go_only_with_the_persons_leave(team):
    await add("tax", DOWN, TABLE.replace("(305, 30)", "(99, 9)"))
    writer = [fenced(NEAREST), "DISPUTE test_table: the rule is now to round"]
    crew = team(SAYS_31, "ok", writer=writer, examiner=[ROUNDS, ROUNDS, "STANDS"])
    paused = await crew.agent.run("305 should give 31")
    assert "tax(yen=99) returned 10" in paused.questions[0].text
    await crew.agent.resume(paused.conversation, {"c1": "yes"})
    assert await value("tax", yen=99) == 10


async def test_tests_that_the_examiner_calls_outdated_are_asked_about_before_any_repair(team):
    await add("tax", DOWN, TABLE)
    examiner = [f"<outdated>test_table</outdated>\n{ROUNDS}", "STANDS"]
    crew = team(fix("Round.", "tax"), "ok", writer=[fenced(NEAREST)], examiner=examiner)
    paused = await crew.agent.run("It should round to the nearest yen")
    assert "tax(yen=305) returned 31" in paused.questions[0].text
    await crew.agent.resume(paused.conversation, {"c1": "yes"})
    version = await runtime().toolset.store.find("tax")
    assert (version.number, version.verdict.repairs, version.verdict.passed) == (2, 0, 3)


@pytest.mark.parametrize(
    ("rewrite", "used"),
    [("Whether a year is leap, by the Gregorian rule.", True), ("Leap.", False)],
)
async def test_a_repair_rewrites_the_requirement(team, rewrite, used):
    old = "Whether a year is leap: every fourth one is."
    await build(team, NAIVE, OLD_TESTS, requirement=old)
    examiner = [f"<requirement>\n{rewrite}\n</requirement>\n{fenced(MORE_TESTS)}"]
    await team(fix("Not 1900."), "ok", writer=[fenced(RIGHT)], examiner=examiner).agent.run("go")
    requirement = (await runtime().toolset.store.find("is_leap")).contract.requirement
    if used:
        assert requirement == rewrite
    else:
        assert requirement.startswith(old) and requirement.endswith("Not 1900.")


async def test_a_new_example_does_not_silently_displace_an_old_one(team):
    order = [{"arguments": {"year": 1900}, "result": False}]
    await build(team, examples=order)
    paused = await team(fix(examples=[order[0] | {"result": True}])).agent.run("go")
    assert "An earlier example says false" in paused.questions[0].text


async def test_the_examiner_is_asked_to_invent_in_place_of_live_data(team):
    source = 'def size(text: str) -> int:\n    """Its size."""\n    return len(text.encode({}))'
    head = "from size import size\n"
    await add(
        "size", source.format("'ascii'"), head + "def test_a(): assert size('a') + 1 == size('ab')"
    )
    private, invented = "山田太郎 東京都港区1-2-3", "é"
    tests = [fenced(f"def test_b(): assert size({t!r}) > 1") for t in (private, invented)]
    steps = use("size", text=private), fix("It fails.", "size"), "ok"
    await team(*steps, writer=[fenced(source.format(""))], examiner=tests).agent.run("go")
    version = await runtime().toolset.store.find("size")
    assert "山田" not in version.tests and version.contract.failures == ({"text": private},)


async def test_routines_are_rechecked_and_the_faulty_runs_can_be_listed(team):
    await add("is_leap", NAIVE, OLD_TESTS)
    plan = call("run_plan", code="is_leap(2024)", keep_as="this_year")
    faulty_run = await team(plan, "ok").agent.run("go")
    await team(fix(), "ok", writer=[fenced(RIGHT)], examiner=[fenced(MORE_TESTS)]).agent.run("go")
    await value("is_leap", year=4)
    library = runtime().toolset
    assert (await library.store.find("this_year")).routine.pins == {"is_leap": 2}
    [run] = await Library().runs("is_leap", 1)
    assert run.conversation == faulty_run.conversation
    await Library().undo()
    assert (await library.store.find("this_year")).routine.pins == {"is_leap": 1}
    assert (await library.store.find("is_leap")).number == 1


async def test_a_new_tool_runs_its_own_code_though_another_passes_its_tests(team):
    def files(name, rule):
        source = f'def {name}(yen: int) -> int:\n    """The tax."""\n    return {rule}\n'
        cases = f"    assert {name}(1000) == 100\n    assert {name}(1231) == 123\n"
        return source, f"from {name} import {name}\ndef test_tax():\n{cases}"

    for name, rule in {"tax_floor": "yen // 10", "tax_round": "(yen + 5) // 10"}.items():
        order = {"name": name, "signature": "(yen: int) -> int", "requirement": f"Is {name}."}
        await build(team, *files(name, rule), **order)
    assert await value("tax_round", yen=1238) == 124
    assert await states() == {"tax_floor": "active", "tax_round": "active"}


async def test_a_tool_that_only_looks_like_a_twin_is_kept(team):
    await add("is_leap", NAIVE, OLD_TESTS)
    await build(team, renamed(RIGHT, "gregorian"), renamed(TESTS, "gregorian"), name="gregorian")
    assert await states() == {"gregorian": "active", "is_leap": "active"}


@pytest.mark.parametrize("name", ["is_leap", "leap_year"])
async def test_an_archived_tool_is_restored_rather_than_rebuilt(team, name):
    await build(team)
    await Library().archive("is_leap")
    crew = team(make_leap(name=name), "ok")
    await crew.agent.run("go")
    assert "is_leap(year: int)" in crew.model.requests[1].last
    assert await states() == {"is_leap": "active"} and crew.writer.requests == []


async def test_a_name_taken_during_a_build_is_not_overwritten(team):
    other = make_leap(signature="(year: float) -> bool")  # The same order would share the build.
    drafts = [(make_leap(), RIGHT, TESTS), (other, leap("year > 2023"), OLD_TESTS)]
    crews = [team(o, "ok", writer=[fenced(s)], examiner=[fenced(t)]) for o, s, t in drafts]
    results = await asyncio.gather(*(crew.agent.run("go") for crew in crews))
    [error] = filter(None, (result.calls[0].error for result in results))
    assert "in use" in error and len(await runtime().toolset.store.versions("is_leap")) == 1
