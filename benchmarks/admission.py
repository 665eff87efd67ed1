"""How often admission refuses a function with a known bug, and how often the right one.

Each problem has a `prompt`, a right body and a buggy one (HumanEvalPack). The examiner is a real
model and gets the prompt as its requirement. The writer is scripted: it hands in one of the two
versions, disputes every failure, and gives up when the examiner stands by its tests.

    python -m benchmarks.admission results.jsonl --data FOLDER --examiner-model chat:NAME
"""

import argparse
import ast
import asyncio
import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from habilis import Agent, models
from habilis.forge.build import MAX_REPAIRS
from habilis.prompts import prompt
from habilis.testing import Request, ScriptedModel, call

TUNING = 10
VERSIONS = {"right": "canonical_solution", "buggy": "buggy_solution"}


class Remembering:
    """Asks a model each thing once, so that both versions of a function meet the same tests."""

    def __init__(self, model: models.Model) -> None:
        self.name, self.endpoint = model.name, model.endpoint
        self.model, self.replies = model, {}

    def open(self, system, tools):
        return _RememberingContext(self.model.open(system, tools), self.replies)


class _RememberingContext:
    def __init__(self, context, replies: dict) -> None:
        self._context, self._replies, self._history = context, replies, ()

    def append(self, item) -> None:
        self._history += (item.text,)
        self._context.append(item)

    async def reply(self, **options):
        if self._history not in self._replies:
            self._replies[self._history] = [piece async for piece in self._context.reply(**options)]
        yield self._replies[self._history][-1]


def problems_in(folder: Path, part: str, count: int) -> list[dict]:
    """A fixed shuffle, of which the first ten are for tuning prompts."""
    problems = list(map(json.loads, (folder / "problems.jsonl").read_bytes().splitlines()))
    random.Random(0).shuffle(problems)
    return problems[:TUNING] if part == "tuning" else problems[TUNING:][:count]


def annotated(problem: dict, version: str) -> tuple[str, str]:
    """The signature and the file, with `Any` for each type that the problem leaves out."""
    tree = ast.parse(f"from typing import Any\n{problem['prompt']}{problem[VERSIONS[version]]}")
    [function] = [n for n in tree.body if getattr(n, "name", "") == problem["entry_point"]]
    for parameter in function.args.args:
        parameter.annotation = parameter.annotation or ast.Name("Any")
    function.returns = function.returns or ast.Name("Any")
    return f"({ast.unparse(function.args)}) -> {ast.unparse(function.returns)}", ast.unparse(tree)


def stubborn_writer(source: str) -> ScriptedModel:
    """It says the same of the right version and of the buggy one."""

    def dispute(request: Request) -> str:
        if request.last in [item.text for item in request.items[:-1]]:
            return "GIVE UP: the examiner stands by its tests."
        failures = request.last.removesuffix(prompt("repair"))
        return f"DISPUTE: the contract does not ask for what these tests assert. {failures}"

    return ScriptedModel(f"````python\n{source}\n````", *[dispute] * MAX_REPAIRS, name="writer")


async def trial(problem: dict, version: str, examiner: Remembering) -> dict:
    signature, source = annotated(problem, version)
    order = {"name": problem["entry_point"], "signature": signature}
    model = ScriptedModel(call("make_tool", **order, requirement=problem["prompt"]), "Done.")
    writer = stubborn_writer(source)
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        agent = Agent(model, writer_model=writer, examiner_model=examiner, home=home)
        [made] = (await agent.run("Make this tool.")).calls
    failures = [request.last.removesuffix(prompt("repair")) for request in writer.requests[1:]]
    return {"admitted": made.error is None, "error": made.error, "failures": failures}


async def run(options: argparse.Namespace) -> None:
    """Try the problems that the results lack, then report on all of them."""
    problems = problems_in(options.data, options.part, options.count)
    model = models.connect(options.examiner_model, base_url=options.base_url)
    options.results.touch()
    done = {row["task"] for row in load(options.results)}
    places = asyncio.Semaphore(options.at_once)

    async def attempt(problem: dict) -> None:
        async with places:
            examiner = Remembering(model)
            row = {version: await trial(problem, version, examiner) for version in VERSIONS}
        row |= {"task": problem["task_id"], "model_calls": len(examiner.replies)}
        with options.results.open("a", encoding="utf-8") as file:
            print(json.dumps(row, ensure_ascii=False), file=file)

    await asyncio.gather(*(attempt(p) for p in problems if p["task_id"] not in done))
    tasks = {problem["task_id"] for problem in problems}
    report([row for row in load(options.results) if row["task"] in tasks])


def load(results: Path) -> list[dict]:
    return list(map(json.loads, results.read_bytes().splitlines()))


def report(rows: list[dict]) -> None:
    print("| Version | Tried | Failed the first tests | Refused after disputes |")
    print("|---" * 4 + "|")
    for version in VERSIONS:
        outcomes = [row[version] for row in rows]
        refused = sum(not outcome["admitted"] for outcome in outcomes)
        at_first = sum(bool(outcome["failures"]) or not outcome["admitted"] for outcome in outcomes)
        print(f"| {version} | {len(rows)} | {at_first} | {refused} ({refused / len(rows):.1%}) |")


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser("python -m benchmarks.admission", description=__doc__)
    main.add_argument("results", type=Path, help="a JSON Lines file to append to")
    main.add_argument("--data", type=Path, required=True, help="the folder with problems.jsonl")
    main.add_argument("--examiner-model", required=True)
    main.add_argument("--base-url")
    main.add_argument("--part", choices=["tuning", "held-out"], default="held-out")
    main.add_argument("--count", type=int, default=72, help="how many of the held-out problems")
    main.add_argument("--at-once", type=int, default=4, help="problems in progress")
    return main


if __name__ == "__main__":
    asyncio.run(run(parser().parse_args()))
