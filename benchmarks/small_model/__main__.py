"""What a small local model achieves with tools that a strong one built. See the README."""

import argparse
import asyncio
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from habilis import Agent

from ..recurring import results
from ..recurring.running import attempt
from ..recurring.systems.habilis import Habilis
from . import systems
from .jobs import COPYING, READING, SETS, jobs_in


async def build(options: argparse.Namespace) -> None:
    """Put each family's first job to a strong model, and save the tools that it has made."""
    with TemporaryDirectory() as home:
        agent = Agent(
            f"chat:{options.model}",
            writer_model=f"chat:{options.writer_model or options.model}",
            examiner_model=f"chat:{options.examiner_model or options.model}",
            base_url=options.base_url,
            home=home,
        )
        jobs = [
            job._replace(request=f"{job.request}\n\nI get many questions of this kind.")
            if job.family in COPYING + READING
            else job
            for job in jobs_in("first", options.data)
        ]
        await asyncio.gather(*(attempt(Habilis(agent), job, options) for job in jobs))
        tools = {}
        for row in results.load(options.results)[-len(jobs) :]:
            for name in row.built:
                made = await agent.runtime.toolset.store.require(name)
                tools[row.family] = {"name": name, "source": made.source, "tests": made.tests}
    options.tools.write_text(json.dumps(tools, ensure_ascii=False, indent=1), encoding="utf-8")


async def run(options: argparse.Namespace) -> None:
    """Run the jobs that the results lack, one at a time."""
    options.results.touch()
    rows = [row for row in results.load(options.results) if row.system == options.system]
    done = {(row.family, row.instance) for row in rows}
    with TemporaryDirectory() as home:
        if options.system == "habilis":
            system = await systems.habilis(options, Path(home))
        else:
            system = systems.codeagent(options)
        for job in jobs_in(options.set, options.data):
            if (job.family, job.instance) not in done and not await attempt(system, job, options):
                raise SystemExit(1)


async def report(options: argparse.Namespace) -> None:
    rows = results.load(options.results)
    print("| Jobs | System | Right | Wrong | Calls a job | Tokens a job | Seconds a job |")
    print("|---" * 7 + "|")
    for name in SETS[2:]:
        jobs = {(job.family, job.instance) for job in jobs_in(name, options.data)}
        for system in ("habilis", "codeagent"):
            ran = [r for r in rows if r.system == system and (r.family, r.instance) in jobs]
            if len(ran) == len(jobs):
                right = sum(row.correct for row in ran)
                calls, tokens, seconds = (
                    sum(getattr(row, field) for row in ran) / len(ran)
                    for field in ("model_calls", "tokens", "seconds")
                )
                figures = f"{calls:.1f} | {tokens:,.0f} | {seconds:.0f}"
                print(
                    f"| {name}, {len(ran)} | {system} | {right} | {len(ran) - right} | {figures} |"
                )


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser("python -m benchmarks.small_model", description=__doc__)
    main.add_argument("command", choices=["build", "run", "report"])
    main.add_argument("results", type=Path, help="a JSON Lines file to append to")
    main.add_argument("--data", type=Path, required=True, help="the folder with paper-tasks/")
    main.add_argument("--set", choices=SETS[1:], default="held-out")
    main.add_argument("--system", choices=["habilis", "codeagent"], default="habilis")
    main.add_argument("--tools", type=Path, default=systems.TOOLS)
    main.add_argument("--base-url", default="http://localhost:11434/v1")
    main.add_argument("--model", default="small", help="as the server names it")
    main.add_argument("--writer-model", help="for build; default: the model")
    main.add_argument("--examiner-model", help="for build; default: the model")
    main.set_defaults(seed=0)
    return main


if __name__ == "__main__":
    chosen = parser().parse_args()
    asyncio.run({"build": build, "run": run, "report": report}[chosen.command](chosen))
