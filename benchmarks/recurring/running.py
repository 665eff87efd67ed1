"""Putting jobs to one system and recording what happened."""

import asyncio
import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from . import results
from .families import FAMILIES
from .jobs import Job
from .results import Row


async def run(options: Namespace) -> bool:
    """Families run side by side, an instance at a time. True if every job was recorded."""
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    earlier = results.load(options.results)
    if any(row.seed != options.seed for row in earlier):
        raise SystemExit(f"{options.results} was run with another seed.")
    done = {(row.family, row.instance) for row in earlier if row.system == options.system}
    system, room = _system(options, resuming=bool(done)), asyncio.Semaphore(options.concurrency)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(options.concurrency + 4))

    async def in_turn(job: Job) -> bool:
        async with room:
            return await attempt(system, job, options)

    for instance in sorted(set(options.instances)):
        waiting = [name for name in dict.fromkeys(options.families) if (name, instance) not in done]
        jobs = [FAMILIES[name].job(instance, options.seed) for name in waiting]
        if not all(await asyncio.gather(*map(in_turn, jobs))):
            return False
    return True


def _system(options: Namespace, resuming: bool):
    if options.system != "habilis":
        from .systems.codeagent import CodeAgent

        return CodeAgent(options)
    from .systems.habilis import Agent, Habilis

    home = options.home = options.home or options.results.with_suffix(".home")
    in_use = home.is_dir() and any(home.iterdir())
    if in_use and not resuming:
        raise SystemExit(f"First jobs need a fresh home. Remove {home}, or give another --home.")
    if resuming and not in_use:
        raise SystemExit(f"{home} is empty. Give the --home that the earlier jobs ran in.")
    return Habilis(
        Agent(
            f"chat:{options.model}",
            writer_model=f"chat:{options.writer_model or options.model}",
            examiner_model=f"chat:{options.examiner_model or options.model}",
            base_url=options.base_url,
            home=home,
        )
    )


async def attempt(system, job: Job, options: Namespace) -> bool:
    """Put one job to a system and record it. False if no model replied."""
    began = time.perf_counter()
    with TemporaryDirectory() as folder:
        file = job.file and Path(folder, job.file.name)
        if file:
            file.write_bytes(job.file.text.encode(job.file.encoding))
        outcome = await system.solve(job, file)
    title = f"{options.system} {job.family} {job.instance}"
    if not outcome.model_calls:
        print(f"{title}: not recorded, as no model replied: {outcome.error!r}", file=sys.stderr)
        return False
    row = Row(
        **vars(outcome),
        system=options.system,
        model=options.model,
        seed=options.seed,
        family=job.family,
        instance=job.instance,
        expected=[str(fact) for fact in job.expected],
        correct=outcome.error is None and job.accepts(outcome.answer),
        seconds=round(time.perf_counter() - began, 1),
    )
    results.append(options.results, row)
    verdict = "right" if row.correct else "WRONG"
    print(f"{title}: {verdict}, {row.model_calls} calls, {row.tokens:,} tokens", flush=True)
    return True
