"""How runs scale with workers, and what a step and a queued run cost the database.

    .ci/postgres .venv/bin/python benchmarks/workers.py

A run is two model calls of 200 ms and a call with side effects. Exits with 1 if two workers do
less than 1.8 times the runs of one. The database's CPU time is read from /proc, so this needs
Linux and a server on the same machine.
"""

import argparse
import asyncio
import os
import statistics
import sys
import time
from pathlib import Path

from crew import crew, number_of

from habilis.entries import CallFinished
from habilis.store import Journal
from habilis.testing import call

TARGET = 1.8
STEPS = 3000


def step(request):
    return "done" if len(request.items) > 1 else call("send", run=number_of(request), part=1)


async def spent(database):
    """The server's CPU seconds, bytes of log and bytes of journal so far, and its steps."""
    [(log, size, steps)] = await database.read(
        "SELECT pg_current_wal_lsn() - '0/0', "
        "pg_total_relation_size('steps') + pg_total_relation_size('runs'), "
        "(SELECT count(*) FROM steps)"
    )
    ticks = 0
    for (pid,) in await database.read("SELECT pid FROM pg_stat_activity"):
        ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))
    return ticks / os.sysconf("SC_CLK_TCK"), log, size, steps


async def cost_of(work, database, count):
    before, began = await spent(database), time.perf_counter()
    await work
    seconds = time.perf_counter() - began
    cpu, log, size, steps = (
        new - old for old, new in zip(before, await spent(database), strict=True)
    )
    costs = (
        f"{steps / count:.0f} steps, {cpu / count * 1000:.2f} ms of the server's CPU, "
        f"{log / count / 1000:.1f} kB of WAL, {size / count / 1000:.1f} kB stored"
    )
    return count / seconds, costs


async def runs(queue, count):
    results = await asyncio.gather(*(queue.run(f"run {n}") for n in range(count)))
    assert all(each.answer == "done" and each.calls[0].result == "sent" for each in results)


async def throughput(workers, concurrency, count):
    with crew(step, model_seconds=0.2) as team:
        for _ in range(workers):
            team.hire(concurrency=concurrency)
        await team.ready()
        await runs(team.queue, 2 * workers * concurrency)  # Connections and imports.
        return await cost_of(runs(team.queue, count), team.queue.runtime.database, count)


async def steps():
    with crew(step, model_seconds=0) as team:
        database = team.queue.runtime.database
        journal, entry = Journal(database), CallFinished("c1", "send", {"run": 1}, "x" * 400)

        async def save():
            for _ in range(STEPS):
                await journal.save(entry)

        rate, costs = await cost_of(save(), database, STEPS)
    print(f"one step of 0.5 kB: {1000 / rate:.2f} ms to commit; {costs.partition(', ')[2]}")


async def main(concurrency, count, rounds):
    await steps()
    ratios = []
    for _ in range(rounds):
        rates = []
        for workers in (1, 2):
            rate, costs = await throughput(workers, concurrency, count)
            print(f"workers: {workers}, {rate:5.1f} runs/s; each run {costs}")
            rates.append(rate)
        ratios.append(rates[1] / rates[0])
    ratio, each = statistics.median(ratios), ", ".join(f"{r:.2f}" for r in ratios)
    print(f"two workers do {ratio:.2f}x the runs of one ({each}); the target is {TARGET}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    return ratio < TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--runs", type=int, default=320)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    sys.exit(asyncio.run(main(given.concurrency, given.runs, given.rounds)))
