"""Time sandboxed calls, and see whether many of them leak anything. Needs Linux, for /proc.

    python benchmarks/sandbox.py

The first run installs pandas into .cache/. The exit status is 1 if a target is missed.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from habilis.sandbox import Program, Sandbox

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "benchmark"
CALLS = 10_000
PLAIN = Program(
    "total",
    """
import csv
from decimal import Decimal

def total(rows: list[str]) -> Decimal:
    return sum(Decimal(amount) for _, amount in csv.reader(rows))
""",
)
PANDAS = """
import io
import pandas

def total(rows: list[str]) -> str:
    table = pandas.read_csv(io.StringIO("\\n".join(rows)), names=["shop", "yen"])
    return str(table.groupby("shop")["yen"].sum().sum())
"""
TESTS = """
import pytest
from total import total

@pytest.mark.parametrize("count", range(8))
def test_total(count):
    assert total(["a,2"] * count) == 2 * count
"""


async def call(sandbox: Sandbox, program: Program) -> None:
    with sandbox.workspace() as workspace:
        assert await sandbox.call(program, {"rows": ["a,1", "b,2"]}, workspace) == "3"


async def cold_call() -> float:
    sandbox = Sandbox(CACHE)
    elapsed = await timed(lambda: call(sandbox, PLAIN))
    sandbox.close()
    return elapsed


async def run_tests(sandbox: Sandbox) -> None:
    assert (await sandbox.test(PLAIN, TESTS)).passed


async def timed(action: Callable[[], Awaitable[None]]) -> float:
    start = time.perf_counter()
    await action()
    return (time.perf_counter() - start) * 1000


async def warm(action: Callable[[], Awaitable[None]], count: int) -> list[float]:
    await action()
    return [await timed(action) for _ in range(count)]


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


async def holdings() -> dict[str, int]:
    """What this process and those under it hold, once the spare worker is ready."""
    await asyncio.sleep(0.2)
    pids = [os.getpid(), *descendants(os.getpid())]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return {
        "processes": len(pids),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
        "files": len(list((CACHE / "scratch").rglob("*"))),
        "resident KB": pages * os.sysconf("SC_PAGE_SIZE") // 1024,
    }


def show(name: str, value: float, target: float | None = None) -> bool:
    met = target is None or value <= target
    note = "" if target is None else f"target {target}{'' if met else '  MISSED'}"
    print(f"{name:<44}{value:>9.1f}  {note}")
    return met


async def main() -> bool:
    sandbox = Sandbox(CACHE)
    print(await sandbox.check())
    plain = await warm(lambda: call(sandbox, PLAIN), 1000)
    before = await holdings()
    for _ in range(CALLS):
        await call(sandbox, PLAIN)
    growth = {name: value - before[name] for name, value in (await holdings()).items()}
    with_pandas = Program("total", PANDAS, await sandbox.lock(["pandas"], print))
    pandas = await warm(lambda: call(sandbox, with_pandas), 100)
    tests = await warm(lambda: run_tests(sandbox), 30)
    cold = [await cold_call() for _ in range(20)]
    met = [
        show("warm plain call, median ms", statistics.median(plain), 5),
        show("warm plain call, p95 ms", statistics.quantiles(plain, n=20)[-1], 15),
        show("warm pandas call, median ms", statistics.median(pandas), 25),
        show("cold plain call, median ms", statistics.median(cold), 75),
        show("warm run of 8 tests, median ms", statistics.median(tests)),
    ]
    for name, value in growth.items():
        # The allocator's slack moves by a few pages; a leak of 100 bytes a call would pass 1 MB.
        met.append(show(f"growth over {CALLS:,} calls: {name}", value, 1000 * ("KB" in name)))
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
