import pytest
from msgspec.structs import replace
from samples import NAIVE, RIGHT, TESTS, add, direct, leap, runtime

from habilis.constants import BUILT_INS

ADMISSION = """business_days_between free_slots invoice_total is_valid_isbn parse_jp_amount slugify
sum_by_column wareki_to_iso"""


@pytest.mark.parametrize("name", ADMISSION.split())
async def test_tools_with_blind_tests_are_admitted(shared, name):
    folder = shared("data/admission")
    await add(name, (folder / f"{name}.py").read_text(), (folder / f"test_{name}.py").read_text())
    assert (await runtime().toolset.store.find(name)).verdict.passed >= 6


async def test_a_failing_file_is_not_stored():
    result = await direct("add_tool", {"name": "is_leap", "source": NAIVE, "tests": TESTS})
    assert "test_century" in result.error
    assert await runtime().toolset.store.all() == []


async def test_a_name_goes_only_to_a_file_that_passes_its_tests():
    await add("is_leap", RIGHT, TESTS)
    assert (await add("is_leap", RIGHT, TESTS)).calls[0].result["version"] == 1
    other = {"name": "is_leap", "source": NAIVE, "replace": True}
    assert "test_century" in (await direct("add_tool", other, by_user=False)).error
    await add("is_leap", leap("__import__('calendar').isleap(year)"))
    assert (await runtime().toolset.store.find("is_leap")).verdict.passed == 4
    replaced = await direct("add_tool", other)
    assert replaced.calls[0].result == {"name": "is_leap", "version": 3, "tests": "untested"}


async def test_adding_runs_nothing_in_this_process(tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')\n{RIGHT}"
    assert (
        "PermissionError" in (await direct("add_tool", {"name": "is_leap", "source": source})).error
    )
    assert not (tmp_path / "ran").exists()


async def test_dates_decimals_and_tuples_cross_as_json():
    source = '''
    from datetime import date, timedelta
    from decimal import Decimal

    def due(day: date, amount: Decimal) -> tuple[date, Decimal]:
        """The next day, and three times the amount."""
        return day + timedelta(1), amount * 3
    '''
    await add("due", source)
    result = await direct("due", {"day": "2026-12-31", "amount": 0.1})
    assert result.calls[0].result == ["2027-01-01", "0.3"]


@pytest.mark.parametrize("name", [*BUILT_INS, "add_tool"])
async def test_a_built_ins_name_is_refused(name):
    result = await direct("add_tool", {"name": name, "source": RIGHT.replace("is_leap", name)})
    assert result.status == "failed"
    assert await runtime().toolset.store.all() == []


async def test_a_tool_that_was_stored_as_use_tool_fails_cleanly():
    await add("is_leap", RIGHT)
    library = runtime().toolset
    version = await library.store.find("is_leap")
    await library.save(replace(version, spec=replace(version.spec, name="use_tool")))
    assert (await direct("use_tool", {"year": 4})).status == "failed"


async def test_a_file_is_loaded_under_the_limits_that_its_calls_get(monkeypatch):
    order = {"name": "is_leap", "source": f"import mmap\nSPACE = mmap.mmap(-1, 3 * 2**30)\n{RIGHT}"}
    assert (await direct("add_tool", order)).status == "failed"
    monkeypatch.setenv("HABILIS_TOOL_MEMORY_MB", "8192")
    assert (await direct("add_tool", order)).status == "done"


async def test_a_tool_may_not_change_which_tests_run():
    tests = """
import is_leap as module, pytest

CASES = [(2023, False), (2024, True), (1900, False)]

@pytest.mark.parametrize(("year", "leap"), CASES[: vars(module).get("CASES_TO_RUN")])
def test_year(year, leap):
    assert module.is_leap(year) is leap
"""
    order = {"name": "is_leap", "tests": tests}
    fewer = await direct("add_tool", order | {"source": f"CASES_TO_RUN = 2\n{NAIVE}"})
    assert fewer.status == "failed"
    assert (await direct("add_tool", order | {"source": RIGHT})).status == "done"
