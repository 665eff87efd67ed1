"""What a function gets from its run, and the files that it gives back."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import habilis
from habilis import Agent, CallFinished, File, Progress, ToolContext, ToolError
from habilis import ToolContext as Renamed
from habilis.testing import ScriptedModel, call

if TYPE_CHECKING:
    from sqlite3 import Connection


def first(context: ToolContext, n: int):
    return context.deps + n


def last(n: int, *, run: ToolContext[int]):
    return run.deps + n


def positional(context: ToolContext, /, n: int):
    return context.deps + n


async def quoted(n: "int", context: "habilis.ToolContext[int]"):
    return context.deps + n


def renamed(n: int, context: "Renamed"):
    return context.deps + n


def unresolved(n: "int", context: "ToolContext[Connection]"):
    return context.deps + n


def optional(n: int, context: ToolContext | None = None):
    return context.deps + n


class Adder:
    def method(self, context: ToolContext, n: int, more: int = 0):
        return context.deps + n

    def __call__(self, context: "ToolContext", n: int):
        return context.deps + n


def agent_with(function, *steps):
    tools = [habilis.tool(function, name="f")]
    return Agent(ScriptedModel(*steps), tools=tools, library=False)


@pytest.mark.parametrize(
    "function",
    [
        *(first, last, positional, quoted, renamed, unresolved, optional),
        *(partial(Adder().method, more=1), Adder()),
    ],
)
async def test_the_context_has_the_deps_and_is_not_in_the_schema(function):
    def reply(request):
        return " ".join(request.tools[0].parameters["properties"])

    result = await agent_with(function, call("f", n=2), reply).run("go", deps=40)
    assert (result.calls[0].result, result.answer) == (42, "n")


async def test_a_model_cannot_supply_the_context():
    result = await agent_with(first, call("f", n=1, context={"deps": 1}), "ok").run("go", deps=40)
    assert result.calls[0].error_kind == "error"


@pytest.mark.parametrize("is_async", [False, True])
async def test_reports_come_before_the_call_finishes(is_async):
    def work(context: ToolContext):
        context.report("halfway")
        return [context.conversation, context.call_id]

    async def awaited(context: ToolContext):
        return work(context)

    agent = agent_with(awaited if is_async else work, call("f"), "ok")
    events = [event async for event in agent.stream("go")]
    progress, finished = (event for event in events if isinstance(event, Progress | CallFinished))
    assert progress == Progress("c1", "f", "halfway")
    assert finished.result == [events[0].conversation, "c1"]


@pytest.mark.parametrize("step", [call("f"), call("run_plan", code="f()")])
async def test_returned_and_added_files_are_artifacts_that_the_model_is_told_of(step):
    Path("chart.png").write_bytes(b"png")

    def export(context: ToolContext):
        context.add_file("表.csv", "first")
        context.add_file("chart.png")
        return {
            "rows": 2,
            "files": [File("表.csv", b"second"), File.from_path("chart.png", "b.png")],
        }

    result = await agent_with(export, step, lambda request: request.last).run("go")
    made = {Path(path).name: Path(path).read_bytes() for path in result.artifacts}
    assert made == {"表.csv": b"first", "chart.png": b"png", "表-2.csv": b"second", "b.png": b"png"}
    assert result.calls[0].result == {"rows": 2, "files": result.artifacts[2:]}
    assert [path for path in result.artifacts if path not in result.answer] == []


async def test_a_returned_path_is_only_text():
    Path("private.txt").touch()
    result = await agent_with(lambda: Path("private.txt"), call("f"), "ok").run("go")
    assert (result.calls[0].result, result.artifacts) == ("private.txt", [])


@pytest.mark.parametrize("name", ["", "..", "../a", "/a", "a\\b", "a\0"])
def test_a_files_name_has_no_folder(name):
    with pytest.raises(ValueError):
        File(name, b"")


async def test_a_file_that_cannot_be_saved_does_not_invite_a_repeat():
    result = await agent_with(lambda: File("a" * 5000, b""), call("f"), "ok").run("go")
    assert result.calls[0].may_have_run


@pytest.mark.parametrize(("error", "logged"), [(KeyError, True), (ToolError, False)])
async def test_an_unexpected_exception_is_logged_with_its_traceback(caplog, error, logged):
    def broken():
        raise error("why")

    await agent_with(broken, call("f"), "ok").run("go")
    assert [record.exc_info[0] for record in caplog.records] == ([error] if logged else [])


async def test_a_bots_module_functions_get_the_same():
    Path("m.py").write_text(
        "import habilis\n\n"
        "def note(text: str, context: habilis.ToolContext):\n"
        "    return habilis.File('note.txt', context.deps + text)\n"
    )
    Path("bot.json").write_text('{"prompt": "Hi.", "module": "m.py", "functions": ["note"]}')
    agent = Agent.from_bot("bot.json", model=ScriptedModel(call("note", text="b"), "ok"))
    [path] = (await agent.run("go", deps="a")).artifacts
    assert Path(path).read_text() == "ab"
