"""A routine never uses an old period in silence."""

from pathlib import Path

import pytest
from samples import add, runtime

from habilis import Library
from habilis.api.runtime import Runtime
from habilis.plans import tool
from habilis.plans.saving import keep_from, required_of
from habilis.settings import load_settings
from habilis.store import Journal
from habilis.testing import call

PERIODS = ["Q4", "FY26", "R8.12.1", "2026Q1", "1H26", "W52", "Dec", "令和８年", "下期", "2026-03"]


@pytest.mark.parametrize("period", [*PERIODS, 2026, 202603, 20260301, ["Q1", "Q2"]])
def test_a_period_is_required(period):
    assert required_of({"p": period}, []) == ["p"]


@pytest.mark.parametrize(
    "parameters",
    [{"amount": 2000}, {"price": 1980}, {"n": 2000}, {"n": 200000}, {"unit": "yen"}, {"days": 7}],
)
def test_a_quantity_or_a_label_keeps_its_default(parameters):
    assert required_of(parameters, []) == []


async def test_a_value_that_a_tool_takes_as_its_month_is_required_here_and_once_imported(team):
    await add("sales", 'def sales(month: int) -> int:\n    """Sales."""\n    return month')
    await team(call("run_plan", code="m = 12\nsales(m)", keep_as="job"), "ok").agent.run("go")
    await Library().export(Path("out"), reviewed=["job"])
    await Library.of(copy := Runtime(load_settings(toolset="copy"))).import_folder(Path("out"))
    for library in (runtime().toolset, copy.toolset):
        assert (await library.store.require("job")).spec.parameters["required"] == ["m"]


async def test_each_run_says_which_defaults_it_used(team, habilis):
    await team(call("run_plan", code="m = 12\nk = 3\nm * k", keep_as="job"), "ok").agent.run("go")
    ran = habilis("tools", "run", "job", "--args", '{"k": 2}')
    assert ran.out == "24\n"
    assert ran.err.split()[-1] == "m=12"


@pytest.mark.parametrize(
    ("code", "outcome"), [("x = 1", None), (repr(tool.NO_VALUE), tool.NO_VALUE)]
)
async def test_a_kept_plans_outcome_does_not_depend_on_a_message(team, monkeypatch, code, outcome):
    monkeypatch.setattr(tool, "NO_VALUE", "Reworded.")
    run = await team(call("run_plan", code=code), "ok").agent.run("go")
    journal = await Journal.load(runtime().database, run.conversation)
    kept = await keep_from(runtime().toolset, journal, "job")
    assert kept.version.routine.recording["outcome"] == outcome
