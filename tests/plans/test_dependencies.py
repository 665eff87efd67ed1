"""A routine runs the code that its plan ran, and a repair reaches it."""

import pytest
from library.stock import renamed, value
from samples import NAIVE, RIGHT, add, leap_tests, runtime

from habilis import Library
from habilis.library.version import ToolState
from habilis.plans.saving import keep_from
from habilis.store import Journal
from habilis.testing import call

TESTS = leap_tests(plain=(2023, False), fourth=(2024, True))


@pytest.fixture
def keep(team):
    async def run(code, name):
        step = call("run_plan", code=code, keep_as=name)
        return await team(step, "ok", approve=lambda question: "yes").agent.run("go")

    return run


async def test_a_repair_reaches_a_routine_through_another(keep):
    await add("is_leap", NAIVE, TESTS)
    await keep("is_leap(1900)", "inner")
    await keep("[inner(), is_leap(1900)]", "both")
    await keep("inner()", "outer")
    await add("is_leap", RIGHT, TESTS)
    assert (await value("outer"), await value("both")) == (False, [False, False])
    await Library().undo()
    assert (await value("outer"), await value("both")) == (True, [True, True])


async def test_replacing_a_routine_rechecks_those_that_call_it(keep, team):
    await keep("answer('old')", "inner")
    await keep("inner()", "outer")
    await keep("answer('new')", "inner")
    assert await value("outer") == "new"
    run = await team(call("run_plan", code="[1]"), "ok").agent.run("go")
    journal = await Journal.load(runtime().database, run.conversation)
    kept = await keep_from(runtime().toolset, journal, "inner", may_replace=True)
    assert "outer stays on the version that it had: inner now returns list" in str(kept)
    assert await value("outer") == "new"


async def test_a_merged_name_in_a_routine_runs_its_own_code(keep):
    library = runtime().toolset
    await add("is_leap", RIGHT, TESTS)
    await add("old", renamed(NAIVE, "old", "y"))
    await library.store.change(
        lambda e: e.put("old", ToolState(1, "merged", survivor="is_leap"), "merge")
    )
    await keep("old(y=1900)", "job")
    assert await value("job") is True
    assert (await library.store.require("job")).routine.pins == {"old": 1}


def long_text(letter, parameters=""):
    return f'def text({parameters}) -> str:\n    """Text."""\n    return "{letter}" * 300_000'


async def test_a_routine_with_no_recording_follows_a_rollback(keep):
    await add("text", long_text("a"))
    await add("text", long_text("b"))
    await keep("text()[0]", "job")
    await Library().rollback("text")
    assert await value("job") == "a"


@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_a_routine_that_cannot_follow_says_so_on_every_run(keep, habilis, flags):
    await add("text", long_text("a", "size: int"))
    await add("text", long_text("b"))
    await keep("text()[0]", "job")
    await Library().rollback("text")
    assert await value("job") == "b"
    assert "text version 2" in habilis("tools", "run", "job", *flags).err


async def test_a_table_that_json_would_change_stays_in_the_code(keep):
    await keep("names = {1: 'a', 2: 'b'}\nseen = {3}\nn = 1\nseen.add(n)\nnames[n]", "job")
    assert await value("job", n=2) == "b"
