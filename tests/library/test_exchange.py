import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml
from library.stock import build, fix, renamed, states
from samples import MORE_TESTS, NAIVE, RIGHT, TESTS, add, fenced, header, leap_tests, runtime

from habilis import Allow, Library, UsageError
from habilis.api.runtime import Runtime
from habilis.library import Origin, Version
from habilis.library.version import ToolState
from habilis.settings import load_settings
from habilis.testing import call
from habilis.transcript import ToolSpec

OUT = Path("out")
NO_CLOCK = '{"description":"","tools":[],"recording":{"moment":["",1],"calls":[],"outcome":1}}'
ASKED = (
    "# /// script\n# [tool.habilis]\n# requests = [\n#   'Was Hanako born in one?',\n# ]\n# ///\n"
)


def elsewhere():
    return Runtime(load_settings(toolset="copy"))


def contents(folder=OUT):
    return "\n".join(path.read_text() for path in folder.rglob("*") if path.is_file())


async def personal_tool(team):
    weak = leap_tests(plain=(2023, False), fourth=(2024, True))
    await build(team, ASKED + NAIVE, weak, "Hanako's year", requirement="Leap years, for Hanako.")
    order = fix("Hanako says so.", examples=[{"arguments": {"year": 1700}, "result": False}])
    crew = team(order, "ok", writer=[fenced(ASKED + RIGHT)], examiner=[fenced(MORE_TESTS)])
    await crew.agent.run("Hanako says that 1700 is not")
    await team(call("run_plan", code="is_leap(1984)", keep_as="birth"), "ok").agent.run("Hanako")
    return await runtime().toolset.store.find("is_leap")


@pytest.mark.parametrize("skill", [False, True])
async def test_an_export_holds_nothing_personal_and_a_round_trip_loses_no_code(team, skill):
    version = await personal_tool(team)
    done = await Library().export(OUT, skill=skill)
    assert (done.tools, done.routines_left, done.cases_left) == (["is_leap"], ["birth"], 1)
    assert not [word for word in ("Hanako", "1700", "1984") if word in contents()]
    copy = elsewhere()
    assert [each.detail for each in await Library.of(copy).import_folder(OUT)] == ["3 of 3 passed"]
    imported = await copy.toolset.store.find("is_leap")
    assert imported.tests == version.tests and imported.origin.author == "import"
    assert imported.source.partition("# ///\n")[2] == version.source.partition("# ///\n")[2]
    assert [each.detail for each in await Library().import_folder(OUT)] == ["already here"]
    if skill:
        head = yaml.safe_load((OUT / "SKILL.md").read_text().split("---")[1])
        assert head["name"] == "out" and "is leap" in head["description"]


async def test_a_private_export_carries_the_persons_cases_too(team):
    version = await personal_tool(team)
    await Library().export(OUT, private=True)
    await Library.of(copy := elsewhere()).import_folder(OUT)
    imported = await copy.toolset.store.find("is_leap")
    assert (imported.source, imported.contract) == (version.source, version.contract)


async def test_a_tool_whose_tests_quote_the_person_is_withheld(team):
    tests = TESTS + "\ndef test_client():\n    assert is_leap(4), 'Yamada Trading Co.'"
    await build(team, RIGHT, tests, "Check the founding year of Yamada Trading Co. please")
    done = await Library().export(OUT)
    assert "test_is_leap.py, line" in done.withheld["is_leap"] and not OUT.exists()
    assert (await Library().export(OUT, reviewed=["is_leap"])).tools == ["is_leap"]


async def test_an_export_passes_under_bare_pytest_and_overwrites_nothing():
    await add("is_leap", RIGHT, TESTS)
    await add("asleep", renamed(RIGHT, "asleep"), renamed(TESTS, "asleep"))
    await Library().archive("asleep")
    await Library().export(OUT)
    bare = "import sys, pytest; sys.modules['habilis'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    command = [sys.executable, "-c", bare, "--disable-plugin-autoload", str(OUT)]
    assert "8 passed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with pytest.raises(UsageError, match="in use"):
        await Library().export(OUT)


async def test_an_import_is_retested_takes_no_name_and_follows_no_link(tmp_path):
    await add("is_leap", RIGHT, TESTS)
    OUT.mkdir()
    (OUT / "conftest.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name, source in {
        "is_leap": RIGHT + "# Mine.",
        "bad": NAIVE,
        "a": RIGHT,
        "b": RIGHT,
    }.items():
        (OUT / f"{name}.py").write_text(renamed(source, name))
        (OUT / f"test_{name}.py").write_text(renamed(TESTS, name))
    Path("linked.py").write_text(renamed(RIGHT, "linked"))
    (OUT / "linked.py").symlink_to(tmp_path / "linked.py")
    told = {each.name: each.detail for each in await Library().import_folder(OUT)}
    assert "test_century" in told["bad"] and "Another is_leap" in told["is_leap"]
    assert "is a link" in told["linked"] and not Path("ran").exists()
    assert await states() == dict.fromkeys(["a", "b", "is_leap"], "active")
    await Library().undo()
    assert await states() == {"a": "removed", "b": "removed", "is_leap": "active"}


async def test_an_import_asks_for_its_grants_afresh():
    await add(
        "is_leap", header(hosts=["shop.example"]) + RIGHT, allow=Allow(hosts=("shop.example",))
    )
    await Library().export(OUT)
    await Library().remove("is_leap")
    for destination in (runtime(), elsewhere()):
        [waiting] = await Library.of(destination).import_folder(OUT)
        assert waiting.status == "paused" and "shop.example" in waiting.result.questions[0].text


@pytest.fixture
async def routines(team):
    """`a_twice` calls `first`, which gives a file to the tool `head`."""
    Path("Hanako.txt").write_text("Yamada")
    source = 'from pathlib import Path\ndef head(file: Path) -> str:\n    "It."\n'
    await add("head", source + "    return file.read_text()")
    plans = {"first": "file = 'Hanako.txt'\nhead(file)", "a_twice": "first('Hanako.txt') * 2"}
    for name, code in plans.items():
        crew = team(call("run_plan", code=code, keep_as=name), "ok")
        await crew.agent.run("For Suzuki", files=["Hanako.txt"])


async def test_a_private_export_carries_routines(routines, habilis):
    await Library().export(OUT, private=True)
    done = await Library.of(copy := elsewhere()).import_folder(OUT)
    assert [each.detail for each in done] == ["untested", "1 of 1 passed", "1 of 1 passed"]
    for name in ("first", "a_twice"):
        here, there = [await each.toolset.store.find(name) for each in (runtime(), copy)]
        assert (there.spec, there.source, there.routine) == (here.spec, here.source, here.routine)
    ran = habilis("tools", "run", "first", "--toolset=copy", '--args={"file": "Hanako.txt"}')
    assert ran.out == "Yamada\n"
    assert {each.detail for each in await Library.of(copy).import_folder(OUT)} == {"already here"}


async def test_a_reviewed_routine_goes_without_its_recording_and_only_with_its_tools(routines):
    alone = await Library().export(Path("alone"), reviewed=["a_twice"])
    assert "calls first version 1" in alone.withheld["a_twice"]
    await Library().export(OUT, reviewed=["first"])
    assert "Yamada" not in contents() and "Suzuki" not in contents()
    assert [each.detail for each in await Library.of(elsewhere()).import_folder(OUT)] == [
        "untested"
    ] * 2


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("head.py", "(", "calls head, which was not imported"),
        ("first.plan", "head('other.txt')", "where the recording has"),
        ("first.routine.json", NO_CLOCK, "Invalid isoformat"),
    ],
)
async def test_an_imported_routine_is_not_trusted(routines, file, text, cause):
    await Library().export(OUT, private=True)
    for name in ("a_twice", "first"):
        await Library().remove(name)
    (OUT / file).write_text(text)
    told = {each.name: each.detail for each in await Library().import_folder(OUT)}
    assert cause in told["first"] and (await states())["first"] == "removed"


@pytest.mark.parametrize("undone", [False, True])
async def test_tests_taken_on_in_a_merge_are_checked_for_the_other_tools_data(team, undone):
    library = runtime().toolset
    quoting = "def test_it():\n    assert is_leap(4), 'Yamada Trading Co.'"
    tests = renamed(TESTS + quoting, "founded")
    await build(team, renamed(RIGHT, "founded"), tests, "For Yamada Trading Co.", name="founded")
    await add("is_leap", RIGHT, TESTS)
    await Library().tidy()
    await library.database.write("UPDATE changes SET action = ?", ("reworded",))
    if undone:
        await Library().undo()
        await Library().rollback("is_leap", 2)
    assert "is_leap" in (await Library().export(OUT)).withheld


async def test_an_export_costs_in_proportion_to_the_number_of_tools(home):
    """The cost is counted in steps of SQLite's virtual machine, which load does not change."""
    steps = {}
    for count in (50, 500):
        library = Library(home=home / str(count), database_url="")

        def fill(edit, count=count):
            for name in (f"tool_{number}" for number in range(count)):
                spec = ToolSpec(name, "A tool.", {"type": "object"})
                edit.insert(Version(spec=spec, source="pass", origin=Origin("person", 0)))
                edit.put(name, ToolState(1), "stored")

        await library.runtime.toolset.store.change(fill)
        ticks = steps[count] = []
        library.runtime.database._connection.set_progress_handler(partial(ticks.append, 1), 10)
        assert len((await library.export(Path(f"out{count}"))).tools) == count
    assert len(steps[500]) < 12 * len(steps[50])
