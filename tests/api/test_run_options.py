"""What is given for one run: limits, permissions, deps, a model and instructions."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import add

from habilis import (
    Agent,
    Allow,
    Budget,
    BudgetExceeded,
    CallRefused,
    RunRequest,
    Runtime,
    ToolContext,
    UsageError,
    tool,
)
from habilis.api import result_of
from habilis.testing import ScriptedModel, call

SIZE = '''
from pathlib import Path

def size(file: Path) -> int:
    """Count a file's bytes."""
    return len(file.read_bytes())
'''


@tool(needs_approval=True)
def pay(yen: int) -> str:
    return f"paid {yen}"


def whoami(context: ToolContext) -> str:
    return context.deps


async def test_runs_at_once_keep_their_own_deps_and_approver():
    def step(request):
        return "done" if len(request.items) > 1 else [call("whoami"), call("pay", yen=1)]

    agent = Agent(ScriptedModel(*[step] * 6), tools=[whoami, pay], library=False, deps="nobody")
    yes, no, paused = await asyncio.gather(
        agent.run("go", deps="Aiko", approve=lambda question: True),
        agent.run("go", deps="Ben", approve=lambda question: False),
        agent.run("go"),
    )
    assert [result.calls[0].result for result in (yes, no, paused)] == ["Aiko", "Ben", "nobody"]
    assert yes.calls[1].result == "paid 1"
    assert no.calls[1].error_kind == "declined"
    assert paused.status == "paused"


async def test_a_runs_limits_leave_the_agents_alone():
    steps = call("whoami"), "cut", call("whoami"), call("whoami"), call("whoami"), "whole"
    agent = Agent(ScriptedModel(*steps), tools=[whoami], library=False)
    assert (await agent.run("go", max_rounds=1)).cut_short
    with pytest.raises(BudgetExceeded):
        await agent.run("go", budget=Budget(tokens=1))
    assert not (await agent.run("go")).cut_short


async def test_a_runs_own_budget_outlasts_a_resume_until_another_is_given():
    model = ScriptedModel(call("pay", yen=1), "paid")
    agent = Agent(model, tools=[pay], library=False, budget=Budget(tokens=10**6))
    paused = await agent.run("pay", budget=Budget(tokens=1))
    with pytest.raises(BudgetExceeded):
        await agent.resume(paused.conversation, {"c1": "yes"})
    assert (await agent.resume(paused.conversation, budget=Budget(tokens=10**6))).answer == "paid"


async def test_a_runs_own_permissions_replace_the_agents_even_after_a_resume():
    await add("size", SIZE)
    Path("data").mkdir()
    Path("data/a.txt").write_text("abc")
    read = call("use_tool", name="size", arguments={"file": os.path.abspath("data/a.txt")})
    model = ScriptedModel(call("pay", yen=1), read, "no", read, "yes")
    agent = Agent(model, tools=[pay], allow=Allow(read=("data",)))
    paused = await agent.run("go", allow=Allow())
    assert (await agent.resume(paused.conversation, {"c1": "yes"})).calls[1].error_kind == "error"
    assert (await agent.run("go")).calls[0].result == 3


async def test_a_model_and_instructions_hold_for_one_run_and_instructions_for_its_resume():
    usual = ScriptedModel("paid", "hello", name="usual")
    other = ScriptedModel(call("pay", yen=1), name="other")
    agent = Agent(usual, instructions="Be brief.", tools=[pay], library=False)
    paused = await agent.run("pay", model=other, instructions="Never pay twice.")
    await agent.resume(paused.conversation, {"c1": "yes"})
    await agent.run("hi")
    systems = [request.system for request in (*other.requests, *usual.requests)]
    assert [system.startswith("Be brief.") for system in systems] == [True] * 3
    assert ["Never pay twice." in system for system in systems] == [True, True, False]


def test_another_providers_model_does_not_get_the_agents_endpoint(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    models = Runtime(model="chat:one", base_url="http://127.0.0.1:9/v1").resources.models
    assert models.resolve("chat:two").endpoint == "http://127.0.0.1:9/v1"
    assert "127.0.0.1" not in models.resolve("anthropic:two").endpoint


async def test_hooks_and_deps_reach_bots_and_direct_calls():
    seen = []

    def refuse(info):
        seen.append((info.name, info.deps))
        raise CallRefused("No.")

    await add("size", SIZE)
    Path("bot.json").write_text(
        json.dumps({"functions": [{"name": "ring"}], "actions": {"ring": {}}})
    )
    agent = Agent.from_bot("bot.json", model=ScriptedModel(call("ring"), "ok"), before_call=refuse)
    by_bot = await agent.run("go", deps=1)
    direct = await result_of(
        agent.runtime.start(RunRequest(tool="size", arguments={"file": "a"}, by_user=True, deps=2))
    )
    assert seen == [("ring", 1), ("size", 2)]
    assert by_bot.calls[0].error_kind == direct.calls[0].error_kind == "refused"


@pytest.mark.parametrize(
    ("options", "error"),
    [({"max_rounds": -1}, UsageError), ({"budgets": 1}, TypeError), ({"queue": True}, TypeError)],
)
async def test_a_bad_option_is_refused_before_anything_is_stored(options, error):
    agent = Agent(ScriptedModel(), library=False)
    with pytest.raises(error):
        await agent.run("go", **options)
    assert await agent.conversations.list() == []


async def test_a_bots_model_cannot_change_for_one_run():
    with pytest.raises(UsageError):
        await Agent.from_bot("cook", model=ScriptedModel()).run("go", model=ScriptedModel("no"))


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("start", {}),
        ("start", {"prompt": "hi", "tool": "size"}),
        ("start", {"prompt": "hi", "new_id": "../up"}),
        ("start", {"prompt": "hi", "conversation": "unknown"}),
        ("resume", {}),
        ("resume", {"conversation": "unknown"}),
    ],
)
async def test_a_runtime_refuses_a_request_that_makes_no_sense(method, fields):
    with pytest.raises(UsageError):
        await result_of(getattr(Runtime(model=ScriptedModel("hi")), method)(RunRequest(**fields)))


def test_a_type_checker_knows_the_outputs_type(tmp_path):
    Path("typed.py").write_text(
        "from typing import Any, assert_type\n"
        "from habilis import Agent\n"
        "assert_type(Agent().run_sync('a', output=list[int]).output, list[int])\n"
        "assert_type(Agent().resume_sync('a', output=int).output, int)\n"
        "assert_type(Agent().run_sync('a').output, Any)\n"
        "Agent().run_sync('a', output=int | str)\n"
    )
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    environ = os.environ | {"MYPYPATH": str(root / "src")}
    done = subprocess.run(command, cwd=root, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
