"""A user's mistake gets an error that names it, in the user's words and language."""

import os
from decimal import Decimal
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import add, runtime

from habilis import Agent, Allow, Budget, Library, ToolError, UsageError, tool
from habilis.errors import CutOff, Declined
from habilis.gate.results import DECLINED
from habilis.store import Journal
from habilis.testing import ScriptedModel, call

READ = '''
from pathlib import Path

def read(file: Path) -> str:
    """Read a file."""
    return file.read_text()
'''


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with inbox() as server:
        yield server


@tool(needs_approval=True)
def pay() -> str:
    return "paid"


@pytest.mark.parametrize("answer", ["はい", "Yes", 1, None])
async def test_an_unclear_answer_leaves_the_question_waiting(answer):
    agent = Agent(ScriptedModel(call("pay"), "Done."), tools=[pay], library=False)
    paused = await agent.run("Pay")
    with pytest.raises(UsageError) as raised:
        await agent.resume(paused.conversation, {"c1": answer})
    assert raised.value.text.fields == {"answer": repr(answer), "call": "c1"}
    assert (await agent.resume(paused.conversation, {"c1": True})).calls[0].result == "paid"


@pytest.mark.parametrize(
    "option",
    [{"allow": {"read": ["."]}}, {"budget": 5}, {"max_rounds": "3"}, {"approve": True}],
    ids=str,
)
async def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(UsageError) as at_once:
        Agent(ScriptedModel(), **option)
    with pytest.raises(UsageError) as in_a_run:
        await Agent(ScriptedModel()).run("Hello", **option)
    assert [at_once.value.text.fields["name"]] == [in_a_run.value.text.fields["name"]] == [*option]


async def test_other_wrong_values():
    with pytest.raises(UsageError, match="by_user"):
        await Library().run("read", by_user="false")
    with pytest.raises(UsageError, match="read"):
        await Library().run("read", allow=Allow(read=[5]))
    with pytest.raises(UsageError, match="tokens"):
        Budget(tokens="100")
    with pytest.raises(UsageError) as raised:
        Library(toolset="経理 部")
    assert raised.value.text.fields == {"toolset": "経理 部"}


async def test_a_budget_takes_any_kind_of_number():
    budget = Budget(tokens=1e6, seconds=Decimal(100))
    result = await Agent(ScriptedModel("Hello"), library=False).run("Hello", budget=budget)
    journal = await Journal.load(runtime().database, result.conversation)
    assert journal.budget == (1_000_000, None, 100.0)


async def test_a_missing_file_has_the_name_that_the_user_gave():
    await add("read", READ)
    with pytest.raises(ToolError, match=r"directory: 'ない\.csv'"):
        await Library().run("read", {"file": Path("ない.csv")}, by_user=True)


async def test_the_model_gets_its_advice_and_the_user_does_not():
    steps = call("pay"), call("run_plan", code="pay()"), "No."
    model = ScriptedModel(*steps)
    result = await Agent(model, tools=[pay], library=False).run("Pay", approve=lambda _: False)
    assert model.requests[1].last == DECLINED and DECLINED in model.requests[2].last
    assert [DECLINED in call.error for call in result.calls] == [False] * 3


async def test_a_direct_calls_errors_are_translated(server):
    await add("read", READ)
    Path("mine.txt").write_text("mine")
    await add_post(server, always=False)
    for name, arguments, kind, japanese in [
        ("reed", {}, ToolError, "という名前のツールはありません"),
        ("read", {"file": 1}, ToolError, "引数が正しくありません"),
        ("read", {"file": "mine.txt"}, ToolError, "添付も許可もされていません"),
        ("post", {"text": "a"}, Declined, "ユーザーが拒否した"),
    ]:
        with pytest.raises(kind) as raised:
            await Library().run(name, arguments, approve=lambda _: False)
        assert japanese in raised.value.render("ja")


async def test_an_outage_that_may_have_taken_effect_is_translated(server):
    await add_post(server)
    server.open()
    server.faults.append(503)
    with pytest.raises(CutOff) as raised:
        await Library().run("post", {"text": "a"}, by_user=True)
    assert "rebuild" not in str(raised.value)
    japanese = raised.value.render("ja")
    assert japanese.startswith("これは外部の障害") and japanese.endswith("可能性があります。")


async def test_what_a_hook_takes_out_of_an_error_is_not_kept():
    await add("read", READ)
    agent = Agent(ScriptedModel(), after_call=lambda _, outcome: outcome.with_result("***"))
    with pytest.raises(ToolError) as raised:
        await agent.library.run("read", {"file": "gone.txt"})
    assert raised.value.text == "***"
