"""A program can answer a question from its typed fields, without reading its text."""

import json
from pathlib import Path
from typing import get_args

import msgspec
from samples import add, header, use

from habilis import Agent, Allow, Question, tool
from habilis.entries import QuestionKind
from habilis.testing import ScriptedModel, call

SAVE = '''
from pathlib import Path

def save(target: Path) -> None:
    """Write a file."""
    target.write_text("new")
'''


async def questions(*steps, **options):
    asked = []

    def approve(question):
        asked.append(question)
        return True

    await Agent(ScriptedModel(*steps, "ok"), approve=approve, **options).run("go")
    return asked


@tool(needs_approval=True)
def pay(payees: list[str]) -> list[str]:
    return payees


async def test_a_function_in_a_plan_asks_with_its_own_arguments():
    [question] = await questions(call("run_plan", code="pay(['Sato'])"), tools=[pay])
    assert (question.kind, question.tool, question.call) == ("call", "pay", "c1.1")
    assert (question.arguments, question.needs) == ({"payees": ["Sato"]}, Allow())
    assert question in {question}


async def test_an_approver_cannot_change_the_call():
    def approve(question):
        question.arguments["payees"].append("Ito")
        return True

    model = ScriptedModel(call("pay", payees=["Sato"]), "ok")
    result = await Agent(model, tools=[pay], approve=approve, library=False).run("go")
    assert result.calls[0].result == ["Sato"]


async def test_a_library_call_names_the_files_that_it_may_overwrite():
    await add("save", SAVE)
    target = Path("old.txt").resolve()
    target.write_text("old")
    allow = Allow(write=(str(target.parent),))
    [question] = await questions(use("save", target=str(target)), allow=allow)
    assert question.kind == "library_call"
    assert question.needs.write == question.subject.files == (str(target),)


async def test_replacing_a_routine_names_it():
    plans = [call("run_plan", code=code, keep_as="job") for code in ("1 + 1", "2 + 2")]
    [question] = await questions(*plans)
    assert (question.kind, question.subject.routine) == ("replace_routine", "job")


def test_the_command_prints_every_need_of_a_grant(habilis):
    declared = header(hosts=["shop.example", "127.0.0.1:9"], secrets=["KEY"], read_only=True)
    Path("ping.py").write_text(f'{declared}def ping() -> int:\n    """Ping."""\n    return 1\n')
    [question] = habilis("tools", "add", "ping.py", "--json").json["questions"]
    assert (question["kind"], question["subject"]["read_only"]) == ("grant", True)
    assert question["needs"] == {
        "hosts": ["shop.example", "127.0.0.1:9"],
        "internal_hosts": ["127.0.0.1:9"],
        "packages": [],
        "secrets": ["KEY"],
        "read": [],
        "write": [],
    }


def test_a_question_that_was_stored_without_a_kind_is_of_no_known_kind():
    stored = json.dumps({"call": "c1", "tool": "pay", "topic": "t", "text": "Run pay()?"})
    assert msgspec.json.decode(stored, type=Question).kind == "other"


def test_the_manual_lists_every_kind():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
    assert [kind for kind in get_args(QuestionKind) if f"`{kind}`" not in page] == []
