"""Runs over three workers while one is killed, one is frozen and woken, and PostgreSQL crashes.

    .ci/postgres .venv/bin/python benchmarks/chaos.py [--runs 1000]

Each run makes two calls with side effects and two that only read. Exits with 1 if a run did not
end, a call was lost or repeated, or a fault hit nothing.
"""

import argparse
import asyncio
import os
import signal
import subprocess
import sys
import time
from collections import Counter

from crew import crew, number_of

from habilis.entries import CallFinished, RunResumed
from habilis.store import Journal
from habilis.testing import call

CALLS = [("send", 1), ("look", 1), ("look", 2), ("send", 2)]


def step(request):
    run = number_of(request)
    calls = [
        call(name, run=run, part=part, **{"seconds": 0.02} if name == "send" else {})
        for name, part in CALLS
    ]
    return {1: calls[0], 3: calls[1:]}.get(len(request.items), f"finished {run}")


async def wreak_havoc(team, count):
    """The results, the executions before the frozen worker woke, and the runs that saw the crash.

    Half of the runs are held back until it wakes, so that every fault meets work.
    """
    killed, frozen, _ = team.workers
    runs = []

    def submit(total):
        runs.extend(
            asyncio.create_task(team.queue.run(f"run {n}")) for n in range(len(runs), total)
        )

    async def when(share):
        while sum(run.done() for run in runs) < share * count:
            await asyncio.sleep(0.01)

    submit(count // 2)
    await when(0.1)
    frozen.send_signal(signal.SIGSTOP)
    while not any("Queued again" in team.log(number) for number in (0, 2)):
        await asyncio.sleep(0.05)
    await asyncio.sleep(0.1)  # Its successors are now in the midst of its runs.
    frozen.send_signal(signal.SIGCONT)
    woke_at = len(team.effects())
    submit(count)
    await when(0.65)
    killed.kill()
    await when(0.75)
    restart = [os.environ["HABILIS_TEST_DATABASE_RESTART"]]
    await asyncio.to_thread(subprocess.run, restart, check=True)
    still_open = sum(not run.done() for run in runs)
    return await asyncio.gather(*runs), woke_at, still_open


def faults_in(number, result, journal, executed):
    if (result.status, result.answer) != ("done", f"finished {number}"):
        yield f"run {number} ended as {result}"
    finished = [each for each in journal.entries if isinstance(each, CallFinished)]
    if sorted((each.name, each.arguments["part"]) for each in finished) != sorted(CALLS):
        yield f"run {number} did not record each call once: {finished}"
    taken_over = sum(isinstance(each, RunResumed) for each in journal.entries)
    for each in finished:
        times = executed[each.name, str(number), str(each.arguments["part"])]
        least = 0 if each.in_doubt and taken_over else 1
        # A read that was cut off before it finished is made again.
        most = 1 + taken_over if each.name == "look" else 1
        if not least <= times <= most or (each.error and not each.in_doubt):
            yield f"run {number}: {each} was executed {times} times"


async def main(count, concurrency, stall_seconds):
    with crew(step, model_seconds=0.05) as team:
        for _ in range(3):
            team.hire(concurrency=concurrency, stall_seconds=stall_seconds)
        await team.ready()
        began = time.monotonic()
        async with asyncio.timeout(60 + count / 2):
            results, woke_at, open_after_restart = await wreak_havoc(team, count)
        seconds, database = time.monotonic() - began, team.queue.runtime.database
        journals = [await Journal.load(database, each.conversation) for each in results]
        effects = team.effects()
        executed = Counter(each[:3] for each in effects)
        faults = [
            fault
            for number, pair in enumerate(zip(results, journals, strict=True))
            for fault in faults_in(number, *pair, executed)
        ]
        must_happen = {
            "runs resumed by another worker": sum(
                any(isinstance(entry, RunResumed) for entry in each.entries) for each in journals
            ),
            "writes refused to the woken worker": team.log(1).count("has taken over"),
            "calls that it made after waking": sum(
                each[3] == str(team.workers[1].pid) for each in effects[woke_at:]
            ),
            "runs that ended after the restart": open_after_restart,
        }
        faults += [f"a worker died: {team.log(n)}" for n in (1, 2) if team.workers[n].poll()]
    calls = [each for result in results for each in result.calls]
    faults += [f"no {what}" for what, number in must_happen.items() if not number]
    figures = {
        "runs done": sum(each.status == "done" for each in results),
        "calls recorded": len(calls),
        "calls cut off, and reported as in doubt": sum(each.in_doubt for each in calls),
        "side effects repeated": sum(n > 1 for key, n in executed.items() if key[0] == "send"),
        "unfinished reads repeated": sum(n > 1 for key, n in executed.items() if key[0] == "look"),
        **must_happen,
        "seconds": round(seconds),
        "faults": len(faults),
    }
    print("\n".join([*(f"{number:6} {what}" for what, number in figures.items()), *faults[:20]]))
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--stall-seconds", type=float, default=3)
    given = parser.parse_args()
    sys.exit(asyncio.run(main(given.runs, given.concurrency, given.stall_seconds)))
