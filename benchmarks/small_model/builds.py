"""What a small model achieves as both writer and examiner: how many tools, and how many wrong.

Each contract goes straight to `make_tool`, and the last draft is compared with a reference.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from habilis import RunRequest, ToolError
from habilis.api.runtime import Runtime
from habilis.events import Progress
from habilis.forge.roles import prose_and_blocks
from habilis.library import Toolset
from habilis.library.differential import run_on_inputs
from habilis.sandbox import Program
from habilis.settings import load_settings
from habilis.store import Journal

from .contracts import SETS, Contract


async def mistake(contract: Contract, source: str, library: Toolset) -> str | None:
    """The first input on which the code and the reference differ, if there is one."""
    program = Program(contract.name, source)
    try:
        outcomes = await run_on_inputs(library.sandbox, program, contract.inputs)
    except ToolError as error:
        return f"does not run: {error}"
    for arguments, outcome in zip(contract.inputs, outcomes, strict=False):
        expected = contract.reference(**arguments)
        wanted = "raised ValueError" if expected is None else f"returned {expected!r}"
        if (outcome.shown.partition(":")[0] if expected is None else outcome.shown) != wanted:
            return f"{arguments} {outcome.shown}, and should have {wanted}"
    return None if len(outcomes) == len(contract.inputs) else "too slow"


async def build(contract: Contract, options: argparse.Namespace, home: Path) -> dict:
    runtime = Runtime(load_settings(home=home, model=options.model, base_url=options.base_url))
    order = {field: getattr(contract, field) for field in ("name", "signature", "requirement")}
    began, steps = time.monotonic(), []
    async for event in runtime.start(RunRequest(tool="make_tool", arguments=order, by_user=True)):
        if isinstance(event, Progress):
            steps.append(event.text)
    seconds, result = time.monotonic() - began, event.result
    journal = await Journal.load(runtime.database, result.conversation)
    replies = {reply.key: reply.text for reply in journal.consulted.values()}
    drafts = [
        block
        for key, text in replies.items()
        for block in prose_and_blocks(text)[1]
        if key.startswith("writer") and f"def {contract.name}(" in block
    ]
    kept = await runtime.toolset.store.find(contract.name)
    source = kept.source if kept else drafts[-1] if drafts else ""
    return {
        "name": contract.name,
        "admitted": kept is not None,
        "mistake": await mistake(contract, source, runtime.toolset),
        "model_calls": result.usage.model_calls,
        "seconds": round(seconds, 1),
        "error": result.error,
        "steps": steps,
        "replies": replies,
    }


def load(results: Path, contracts: list[Contract]) -> list[dict]:
    rows = map(json.loads, results.read_bytes().splitlines())
    return [row for row in rows if row["name"] in {contract.name for contract in contracts}]


def report(rows: list[dict]) -> None:
    admitted = [row for row in rows if row["admitted"]]
    refused = [row for row in rows if not row["admitted"]]
    figures = {
        "Builds": len(rows),
        "Admitted": len(admitted),
        "Wrong among the admitted": sum(row["mistake"] is not None for row in admitted),
        "Right among the refused": sum(row["mistake"] is None for row in refused),
        "Model calls a build": f"{sum(row['model_calls'] for row in rows) / len(rows):.1f}",
        "Seconds a build": f"{sum(row['seconds'] for row in rows) / len(rows):.0f}",
    }
    for cells in (figures, ["---"] * len(figures), figures.values()):
        print(f"| {' | '.join(map(str, cells))} |")


async def run(options: argparse.Namespace) -> None:
    """Build the contracts that the results lack, one at a time, then report on all of them."""
    options.results.touch()
    contracts = SETS[options.set]
    done = {row["name"] for row in load(options.results, contracts)}
    for contract in contracts:
        if contract.name not in done:
            with TemporaryDirectory(ignore_cleanup_errors=True) as home:
                row = await build(contract, options, Path(home))
            with options.results.open("a", encoding="utf-8") as file:
                print(json.dumps(row, ensure_ascii=False), file=file)
    report(load(options.results, contracts))


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser("python -m benchmarks.small_model.builds", description=__doc__)
    main.add_argument("results", type=Path, help="a JSON Lines file to append to")
    main.add_argument("--set", choices=SETS, default="held-out")
    main.add_argument("--model", default="ollama:small")
    main.add_argument("--base-url", default="http://localhost:11434/v1")
    return main


if __name__ == "__main__":
    asyncio.run(run(parser().parse_args()))
