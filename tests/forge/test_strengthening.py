"""Surviving mutants go back to the examiner as inputs."""

import ast
import calendar
import re

from library.stock import build
from samples import NAIVE, RIGHT, TESTS, add, direct, fenced, leap_tests, runtime

from habilis import Library, ModelError, Notice
from habilis.testing import call

THIN = leap_tests(plain=(2023, False), fourth=(2024, True))
KEEP = call("run_plan", code="is_leap(2024)", keep_as="this_year")


def works_out_years(request):
    """An examiner that knows the calendar, and tests the calls that it is given."""
    years = map(int, re.findall(r"is_leap\(year=(-?\d+)\)", request.last))
    return fenced(leap_tests(**{f"y{n}": (y, calendar.isleap(y)) for n, y in enumerate(years)}))


async def test_the_command_adds_tests_that_catch_the_survivors(served, habilis):
    await add("is_leap", RIGHT, THIN)
    _, _, examiner = served(examiner=[works_out_years])
    [before] = habilis("tools", "test", "--json").json
    assert (before["strength"], examiner.requests) == (0.5, [])
    [after] = habilis("tools", "test", "--strengthen", "--json").json
    assert (after["version"], after["strength"], after["strengthened"]["caught"]) == (2, 1, 7)
    [request] = examiner.requests
    assert "year %" not in request.text and "returned" not in request.last
    version = await runtime().toolset.store.find("is_leap")
    assert version.source == RIGHT and version.tests.startswith(THIN)
    assert version.origin.usage.model_calls == 1


async def test_a_test_that_the_tool_fails_is_reported_and_not_stored(served):
    await add("is_leap", NAIVE, leap_tests(plain=(2023, False), fourth=(2020, True)))
    more = leap_tests(century=(1900, False), eighth=(8, True))
    _, _, examiner = served(examiner=[fenced(more), "STANDS"])
    done = await Library().strengthen("is_leap")
    assert "True" not in examiner.requests[1].last
    [disagreement] = done.disagreements
    assert "is_leap(year=1900) returned True" in disagreement
    tests = (await runtime().toolset.store.find("is_leap")).tests
    assert (done.caught, "1900" in tests, "test_eighth" in tests) == (1, False, True)


async def test_tests_that_catch_nothing_more_make_no_version(served):
    await add("is_leap", RIGHT, THIN)
    served(examiner=[fenced(THIN)])
    done = await Library().strengthen("is_leap")
    assert (done.version, done.caught, done.error) == (1, 0, None)


async def test_a_files_text_is_varied_too(served):
    source = '''
from pathlib import Path

def large(file: Path) -> int:
    """How many lines hold a number of 100 or more."""
    return sum(int(line) >= 100 for line in file.read_text().split())
'''
    test = "def test_{}(tmp_path):\n    (f := tmp_path / 'a.txt').write_text({!r})\n"
    test += "    assert large(f) == {}\n"

    def works_out(request):
        texts = map(ast.literal_eval, re.findall(r"^large\(file=(.*)\)", request.last, re.M))
        counts = [(text, sum(int(n) >= 100 for n in text.split())) for text in texts]
        return fenced("".join(test.format(n, *pair) for n, pair in enumerate(counts)))

    old = test.format("a", "5\n700\n", 1) + test.format("b", "5\n", 0)
    await add("large", source, f"from large import large\n{old}")
    served(examiner=[works_out])
    assert (await Library().strengthen("large")).caught == 2


async def test_keeping_a_routine_strengthens_its_tools_once(team):
    await build(team, RIGHT, THIN)
    library = runtime().toolset
    crew = team(KEEP, "ok", KEEP, "ok", examiner=[works_out_years])
    for _ in range(2):
        await crew.agent.run("Keep it")
        version = await library.store.find("is_leap")
        assert (version.number, version.verdict.strengthened) == (2, True)
    assert len(crew.examiner.requests) == 1
    run = await direct("this_year", {})
    assert (run.calls[0].result, run.usage.model_calls) == (True, 0)


async def test_one_undo_takes_back_the_routine_and_the_new_tests(team, habilis):
    await build(team, RIGHT, THIN)
    kept = await team(KEEP, "ok", examiner=[works_out_years]).agent.run("Keep it")
    await Library().undo()
    assert [(v.name, v.number) for v in await runtime().toolset.store.all()] == [("is_leap", 1)]
    assert habilis("tools", "keep", kept.conversation, "again").code == 0
    assert (await runtime().toolset.store.find("is_leap")).number == 1  # No model is set.


async def test_the_keep_command_strengthens_when_a_model_is_set(team, served, habilis):
    await build(team, RIGHT, THIN)
    ran = await team(call("run_plan", code="is_leap(2024)"), "ok").agent.run("go")
    served(examiner=[works_out_years])
    for name, flags, number in [("a", ["--no-strengthen"], 1), ("b", [], 2)]:
        assert habilis("tools", "keep", ran.conversation, name, *flags).code == 0
        assert (await runtime().toolset.store.find("is_leap")).number == number


async def test_a_routine_is_kept_though_the_examiner_is_down(team):
    await build(team, RIGHT, THIN)
    crew = team(KEEP, "ok", examiner=[ModelError("overloaded")])
    events = [event async for event in crew.agent.stream("Keep it")]
    assert events[-1].result.status == "done"
    assert any(isinstance(event, Notice) and "overloaded" in event.text for event in events)
    assert await runtime().toolset.store.find("this_year")


async def test_a_persons_own_tests_are_left_alone_by_a_routine(team):
    await add("is_leap", RIGHT, TESTS)
    result = await team(KEEP, "ok").agent.run("Keep it")
    assert [each.name for each in result.calls] == ["run_plan", "is_leap"]
