import os
import shlex
import time
from pathlib import Path

import pytest
import samples
from msgspec.structs import replace
from samples import NAIVE, RIGHT, add, direct, header, runtime, use
from sandbox.support import QuietHandler, serving

from habilis import Allow, Notice, RunRequest
from habilis.api import Runtime
from habilis.api.runtime import result_of
from habilis.settings import load_settings
from habilis.testing import call

TOTAL = '''
from pathlib import Path

def total(file: Path, month: str) -> int:
    """The sum of a month's amounts."""
    rows = [line.split(",") for line in file.read_text().splitlines()]
    return sum(int(amount) for day, amount in rows if day.startswith(month))
'''
POST = '''
import urllib.request

def post(text: str) -> str:
    """Post a message."""
    return urllib.request.urlopen("http://HOST/" + text).read().decode()
'''
REPORT = """# The month's sales.
file = "march.csv"
month = "2026-03"
unit = "yen"
found = []
answer(f"{month}: {total(file, month):,} {unit}")
"""
LEAP = "year = 1900\nanswer('leap' if is_leap(year) else 'common')"


class Board(QuietHandler):
    def do_GET(self):
        text = self.path[1:]
        self.server.seen.append(text)
        if text in self.server.slow:
            time.sleep(1.5)
        else:
            self.reply(500 if text in self.server.refused else 200, b"ok")


@pytest.fixture
async def board(monkeypatch):
    """The tool `post`, which has side effects, and the server that it posts to."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(Board) as server:
        host, server.refused, server.slow = f"127.0.0.1:{server.port}", set(), set()
        source = header(hosts=[host]) + POST.replace("HOST", host)
        await add("post", source, allow=Allow(hosts=(host,)))
        yield server


@pytest.fixture
async def sales():
    Path("march.csv").write_text("2026-03-01,1000\n2026-03-02,234")
    Path("四月.csv").write_text("2026-04-01,5")
    await add("total", TOTAL)


@pytest.fixture
def keep(team):
    async def run(code, name, files=(), said="always", **options):
        step = call("run_plan", code=code, keep_as=name)
        crew = team(step, "not answered", approve=lambda question: said, **options)
        return await crew.agent.run("do the job", files=files)

    return run


async def resume(result, answers=(), on=None):
    return await samples.resume(result.conversation, answers, on)


async def revise(name, source):
    """A new version, without the recheck that adding one brings."""
    library = runtime().toolset
    old = await library.store.require(name)
    await library.save(replace(old, source=source), old)


async def test_a_kept_plan_runs_from_the_shell_on_a_typed_path(sales, keep, habilis):
    kept = await keep(REPORT, "report", ["march.csv"])
    assert (kept.answer, kept.usage.model_calls) == ("2026-03: 1,234 yen", 1)
    version = await runtime().toolset.store.require("report")
    assert version.line == (
        "report(file: Path, month: str, unit: str = 'yen') -> str  # The month's sales."
    )
    ran = habilis("tools", "run", "report", "--args", '{"file": "四月.csv", "month": "2026-04"}')
    assert (ran.code, ran.out) == (0, "2026-04: 5 yen\n")
    uses = await runtime().database.read("SELECT succeeded FROM uses WHERE name = 'report'")
    assert uses == [(1,)]


async def test_dates_and_files_have_no_default_and_only_a_person_can_name_any_file(sales, keep):
    await keep(REPORT, "report", ["march.csv"])
    error = (await direct("report", {})).error
    assert '"file" is a required' in error and '"month" is a required' in error
    arguments = {"file": "四月.csv", "month": "2026-04"}
    assert "not attached" in (await direct("report", arguments, by_user=False)).error
    assert "There is no file" in (await direct("report", arguments | {"file": "no/a.csv"})).error
    Path(".env").write_text("A=1")
    assert "never given" in (await direct("report", arguments | {"file": ".env"})).error


async def test_the_command_shows_what_remains_and_lifts_it(sales, team, habilis):
    code = "answer(f\"合計 {total('march.csv', '2026-03') * 2}\")"
    run = await team(call("run_plan", code=code)).agent.run("go", files=["march.csv"])
    command = ["tools", "keep", run.conversation, "twice"]
    shown = habilis(*command).out
    assert "like a date: '2026-03'" in shown and "like a file: 'march.csv'" in shown
    assert "remain: '合計 ', 2" in shown
    assert "--replace" in habilis(*command).err
    assert "no whole literal" in habilis(*command, "--param", "label=合計 ").err
    lifts = ["--param", "month=2026-03", "--param", "file=march.csv", "--replace", "--json"]
    assert habilis(*command, *lifts).json["parameters"]["required"] == ["month", "file"]
    result = await direct("twice", {"file": "四月.csv", "month": "2026-04"})
    assert result.calls[0].result == "合計 10"


async def test_the_command_keeps_the_last_plan_that_worked_or_says_why_not(team, habilis):
    plans = [call("run_plan", code=code) for code in ("x = 1\ny = x", "1 / 0")]
    run = await team(*plans, "ok").agent.run("go")
    assert habilis("tools", "keep", run.conversation, "job").out.startswith("Kept job(x: int")
    assert "are: c1" in habilis("tools", "keep", run.conversation, "other", "--call", "c2").err
    talk = await team("hello").agent.run("hi")
    assert "No plan worked" in habilis("tools", "keep", talk.conversation, "other").err


async def test_the_person_and_later_the_model_see_a_date_left_in(team):
    agent = team(call("run_plan", code="answer('since 2026-03-01')", keep_as="since")).agent
    [notice] = [event async for event in agent.stream("go") if isinstance(event, Notice)]
    assert "looks like a date" in notice.text
    assert "Always uses 'since 2026-03-01'" in (await runtime().toolset.store.require("since")).line


def own():
    Path("ran").touch()


@pytest.mark.parametrize(
    ("code", "name", "reason"),
    [
        ("own()", "job", "own is not a library tool"),
        ("if False: make_tool()", "job", "make_tool is not a library tool"),
        ("ask_model('hi')", "job", "needs a model"),
        ("result('c1')", "job", "this conversation"),
        ("job()", "job", "call itself"),
        ("1", "is_leap", "name of a tool"),
        ("1", "two words", "not a valid tool name"),
    ],
)
async def test_what_cannot_run_alone_is_refused_before_it_runs(keep, code, name, reason):
    await add("is_leap", RIGHT)
    result = await keep(code, name, tools=[own])
    assert reason in result.calls[0].error and not Path("ran").exists()
    assert [each.name for each in await runtime().toolset.store.all()] == ["is_leap"]


async def test_a_plan_that_ran_but_was_not_kept_does_not_say_it_was(keep):
    result = await keep("use_tool('own')\nanswer('kept!')", "job", tools=[own])
    assert result.answer == "not answered" and "not kept" in result.calls[0].result["routine"]


async def test_replacing_a_routine_asks(keep):
    await keep("answer('old')", "job")
    await keep("answer('new')", "job", said="no")
    assert (await direct("job", {})).calls[0].result == "old"
    await keep("answer('new')", "job", said="yes")
    assert (await direct("job", {})).calls[0].result == "new"


async def test_it_keeps_to_its_pins_until_it_is_rechecked(keep):
    await add("is_leap", NAIVE)
    await keep(LEAP, "kind")
    await revise("is_leap", RIGHT)
    assert (await direct("kind", {"year": 2100})).calls[0].result == "leap"
    library = runtime().toolset
    assert await (await library.get("kind")).recheck() == []
    assert (await library.store.require("kind")).routine.pins == {"is_leap": 2}
    assert (await direct("kind", {"year": 2100})).calls[0].result == "common"
    assert await (await library.get("kind")).test() == []


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (RIGHT.replace("year: int", "year: int, era: str"), "era"),
        (RIGHT.replace("return ", "return 1 / 0 and "), "ZeroDivisionError"),
        (RIGHT.replace("-> bool", "-> int"), "now returns int"),
    ],
)
async def test_a_change_that_breaks_it_leaves_the_pins(keep, source, problem):
    await add("is_leap", RIGHT)
    await keep(LEAP, "kind")
    await add("is_leap", source)
    [found] = await (await runtime().toolset.get("kind")).recheck()
    assert problem in found and (await runtime().toolset.store.require("kind")).number == 1


async def test_a_replay_notices_other_code(keep):
    await add("is_leap", RIGHT)
    await keep(LEAP, "kind")
    library = runtime().toolset
    version = await library.store.require("kind")
    for old, new in [("(year)", "(year + 1)"), ("common", "plain"), ("is_leap(year)", "0")]:
        changed = replace(version, source=version.source.replace(old, new))
        assert await (await library.as_tool(changed)).test()


async def test_a_large_recording_is_not_stored(keep):
    await add("many", 'def many() -> str:\n    """Text."""\n    return "x" * 300_000')
    await keep("answer(len(many()))", "size")
    assert (await runtime().toolset.store.require("size")).routine.recording is None
    assert (await direct("size", {})).calls[0].result == "300000"


async def test_keeping_and_rechecking_have_no_side_effects_and_a_run_still_asks(board, keep):
    await keep("post('a')", "job", said="yes")
    library = runtime().toolset
    await revise("post", (await library.store.require("post")).source + "# changed\n")
    assert await (await library.get("job")).recheck() == []
    paused = await direct("job", {})
    assert paused.status == "paused" and board.seen == ["a"]
    assert (await resume(paused, {"c1.1": "yes"})).status == "done" and board.seen == ["a", "a"]


async def test_the_printed_command_retries_only_the_failed_call(board, keep, habilis):
    await keep("import random\npost('a')\npost('b')\npost('c')\nanswer('sent')", "job")
    board.seen.clear()
    board.refused = {"b"}
    ran = habilis("tools", "run", "job")
    command = shlex.split(ran.err.strip().rpartition(": habilis ")[2])
    assert (ran.code, habilis(*command).code, board.seen) == (1, 3, ["a", "b"])
    board.refused = set()
    assert habilis(*command, "--approve", "c2.2")[:2] == (0, "sent\n")
    assert board.seen == ["a", "b", "b", "c"]


async def test_a_retry_keeps_a_handled_failure_and_reaches_into_a_routine(board, keep, team):
    await keep("post('b')\npost('c')", "inner")
    unsendable = "post('not a path')"
    await keep(f"try:\n    {unsendable}\nexcept Exception:\n    post('instead')\ninner()", "outer")
    board.seen.clear()
    board.refused = {"c"}
    failed = await direct("outer", {})
    board.refused = set()
    [question] = (await resume(failed)).questions
    assert (await resume(failed, {question.call: "yes"})).status == "done"
    assert board.seen == ["instead", "b", "c", "c"]
    assert (await team(use("outer"), "ok").agent.run("go")).calls[0].error is None


async def test_a_call_whose_outcome_is_unknown_is_repeated_only_if_the_person_says(board, keep):
    await keep("post('a')\ntry:\n    post('b')\nexcept Exception:\n    pass", "job")
    board.seen.clear()
    board.slow = {"b"}
    hasty = Runtime(load_settings(tool_seconds=1))
    failed = await result_of(hasty.start(RunRequest(tool="job", arguments={}, by_user=True)))
    assert failed.calls[-1].in_doubt
    board.slow = set()
    for said, status in [("no", "failed"), ("yes", "done")]:
        paused = await resume(failed)
        [question] = paused.questions
        assert "may have taken effect" in question.text and board.seen == ["a", "b"]
        assert (await resume(paused, {question.call: said})).status == status
    assert board.seen == ["a", "b", "b"]
