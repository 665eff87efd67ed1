import signal
import subprocess
import sys
from pathlib import Path

import pytest

from habilis import Agent, tool
from habilis.testing import ScriptedModel, call

CODE = """
import random, time
send(f"{random.random()} {time.time()}")
try:
    send("second")
except Exception:
    pass
send("third")
answer("done")
"""
KILLED = """
import os, sys
from habilis import Agent
from habilis.testing import ScriptedModel, call

def send(text: str):
    with open("sent", "a") as file:
        print(text, file=file)
    if text == "second" and sys.argv[2] == "during":
        os.kill(os.getpid(), 9)

async def main():
    model = ScriptedModel(call("run_plan", code=sys.argv[1]))
    async for event in Agent(model, tools=[send], library=False).stream("go"):
        if getattr(event, "id", "") == "c1.2" and hasattr(event, "result"):
            os.kill(os.getpid(), 9)

import asyncio
asyncio.run(main())
"""


def send(text: str):
    with open("sent", "a") as file:
        print(text, file=file)


def sent():
    return Path("sent").read_text().splitlines()


async def killed_and_resumed(when, code):
    assert subprocess.run([sys.executable, "-c", KILLED, code, when]).returncode == -signal.SIGKILL
    model = ScriptedModel("I could not tell.")
    agent = Agent(model, tools=[send], library=False)
    [(conversation,)] = await agent.runtime.database.read("SELECT DISTINCT conversation FROM steps")
    return await agent.resume(conversation), model


async def test_killed_between_calls_it_goes_on_with_the_same_clock_and_seed():
    code = CODE.replace('send("third")', 'time.sleep(0.2)\nsend("third")')
    result, model = await killed_and_resumed("after", code)
    assert result.answer == "done" and not model.requests
    assert sent()[1:] == ["second", "third"]


async def test_killed_in_a_call_it_neither_repeats_it_nor_says_done():
    result, model = await killed_and_resumed("during", CODE)
    assert result.answer != "done" and "unknown" in model.requests[0].last
    assert sent()[1:] == ["second"]


@tool(needs_approval=True)
def pay():
    send("paid")


async def test_it_pauses_for_approval_and_asks_the_model_nothing_twice(team):
    code = "send(ask_model('A word?'))\npay()\nanswer('done')"
    paused = await team(call("run_plan", code=code), "word", tools=[send, pay]).agent.run("go")
    assert [question.call for question in paused.questions] == ["c1.2"]
    result = await team(tools=[send, pay]).agent.resume(paused.conversation, {"c1.2": "yes"})
    assert result.answer == "done" and sent() == ["word", "paid"]


async def test_mended_arguments_replay(team):
    def total(amounts: list[int], start: int = 0):
        return sum(amounts, start)

    code = "x = total('[1, 2]', start=None)\npay()\nanswer(x)"
    paused = await team(call("run_plan", code=code), tools=[total, pay]).agent.run("go")
    result = await team(tools=[total, pay]).agent.resume(paused.conversation, {"c1.2": "yes"})
    assert result.answer == "3"


def forwards(a: int, b: int):
    return a - b


def backwards(b: int, a: int):
    return a - b


@pytest.mark.parametrize("later", [[tool(backwards, name="forwards")], []])
async def test_a_replay_that_strays_is_refused(team, later):
    code = "try:\n    forwards(3, 1)\nexcept Exception:\n    pass\npay()\nanswer('done')"
    paused = await team(call("run_plan", code=code), tools=[forwards, pay]).agent.run("go")
    crew = team("stopped", tools=[*later, pay])
    await crew.agent.resume(paused.conversation, {"c1.2": "yes"})
    assert "cannot be resumed" in crew.model.requests[0].last and not Path("sent").exists()
