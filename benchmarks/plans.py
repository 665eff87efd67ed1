"""Time what a tool call inside a plan adds, journal included, and a plan's start.

    python benchmarks/plans.py

The exit status is 1 if a target is missed.
"""

import asyncio
import statistics
import sys
import tempfile
import time

from sandbox import show

from habilis import Agent, tool
from habilis.testing import ScriptedModel, call


@tool(read_only=True)
async def read(n: int) -> int:
    return n


async def write(n: int) -> int:
    """Has side effects, as far as the gate knows, so a record is synced to disk before it."""
    return n


@tool(needs_approval=True)
async def ask() -> None: ...


def agent_for(home: str, code: str) -> Agent:
    model = ScriptedModel(call("run_plan", code=f"{code}\nanswer('done')"))
    return Agent(model, tools=[read, write, ask], library=False, home=home)


async def run_ms(home: str, code: str, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        agent, began = agent_for(home, code), time.perf_counter()
        assert (await agent.run("go")).answer == "done"
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


async def replay_ms(home: str, calls: int) -> float:
    agent = agent_for(home, f"for n in range({calls}): read(n)\nask()")
    paused, began = await agent.run("go"), time.perf_counter()
    result = await agent.resume(paused.conversation, {paused.questions[0].call: "yes"})
    assert result.answer == "done"
    return (time.perf_counter() - began) * 1000


async def main(home: str) -> bool:
    keep_open = agent_for(home, "")
    await keep_open.run("go")
    empty = await run_ms(home, "", 20)
    met = [show("a run whose plan calls nothing, median ms", empty)]
    for name in ("read", "write"):
        for calls, repeats in ((100, 9), (1000, 3), (9000, 1)):
            total = await run_ms(home, f"for n in range({calls}): {name}(n)", repeats)
            each = (total - empty) * 1000 / calls
            met.append(show(f"{name}, {calls:,} calls: µs a call", each, 1000))
    met.append(show("replay of 1,000 calls: µs a call", await replay_ms(home, 1000), 1000))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not asyncio.run(main(folder)))
