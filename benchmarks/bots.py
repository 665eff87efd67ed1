"""Count the cook's model calls, and time `habilis bots list` with 200 bots installed.

    python benchmarks/bots.py

The model is scripted, so the counts are what the runtime needs, not what a model chooses to do.
The exit status is 1 if a target is missed.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from habilis import Agent
from habilis.bots.discovery import SHIPPED, manifests_in
from habilis.testing import ScriptedModel, call

BOTS = 200
RUNS = 9
PLAN = """
dish = "豚肉野菜炒め"
recipe = read_recipe(dish, 4)
ready = [slice_meat(dish, 4, name) for name in recipe["meat"]]
ready += [chop_vegetable(dish, 4, name) for name in recipe["vegetables"]]
answer(stir_fry(dish, 4, ready + [make_sauce(dish, 4)]))
"""


def cook(home: str) -> tuple[int, int, int]:
    """Model calls as a plan, the plan's steps, and model calls for those steps one by one."""

    def run(*steps):
        agent = Agent.from_bot("cook", model=ScriptedModel(*steps), home=home)
        result = agent.run_sync("豚肉野菜炒めを４人前作って")
        assert not any(each.error for each in result.calls), result.calls
        assert "豚こま切れ肉 400 g" in result.calls[-1].result
        return result

    planned = run(call("run_plan", code=PLAN))
    steps = [call(each.name, **each.arguments) for each in planned.calls[1:]]
    return planned.usage.model_calls, len(steps), run(*steps, "できました").usage.model_calls


def listing_ms(home: str) -> float:
    """The whole command, on copies of the shipped manifests, which are all YAML."""
    folder, originals = Path(home, "bots"), manifests_in(SHIPPED)
    folder.mkdir()
    for number in range(BOTS):
        (folder / f"bot{number}.yaml").write_bytes(originals[number % len(originals)].read_bytes())
    command = [sys.executable, "-m", "habilis", "bots", "list", "--json", "--home", home]
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        times.append((time.perf_counter() - began) * 1000)
        assert sum(bot["error"] is None for bot in json.loads(printed)) == BOTS + len(originals)
    return statistics.median(times)


def main() -> int:
    with tempfile.TemporaryDirectory() as home:
        as_plan, steps, one_by_one = cook(home)
        listing = listing_ms(home)
    print(f"cook, model calls as a plan: {as_plan} (target: at most 2)")
    print(f"cook, model calls for its {steps} steps one by one: {one_by_one}")
    print(f"listing {BOTS} bots, median of {RUNS}: {listing:.0f} ms (target: under 300)")
    return int(as_plan > 2 or listing >= 300)


if __name__ == "__main__":
    sys.exit(main())
