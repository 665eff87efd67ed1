"""The public `Library`, used as a program would."""

import inspect
import os
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, get_type_hints

import pydantic
import pytest
from samples import MORE_TESTS, NAIVE, RIGHT, TESTS, fenced, header, leap, leap_tests, make_leap

from habilis import Allow, ApprovalNeeded, Library, Progress, ToolError, UsageError
from habilis.api.library import StateChange, Stored
from habilis.errors import Declined, NotAdmitted
from habilis.testing import ScriptedModel, call

TAX = '''
def tax(yen: int, percent: int = 10) -> int:
    """The consumption tax on an amount."""
    return yen // (100 // percent)
'''
PUT = '''
from pathlib import Path

def put(path: Path, text: str) -> str:
    """Write a file."""
    path.write_text(text)
    return text
'''
QUOTE = '''
import os
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

@dataclass
class Line:
    price: Decimal
    count: int = 1

def quote(
    lines: list[Line], kind: Literal["net", "gross"] = "net", *, on: date, note: str | None = None
) -> dict[str, Decimal]:
    """Total an order.

    Args:
        lines: What was ordered.
    """
    total = sum(line.price * line.count for line in lines)
    return {f"{kind} {on.year} {note}": total, "process": Decimal(os.getpid())}
'''
FIRST_TESTS = leap_tests(plain=(2023, False), fourth=(2024, True))
ORDER = "is_leap", "(year: int) -> bool", "The Gregorian rule."


def written(name, source, tests=""):
    Path(f"{name}.py").write_text(source)
    if tests:
        Path(f"test_{name}.py").write_text(tests)
    return f"{name}.py"


def builder(writer, examiner, **options):
    return Library(
        writer_model=ScriptedModel(*map(fenced, writer), name="writer"),
        examiner_model=ScriptedModel(*map(fenced, examiner), name="examiner"),
        **options,
    )


async def test_a_tool_is_added_found_and_run_with_no_model():
    async with Library(toolset="keiri") as library:
        assert await library.add(written("tax", TAX)) == Stored("tax", 1, "untested")
        assert await library.run("tax", {"yen": 1200}) == 120
        assert [tool.name for tool in await library.list()] == ["tax"]
        assert [hit.name for hit in await library.search("consumption tax")] == ["tax"]
        assert (await library.get("tax")).source == TAX
        assert await library.toolsets() == {"keiri": 1}
        with pytest.raises(UsageError):
            await library.make(*ORDER)
    assert await Library().list() == []


def test_every_async_method_has_a_blocking_form_with_its_signature():
    methods = inspect.getmembers(Library, inspect.iscoroutinefunction)
    public = {name: method for name, method in methods if not name.startswith("_")}
    assert {"run", "learn", "undo"} <= public.keys()
    for name, method in public.items():
        assert inspect.signature(getattr(Library, f"{name}_sync")) == inspect.signature(method)
    with Library() as library:
        library.add_sync(written("tax", TAX))
        assert library.run_sync("tax", {"yen": 1200}) == 120


async def test_bad_calls_raise_typed_errors():
    library = Library()
    await library.add(written("tax", TAX))
    for name, arguments in [("tax", {"yen": 1, "percent": 0}), ("tax", {}), ("nothing", {})]:
        with pytest.raises(ToolError) as failed:
            await library.run(name, arguments)
        assert failed.value.conversation
    with pytest.raises(UsageError):
        await library.run("tax", {"yen": object()})
    with pytest.raises(TypeError):
        await library.run("tax", yen=1200)
    with pytest.raises(UsageError):
        await library.grant("tax", update="ledger.csv")
    with pytest.raises(NotAdmitted):
        await library.add(written("is_leap", NAIVE, TESTS))


async def test_a_call_that_needs_the_user_pauses_and_resumes():
    file = written("tax", header(hosts=["shop.example"]) + TAX)
    with pytest.raises(ApprovalNeeded) as paused:
        await Library(toolset="keiri").add(file)
    [question] = paused.value.questions
    stored = await Library().resume(paused.value.conversation, {question.call: "yes"})
    assert stored == Stored("tax", 1, "untested")
    library = Library(toolset="keiri")
    assert (await library.grants())["tax"].hosts == ("shop.example",)

    with pytest.raises(ApprovalNeeded) as paused:  # It can change things at its host.
        await library.run("tax", {"yen": 1200})
    assert await library.resume(paused.value.conversation, {"c1": "yes"}) == 120
    with pytest.raises(Declined):
        await library.run("tax", {"yen": 1200}, approve=lambda question: False)
    assert await library.run("tax", {"yen": 1200}, by_user=True) == 120

    await library.grant("tax", always=True)
    assert await library.run("tax", {"yen": 1200}) == 120
    await library.revoke("tax")
    assert await library.grants() == {}
    assert (await Library(allow=Allow(hosts=["shop.example"])).add(file)).version == 1


async def test_an_agents_run_is_not_resumed_as_a_call(team):
    result = await team("Hello").agent.run("Hi")
    with pytest.raises(UsageError):
        await Library().resume(result.conversation)


async def test_an_agents_library_makes_and_fixes_with_its_models(team):
    crew = team(
        writer=[fenced(NAIVE), fenced(RIGHT)], examiner=[fenced(FIRST_TESTS), fenced(MORE_TESTS)]
    )
    library, events = crew.agent.library, []
    assert await library.make(*ORDER, on_event=events.append) == Stored(
        "is_leap", 1, "2 of 2 passed"
    )
    assert any(isinstance(event, Progress) for event in events)
    assert await library.fix("is_leap", "1900 is wrong.") == Stored("is_leap", 2, "3 of 3 passed")
    assert await library.run("is_leap", {"year": 1900}) is False
    assert crew.model.requests == []


async def test_the_user_gets_a_build_even_if_a_similar_tool_is_stored():
    library = builder([RIGHT], [TESTS])
    await library.add(written("leap_year", RIGHT.replace("is_leap", "leap_year")))
    made = await library.make("is_leap", "(year: int) -> bool", "Whether a year is a leap year.")
    assert made.version == 1


async def test_versions_are_edited_compared_and_taken_back():
    library = Library()
    await library.add(written("is_leap", NAIVE, FIRST_TESTS))
    with pytest.raises(NotAdmitted):
        await library.edit("is_leap", tests=TESTS)
    assert (await library.edit("is_leap", source=RIGHT, tests=TESTS)).version == 2
    diff = await library.diff("is_leap")
    assert (diff.old, diff.new) == (1, 2)
    assert f"+{RIGHT.splitlines()[-1]}" in diff.diff.splitlines()
    tested = await library.test("is_leap", score=False)
    assert (tested.tests, tested.problems) == (4, [])
    await library.rollback("is_leap")
    history = await library.history("is_leap")
    assert (history.current, len(history.versions), len(history.changes)) == (1, 2, 3)
    assert await library.archive("is_leap") == StateChange("is_leap", "archived")
    assert not (await library.archive("is_leap")).changed
    assert await library.undo() == [StateChange("is_leap", "archived")]
    assert (await library.summary("is_leap")).state == "active"


async def test_a_plan_is_kept_in_the_toolset_that_it_ran_in(team):
    await Library(toolset="keiri").add(written("tax", TAX))
    crew = team(call("run_plan", code="answer(str(tax(1200)))"), toolset="keiri")
    result = await crew.agent.run("Tax?")
    kept = await Library().keep(result.conversation, "due", parameters={"yen": "1200"})
    assert kept.version.routine.pins == {"tax": 1}
    assert await Library(toolset="keiri").run("due", {"yen": 500}) == "50"


async def test_a_tool_is_a_typed_function_that_runs_in_the_sandbox():
    library = Library()
    await library.add(written("quote", QUOTE))
    quote = await library.as_function("quote")
    hints = get_type_hints(quote)
    [line] = hints.pop("lines").__args__
    assert get_type_hints(line) == {"price": Decimal, "count": int}
    assert hints == {
        "kind": Literal["net", "gross"],
        "on": date,
        "note": str | None,
        "return": dict[str, str],
    }
    assert (quote.__name__, inspect.signature(quote).parameters["kind"].default) == ("quote", "net")
    assert "lines: What was ordered." in quote.__doc__
    assert pydantic.TypeAdapter(quote).json_schema()["required"] == ["lines", "on"]

    total = quote([{"price": Decimal("0.10"), "count": 3}], on=date(2026, 1, 2), note=None)
    assert total["net 2026 None"] == "0.30"
    assert total["process"] != str(os.getpid())
    assert "quote" not in sys.modules

    awaited = await library.as_async_function("quote")
    assert inspect.iscoroutinefunction(awaited)
    assert "gross 2026 x" in await awaited([{"price": 1}], "gross", on="2026-01-02", note="x")
    with pytest.raises(TypeError):
        quote([])


async def test_a_functions_annotations_are_never_evaluated_here():
    returns = "(__import__('os').environ.update(EVALUATED='1') or int)"
    await Library().add(written("tax", TAX.replace("-> int", f"-> {returns}")))
    tax = await Library().as_function("tax")
    assert (tax.__annotations__["return"], tax(1200)) == (Any, 120)
    assert "EVALUATED" not in os.environ


async def test_a_function_gets_only_the_files_that_were_granted():
    await Library().add(written("put", PUT))
    Path("out").mkdir()
    with pytest.raises(ToolError):
        (await Library().as_function("put"))(Path("out/a.txt"), "A")
    options = {"allow": Allow(write=["out"]), "approve": lambda question: True}
    (await Library().as_function("put", **options))(Path("out/a.txt"), "A")
    assert Path("out/a.txt").read_text() == "A"


@pytest.mark.parametrize("kind", ["Path", "str"])
async def test_writing_with_no_grant_names_the_remedy(kind):
    source = PUT.replace("path: Path", f"path: {kind}").replace("path.", "Path(path).")
    await Library().add(written("put", source))
    (ledger := Path("ledger.csv").resolve()).write_text("old")
    with pytest.raises(ToolError, match="--allow-write") as refused:
        await Library().run("put", {"path": ledger, "text": "new"}, by_user=True)
    assert str(ledger) in str(refused.value)
    assert ledger.read_text() == "old"


async def test_refused_builds_count_in_the_statistics(team):
    wrong = fenced(leap("False"))
    crew = team(make_leap(), "It failed.", writer=[wrong, wrong], examiner=[fenced(TESTS)])
    result = await crew.agent.run("leap")
    library = builder([RIGHT], [TESTS])
    [refused] = await library.stats()
    assert (refused.name, refused.state) == ("is_leap", "refused")
    spent = result.usage.input_tokens + result.usage.output_tokens
    assert 0 < refused.build_tokens == refused.refused_build_tokens < spent

    await library.make(*ORDER)
    await library.run("is_leap", {"year": 2000})
    usage = (await library.get("is_leap")).origin.usage
    admitted = usage.input_tokens + usage.output_tokens
    [tool] = await library.stats()
    assert (tool.state, tool.build_tokens) == ("active", refused.build_tokens + admitted)
    assert tool.estimated_tokens_saved == admitted
    assert sum(day.build_tokens for day in (await library.daily_use()).days) == tool.build_tokens


async def test_none_is_reserved_for_new_tools_only(team):
    library = builder([], [])
    file = written("none", TAX.replace("def tax", "def none"))
    with pytest.raises(NotAdmitted):
        await library.add(file)
    with pytest.raises(NotAdmitted):
        await library.make("none", "(yen: int) -> int", "Nothing.")
    planned = await team(call("run_plan", code="answer('Hello')")).agent.run("Greet")
    with pytest.raises(NotAdmitted):
        await library.keep(planned.conversation, "none")

    [imported] = await library.import_folder(".")  # As from an earlier export.
    assert imported.status == "done"
    await library.edit("none", source=Path(file).read_text() + "# Edited.\n")
    assert await library.run("none", {"yen": 1200}) == 120


async def test_a_writer_and_an_examiner_are_enough_to_make_a_tool(served, monkeypatch):
    served(writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    monkeypatch.delenv("HABILIS_MODEL")
    assert (await Library().make(*ORDER)).version == 1


async def test_a_writer_at_another_provider_is_told_whose_the_base_url_is(served):
    writer = served()[1]
    with pytest.raises(UsageError) as raised:
        await Library("ollama:m").make(*ORDER)
    assert (raised.value.text.fields["part1"].fields, writer.requests) == (
        {"provider": "ollama"},
        [],
    )
