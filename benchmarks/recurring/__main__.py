"""What recurring jobs cost Habilis and smolagents' CodeAgent. The key is OPENAI_API_KEY."""

import argparse
import asyncio
from pathlib import Path

from . import comparison, results, running
from .families import FAMILIES
from .report import report

BASELINES = ["codeagent", "codeagent-preview"]


def families(text: str) -> list[str]:
    if unknown := set(text.split(",")) - FAMILIES.keys():
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(FAMILIES)}")
    return text.split(",")


def instances(text: str) -> list[int]:
    if not all(each.isdecimal() for each in text.split(",")):
        raise argparse.ArgumentTypeError("write whole numbers, such as 0,1,2")
    return [int(each) for each in text.split(",")]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(options: argparse.Namespace) -> None:
    raise SystemExit(0 if asyncio.run(running.run(options)) else 1)


def show(options: argparse.Namespace) -> None:
    for name in options.families:
        for instance in options.instances:
            job = FAMILIES[name].job(instance, options.seed)
            print(f"## {name} {instance}{f' ({job.file.name})' if job.file else ''}")
            print(f"{job.request}\nExpected: {', '.join(map(str, job.expected))}\n")


def summarize(options: argparse.Namespace) -> None:
    if not options.results.is_file():
        raise SystemExit(f"There is no file {options.results}.")
    rows = results.load(options.results)
    if not (pairs := comparison.paired(rows, options.baseline)):
        raise SystemExit(f"No job has been run by both habilis and {options.baseline} yet.")
    print(report(rows, pairs, options.baseline, options.label))
    if options.plot:
        from .plot import plot

        plot(pairs, options.label, options.plot)


def parser() -> argparse.ArgumentParser:
    jobs = argparse.ArgumentParser(add_help=False)
    jobs.add_argument("--families", type=families, default=list(FAMILIES), help="default: all")
    jobs.add_argument("--instances", type=instances, default="0,1,2,3", help="0 is the first job")
    jobs.add_argument("--seed", type=int, default=0)
    main = argparse.ArgumentParser("python -m benchmarks.recurring", description=__doc__)
    commands = main.add_subparsers(required=True)
    commands.add_parser("show", parents=[jobs], help="print jobs").set_defaults(command=show)

    runner = commands.add_parser("run", parents=[jobs], help="run the jobs not yet recorded")
    runner.set_defaults(command=run)
    runner.add_argument("results", type=Path, help="a JSON Lines file to append to")
    runner.add_argument("--system", choices=["habilis", *BASELINES], default="habilis")
    runner.add_argument("--base-url", required=True, help="a Chat Completions endpoint")
    runner.add_argument("--model", required=True, help="as the endpoint names it")
    runner.add_argument("--writer-model", help="default: the model")
    runner.add_argument("--examiner-model", help="default: the model")
    runner.add_argument("--concurrency", type=positive, default=4)
    runner.add_argument("--home", type=Path, help="default: the results' path, ending in .home")

    reporter = commands.add_parser("report", help="print the comparison as Markdown")
    reporter.set_defaults(command=summarize)
    reporter.add_argument("results", type=Path)
    reporter.add_argument("--baseline", choices=BASELINES, default="codeagent")
    reporter.add_argument("--label", default="", help="how the figures were obtained")
    reporter.add_argument("--plot", type=Path, help="an .svg or .png to write; needs matplotlib")
    return main


if __name__ == "__main__":
    chosen = parser().parse_args()
    chosen.command(chosen)
