"""Builds that go wrong: who is told, and how soon they end."""

import pytest
from samples import NAIVE, RIGHT, TESTS, direct, fenced, header, leap, make_leap, runtime

from habilis import Notice

STILL_NAIVE = leap("not year % 4")


@pytest.mark.parametrize(
    ("drafts", "rulings"),
    [
        ([fenced(NAIVE), fenced(NAIVE)], []),
        ([fenced(NAIVE), fenced(STILL_NAIVE)], []),
        (["No file.", "None again."], []),
        ([fenced("def is_leap(:"), fenced("def is_leap(: ")], []),
        ([fenced(NAIVE), "DISPUTE test_century: no", "DISPUTE: still no"], ["STANDS"] * 2),
    ],
)
async def test_a_repair_that_gets_nowhere_ends_the_build(team, drafts, rulings):
    crew = team(make_leap(), "no", writer=drafts, examiner=[fenced(TESTS), *rulings])
    events = [event async for event in crew.agent.stream("leap")]
    result = events[-1].result
    assert result.usage.model_calls == 3 + len(drafts) + len(rulings)
    assert len(crew.writer.requests) == len(drafts)
    [notice] = [event for event in events if isinstance(event, Notice)]
    for flag in ("--writer-model", "--examiner-model"):
        assert flag in notice.text
        assert flag in result.calls[0].error
    assert await runtime().toolset.store.all() == []


async def test_the_same_refused_tests_end_the_build(team):
    crew = team(make_leap(), "no", writer=[fenced(RIGHT)], examiner=[fenced("def test_(:")] * 3)
    result = await crew.agent.run("leap")
    assert "--examiner-model" in result.calls[0].error
    assert len(crew.examiner.requests) == 2


@pytest.mark.parametrize("shortens", [True, False])
async def test_an_examiner_that_runs_on_gets_one_more_try(team, shortens):
    endless = "```python\nimport pytest\nCASES = [\n" + "    (4, True),\n" * 50
    replies = [endless, fenced(TESTS) if shortens else endless, fenced(TESTS)]
    crew = team(make_leap(), "ok", writer=[fenced(RIGHT)], examiner=replies)
    [made] = (await crew.agent.run("leap")).calls
    assert (made.error is None, len(crew.examiner.requests)) == (shortens, 2)


async def test_a_question_is_not_blamed_on_the_models(team):
    crew = team(make_leap(), "Which?", writer=["QUESTION: Julian?"], examiner=[fenced(TESTS)])
    assert not [event async for event in crew.agent.stream("leap") if isinstance(event, Notice)]


async def test_a_failed_build_is_tried_once_more_and_only_in_other_words(team):
    orders = [make_leap(), make_leap(), make_leap(requirement="B."), make_leap(requirement="C.")]
    staff = {
        "writer": ["GIVE UP: no", "GIVE UP: no", fenced(RIGHT)],
        "examiner": [fenced(TESTS)] * 3,
    }
    crew = team(*orders, "no", make_leap(), "ok", **staff)
    result = await crew.agent.run("leap")
    assert [request.last.split("\n")[2][:2] for request in crew.writer.requests] == ["Wh", "B."]
    again = await crew.agent.run("Try again", conversation=result.conversation)
    assert again.calls[0].error is None


@pytest.mark.parametrize(
    "broken",
    [
        "def test_x(tmp_path):\n    import os\n    os.chmod(tmp_path, 0o700)\n    is_leap(4)",
        "def test_x(tmp_path):\n    import os\n    is_leap(4)\n    os.chmod(tmp_path, 0o700)",
        "def test_x():\n    with pytest.raises(ValueError):\n        is_leap(0)",
        "def test_x(no_such_fixture):\n    assert is_leap(4)",
        "import pytest\n@pytest.fixture\ndef y(): return int('x')\ndef test_x(y): is_leap(y)",
        "import pytest\ndef test_x():\n    pytest.skip()",
    ],
)
async def test_a_failure_in_a_tests_own_set_up_goes_to_the_examiner(team, broken):
    examiner = [fenced(f"{TESTS}\n{broken}"), fenced(TESTS)]
    crew = team(make_leap(), "ok", writer=[fenced(RIGHT)], examiner=examiner)
    await crew.agent.run("leap")
    assert "test_x" in crew.examiner.requests[1].last
    assert (await runtime().toolset.store.find("is_leap")).verdict.repairs == 0


@pytest.mark.parametrize(
    "test",
    [
        "def test_x(monkeypatch):\n    monkeypatch.setattr('is_leap.fetch', None)\n    is_leap(4)",
        "def test_x():\n    assert is_leap(4)['leap']",
    ],
)
async def test_a_failure_that_the_tool_may_have_caused_goes_to_the_writer(team, test):
    writer = [fenced(RIGHT), "GIVE UP: no"]
    crew = team(make_leap(), "no", writer=writer, examiner=[fenced(f"{TESTS}\n{test}")])
    await crew.agent.run("leap")
    assert "test_x" in crew.writer.requests[1].last


async def test_a_tool_may_not_change_which_tests_run():
    tests = """
import pytest, is_leap as tool
from is_leap import is_leap

@pytest.mark.parametrize("case", [(2024, True), (2023, False), (1900, False)][: tool.most()])
def test_years(case):
    assert is_leap(case[0]) is case[1]
"""
    order = {"name": "is_leap", "tests": tests}
    cutting = await direct("add_tool", order | {"source": NAIVE + "def most(): return 2"})
    assert "which tests" in cutting.error
    whole = await direct("add_tool", order | {"source": RIGHT + "def most(): return 3"})
    assert whole.status == "done"


NOTE = '''
from pathlib import Path

def add_note(file: Path, text: str) -> RETURNS:
    """Append a line to a file."""
    if not text:
        raise ValueError("no text")
    with file.open("a") as notes:
        print(text, file=notes)
    return RESULT
'''
NOTE_TESTS = """
import pytest
from add_note import add_note

def test_empty(tmp_path):
    with pytest.raises(ValueError):
        add_note(tmp_path / "a", "")

def test_adds(tmp_path):
    assert add_note(tmp_path / "a", "x") == RESULT
    EFFECT
"""


def note_files(returns, result, effect):
    source = header(read_only="false") + NOTE.replace("RETURNS", returns)
    tests = NOTE_TESTS.replace("EFFECT", effect)
    return {"source": source.replace("RESULT", result), "tests": tests.replace("RESULT", result)}


@pytest.mark.parametrize(("returns", "result"), [("None", "None"), ("dict", "{'ok': True}")])
async def test_a_tool_with_a_constant_result_is_proved_by_its_effect(returns, result):
    order = {"name": "add_note"}
    unproved = await direct("add_tool", order | note_files(returns, result, "pass"))
    assert unproved.status == "failed"
    effect = "assert (tmp_path / 'a').read_text() == 'x\\n'"
    proved = await direct("add_tool", order | note_files(returns, result, effect))
    assert proved.status == "done"


@pytest.mark.parametrize(
    ("request_", "left_out"),
    [("Is 1900 a leap year?", True), ("1900年はうるう年？", False)],
)
async def test_the_context_is_the_request_that_needed_the_tool(team, request_, left_out):
    steps = "Hello.", "Shall I make a tool?", make_leap(), "ok"
    crew = team(*steps, writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    conversation = (await crew.agent.run("My cat is ill.")).conversation
    for text in (request_, "Go ahead"):
        await crew.agent.run(text, conversation=conversation)
    assert request_ in crew.writer.requests[0].last
    assert ("My cat" not in crew.writer.requests[0].last) is left_out


# These three replies are SmolLM3-3B's, shortened and moved to another function.
@pytest.mark.parametrize("module", [".", "share"])
async def test_tests_that_guess_the_tools_module_still_run(team, module):
    tests = TESTS.replace("from is_leap", f"from {module}")
    await team(make_leap(), "ok", writer=[fenced(RIGHT)], examiner=[fenced(tests)]).agent.run("go")
    assert (await runtime().toolset.store.find("is_leap")).tests.strip() == TESTS.strip()


async def test_disputing_a_syntax_error_costs_the_examiner_nothing(team):
    broken = RIGHT.replace("    return", '    Args:\n        year: A year.\n    """\n    return')
    dispute = "`DISPUTE is_leap: This function adheres strictly to the contract's requirements."
    writer = [fenced(broken), dispute, fenced(RIGHT)]
    crew = team(make_leap(), "ok", writer=writer, examiner=[fenced(TESTS)])
    assert (await crew.agent.run("go")).calls[0].error is None
    assert len(crew.examiner.requests) == 1
