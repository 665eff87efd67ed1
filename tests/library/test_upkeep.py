import time

import pytest
from library.stock import build, renamed, states, value
from msgspec.structs import replace
from samples import MORE_TESTS, NAIVE, RIGHT, TESTS, add, direct, header, leap, leap_tests, runtime

from habilis import Allow, Library, UsageError
from habilis.errors import NotAdmitted, Outage
from habilis.library import Origin
from habilis.store import Journal
from habilis.testing import call

NAIVE_TESTS = leap_tests(plain=(2023, False), fourth=(2024, True))
BOTH = MORE_TESTS + "def test_eight():\n    assert is_leap(year=8) is True\n"


@pytest.fixture
def library():
    held = runtime()
    yield held.toolset


@pytest.fixture
def wait(monkeypatch):
    """Move the clock on by some days. Some other tool is then used, as in any live library."""
    real, passed = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + passed[0])

    async def days(count):
        passed[0] += count * 86_400
        await add("other", 'def other() -> int:\n    """One."""\n    return 1')
        await value("other")

    return days


async def own(library, name, author="forge"):
    """A copy of is_leap under another name, as if that author had made it."""
    version = await library.store.find("is_leap")
    copy = replace(version, spec=replace(version.spec, name=name), source=renamed(RIGHT, name))
    await library.save(replace(copy, tests="", origin=Origin(author, time.time())))


async def test_only_the_agents_own_unused_tools_are_archived(library, team, wait):
    await add("is_leap", RIGHT, TESTS)
    for name in ("never", "once", "monthly", "pinned", "needed"):
        await own(library, name)
    await own(library, "imported", "import")
    await Library().pin("pinned")
    await team(call("run_plan", code="needed(4)", keep_as="job"), "ok").agent.run("go")
    await value("once", year=4)
    for _ in range(5):
        await wait(31)
        await value("monthly", year=4)
    assert {name for name, state in (await states()).items() if state != "active"} == {
        "never",
        "once",
    }
    assert "never" not in [offer.name for offer in await library.search("never leap", 20)]
    assert await value("never", year=2024) is True
    assert "never" in [offer.name for offer in await library.search("never leap", 20)]


async def test_a_tool_that_keeps_failing_is_archived_and_can_be_restored(library, team, wait):
    await build(team, leap("bool(1 / year) and year % 4 == 0"), NAIVE_TESTS)
    await value("is_leap", year=4)
    for _ in range(3):
        await direct("is_leap", {"year": 0})
    await wait(15)
    assert (await states())["is_leap"] == "active", "It worked this month."
    await wait(31)
    assert (await states())["is_leap"] == "archived"
    await Library().restore("is_leap")
    await wait(1)
    assert (await states())["is_leap"] == "active"


async def test_outages_do_not_archive_a_tool(library, team, wait):
    await build(team)
    for _ in range(2):
        await value("is_leap", year=4)
    version, journal = await library.store.require("is_leap"), Journal(library.database)
    for _ in range(3):
        with pytest.raises(Outage):
            async with library.uses.recording(version, journal):
                raise Outage("down")
    await wait(46)
    assert (await states())["is_leap"] == "active"


async def test_undo_passes_over_a_restore_that_a_call_made(library):
    for name in ("kept", "asleep"):
        await add(name, renamed(RIGHT, name))
    await Library().archive("asleep")
    await Library().remove("kept")
    await value("asleep", year=4)
    await Library().undo()
    assert await states() == {"kept": "active", "asleep": "active"}


async def test_undo_passes_over_archiving_that_happened_by_itself(library, team, wait):
    await wait(0)
    await build(team)
    await add("kept", renamed(RIGHT, "kept"))
    await Library().remove("kept")
    await wait(91)
    await Library().undo()
    assert await states() == {"is_leap": "archived", "kept": "active", "other": "active"}


@pytest.mark.parametrize("flag", ["--revoke", "--always", "--update=ledger.csv"])
async def test_undo_takes_back_a_change_of_grants_and_not_the_tool(library, habilis, flag):
    await add("is_leap", header(hosts=["a.example"]) + RIGHT, allow=Allow(hosts=("a.example",)))
    before = await library.grants.get("is_leap")
    habilis("tools", "grants", "is_leap", flag)
    assert await library.grants.get("is_leap") != before
    await Library().undo()
    assert await library.grants.get("is_leap") == before
    assert await states() == {"is_leap": "active"}


async def test_nobody_else_can_undo_a_revocation(library):
    await add("is_leap", header(hosts=["a.example"]) + RIGHT, allow=Allow(hosts=("a.example",)))
    await Library().pin("is_leap")
    await Library().revoke("is_leap")
    await library.store.change(lambda edit: edit.undo("a colleague"))
    assert await library.database.read("SELECT tool FROM grants") == []
    assert not (await library.store.state("is_leap")).pinned


async def twins():
    await add("is_leap", RIGHT, TESTS)
    await add(
        "leap_year",
        renamed(RIGHT, "leap_year", "y"),
        renamed(BOTH, "leap_year").replace("year=", "y="),
    )


async def test_a_merge_keeps_both_sets_of_tests_and_the_old_name(library):
    await twins()
    found = await Library().plan_tidy()
    assert await states() == {"is_leap": "active", "leap_year": "active"}
    await Library().tidy(found)
    assert await states() == {"is_leap": "active", "leap_year": "merged"}
    assert (await library.store.find("is_leap")).verdict.passed == 6
    wrong_2100 = leap("year % 4 == 0 and year != 1900")
    assert "2100" in (await direct("add_tool", {"name": "is_leap", "source": wrong_2100})).error
    await add("is_leap", leap("year == 1 or __import__('calendar').isleap(year)"))
    assert await value("leap_year", y=1) is False
    assert await states() == {"is_leap": "active", "leap_year": "active"}
    await Library().undo()
    assert await states() == {"is_leap": "active", "leap_year": "merged"}
    await Library().undo()
    assert await states() == {"is_leap": "active", "leap_year": "active"}
    assert await value("leap_year", y=1) is False


@pytest.mark.parametrize("removed", [False, True])
async def test_an_old_name_never_leads_to_a_different_job(library, removed):
    await twins()
    await Library().tidy()
    if removed:
        await Library().remove("is_leap")
    await direct("add_tool", {"name": "is_leap", "source": leap("False"), "replace": not removed})
    assert (await value("is_leap", year=4), await value("leap_year", y=4)) == (False, True)


async def test_a_pinned_tool_is_the_survivor_and_a_stale_survey_changes_nothing(library):
    await twins()
    await Library().pin("leap_year")
    found = await Library().plan_tidy()
    assert found.merges[0].survivor.name == "leap_year"
    await add("is_leap", RIGHT + "# Changed.")
    with pytest.raises(NotAdmitted, match="changed"):
        await Library().tidy(found)
    assert (await library.store.find("leap_year")).number == 1


async def test_near_copies_are_shown_with_the_input_they_disagree_on(library):
    await add("is_leap", RIGHT, TESTS)
    await add("leap_year", renamed(NAIVE, "leap_year"), renamed(NAIVE_TESTS, "leap_year"))
    found = await Library().plan_tidy()
    assert found.merges == []
    assert found.disagreements[0].calls == [
        "leap_year(year=1900) returned True",
        "is_leap(year=1900) returned False",
    ]


async def test_twins_are_found_among_many_tools_of_their_shape(library):
    await twins()
    version = await library.store.find("is_leap")
    for name in ("apple", "brick", "cloud", "drum", "eagle"):
        await library.save(
            replace(version, spec=replace(version.spec, name=name, description=name))
        )
    compared = []
    assert len((await Library().plan_tidy(compared.append)).merges) == 1
    assert compared == ["comparing is_leap and leap_year"]


@pytest.mark.parametrize("back", [lambda: Library().rollback("is_leap"), lambda: Library().undo()])
async def test_going_back_hands_old_code_no_grant_of_the_new(library, back):
    networked = header(hosts=["shop.example"], read_only=True)
    allow = Allow(hosts=("shop.example",))
    await add("is_leap", networked + NAIVE, allow=allow)
    await library.grants.revoke("is_leap")
    await add("is_leap", networked + RIGHT, allow=allow)
    assert await value("is_leap", year=1900) is False
    await back()
    assert "shop.example" in (await direct("is_leap", {"year": 4})).questions[0].text


async def test_a_removed_tools_grant_waits_for_it_and_for_no_other(library):
    networked = header(hosts=["shop.example"], read_only=True)
    await add("is_leap", networked + RIGHT, allow=Allow(hosts=("shop.example",)))
    await Library().remove("is_leap")
    assert "no tool named" in (await direct("is_leap", {"year": 4})).error
    await Library().restore("is_leap")
    assert await value("is_leap", year=4) is True
    await Library().remove("is_leap")
    await add("is_leap", NAIVE)
    later = await direct("add_tool", {"name": "is_leap", "source": networked + NAIVE})
    assert later.status == "paused"


async def test_a_routine_keeps_its_name_and_its_tools(library, team):
    await add("is_leap", RIGHT, TESTS)
    await team(call("run_plan", code="is_leap(4)", keep_as="job"), "ok").agent.run("go")
    with pytest.raises(UsageError, match="needed by job"):
        await Library().remove("is_leap")
    taking = await direct("add_tool", {"name": "job", "source": renamed(RIGHT, "job")})
    assert "Another job" in taking.error


async def test_adding_a_file_again_keeps_the_tests_that_it_lacks(library):
    await add("is_leap", RIGHT, TESTS)
    await add("is_leap", RIGHT + "# Changed.", NAIVE_TESTS + "def test_8():\n    assert is_leap(8)")
    assert (await library.store.find("is_leap")).verdict.passed == 5


async def test_stats_count_the_build_the_uses_and_the_reuses(library, team):
    built = await build(
        team, leap("bool(1 / year) and year % 4 == 0"), NAIVE_TESTS, first_call={"year": 4}
    )
    for year in (4, 8, 0):
        await direct("is_leap", {"year": year})
    [tool] = await Library().stats()
    assert 0 < tool.build_tokens < built.usage.input_tokens + built.usage.output_tokens
    assert (tool.uses, tool.failures, tool.reuses) == (4, 1, 2)
    assert (tool.estimated_tokens_saved, tool.estimated_dollars_saved) == (
        2 * tool.build_tokens,
        None,
    )
