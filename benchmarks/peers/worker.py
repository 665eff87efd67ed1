"""One measurement in one process: worker.py DRIVER[+OPTION...] WORKLOAD PORT. Prints JSON."""

import asyncio
import importlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from common import TICKS, Run, prompt

Build = Callable[[int], Run]


def median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


def peak_mb() -> float:
    with open("/proc/self/status") as status:  # ru_maxrss would inherit the parent's peak
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def timed(
    run: Run, repeat: int, steps: int, deltas: int = 0, gap: int = 0
) -> tuple[float, float]:
    """Median (CPU, wall) ms per run. Fails unless every tool call and delta arrived."""
    cpus, walls = [], []
    for _ in range(repeat):
        TICKS.clear()
        seen: list[str] = []
        cpu, wall = time.process_time(), time.perf_counter()
        text = await run(prompt(steps, 0, deltas or 1, gap), seen.append if deltas else None)
        cpus.append((time.process_time() - cpu) * 1e3)
        walls.append((time.perf_counter() - wall) * 1e3)
        got = len(TICKS), len(seen), text.split()
        assert got == (steps - 1, deltas, ["tok"] * (deltas or 1)), (got[:2], text[:200])
    return median(cpus), median(walls)


async def check(build: Build) -> dict[str, float]:
    run = build(4)
    await timed(run, 1, 3)
    await timed(run, 1, 3, deltas=5)
    return {}


async def cold(build: Build) -> dict[str, float]:
    await timed(build(4), 1, 2)
    return {"W1 MB": peak_mb()}


async def warm(build: Build) -> dict[str, float]:
    out, run, wide = {}, build(4), build(100)
    await timed(run, 2, 10)
    out["W2 ms"], out["W2 wall"] = (t / 10 for t in await timed(run, 9, 10))
    await timed(wide, 1, 2)
    out["W3 ms"], out["W3 wall"] = (t / 10 for t in await timed(wide, 3, 10))
    out["W4 ms"], out["W4 wall"] = (t / 100 for t in await timed(run, 1, 100))
    per_step = [(b - a) * 1e3 for a, b in itertools.pairwise(TICKS)]
    out["W4 first"], out["W4 last"] = median(per_step[:10]), median(per_step[-10:])
    await timed(run, 1, 1, deltas=20)
    out["W6 us"] = (await timed(run, 3, 1, deltas=2000))[0] / 2000 * 1e3
    out["W6 paced"] = (await timed(run, 1, 1, deltas=500, gap=1))[0] / 500 * 1e3
    return out


async def load(build: Build) -> dict[str, float]:
    run = build(4)
    await timed(run, 1, 5)
    TICKS.clear()
    cpu, wall = time.process_time(), time.perf_counter()
    texts = await asyncio.gather(*(run(prompt(5, delay=50), None) for _ in range(200)))
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert len(TICKS) == 800 and {t.strip() for t in texts} == {"tok"}
    return {"W5 runs/s": 200 / wall, "W5 ms": cpu, "W5 MB": peak_mb()}  # 1,000 steps: s == ms/step


def only_the_mock(event: str, args: tuple[Any, ...]) -> None:
    """Stop the process before Python code looks up or dials anything but the mock."""
    if event == "socket.connect":
        allowed = args[1] == ("127.0.0.1", int(sys.argv[3]))
    else:
        allowed = event != "socket.getaddrinfo" or args[0] in ("127.0.0.1", b"127.0.0.1")
    if not allowed:
        print("stopped:", event, args, file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    spec, workload, port = sys.argv[1:]
    if workload == "check":  # audit hooks cost time, so timed workloads go without
        sys.addaudithook(only_the_mock)
    name, *options = spec.split("+")
    driver = importlib.import_module(f"drivers.{name}")
    url = f"http://127.0.0.1:{port}/v1"
    measure = {"check": check, "cold": cold, "warm": warm, "load": load}[workload]
    print(json.dumps(asyncio.run(measure(lambda n: driver.build(url, n, options)))))
