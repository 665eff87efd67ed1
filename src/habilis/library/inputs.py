"""Generating inputs for a tool, from its schema, its code and calls that are known."""

import asyncio
import os
import random
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from habilis.errors import ToolError
from habilis.gate.arguments import Checker, Schema
from habilis.library.boundaries import Boundaries, boundaries_of, variants

RANDOM_INPUTS = 600
MAX_BOUNDARY_INPUTS = 3000
EXAMPLES_VARIED = 20
MAX_EXAMPLE_BYTES = 4096
GENERATION_SECONDS = 120


class Request(Struct):
    """What the process that runs Hypothesis is asked for."""

    schema: Schema
    boundaries: Boundaries
    examples: list[dict[str, Any]]
    count: int
    seed: int


async def generate_inputs(
    schema: Schema,
    sources: Iterable[str],
    known: Sequence[dict[str, Any]],
    cache: Path,
    *,
    count: int = RANDOM_INPUTS,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Distinct arguments that fit `schema`. The same request gives the same list.

    First come the `known` ones, then those with one value moved to a boundary in `sources`, then
    up to `count` from Hypothesis, which keeps its files in `cache`. No tool code runs, and no file
    is made for a path parameter. Raises ToolError if Hypothesis fails.
    """
    boundaries, checker = boundaries_of(sources), Checker(schema)
    given = _distinct_and_valid(known, checker)
    small = [call for call in given if len(msgspec.json.encode(call)) <= MAX_EXAMPLE_BYTES]
    examples = small[:EXAMPLES_VARIED]
    moved = [
        variant
        for example in examples
        for variant in islice(variants(example, boundaries), MAX_BOUNDARY_INPUTS)
    ]
    moved = _distinct_and_valid(moved, checker)
    if len(moved) > MAX_BOUNDARY_INPUTS:
        half = MAX_BOUNDARY_INPUTS // 2  # The first examples meet every boundary, the rest some.
        moved = moved[:half] + random.Random(seed).sample(moved[half:], half)
    drawn = await _draw(Request(schema, boundaries, examples, count, seed), cache) if count else []
    return _distinct_and_valid([*given, *moved, *drawn], checker)


async def _draw(request: Request, cache: Path) -> list[dict[str, Any]]:
    """Run Hypothesis in a child process.

    Its storage folder is a global setting, and it mixes in constants from every loaded module.
    In this process, the inputs would depend on, and could quote, a program that embeds Habilis.
    """
    environment = {key: text for key, text in os.environ.items() if "HYPOTHESIS" not in key}
    environment |= {"HYPOTHESIS_STORAGE_DIRECTORY": str(cache), "PYTHONHASHSEED": "0"}
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-P", "-m", "habilis.library.strategies"]
    child = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
    )
    try:
        async with asyncio.timeout(GENERATION_SECONDS):
            output, errors = await child.communicate(msgspec.json.encode(request))
    except TimeoutError:
        raise ToolError(f"No inputs were generated in {GENERATION_SECONDS} s.") from None
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(f"No inputs could be generated: {reason}")
    return msgspec.json.decode(output, type=list[dict[str, Any]])


def _distinct_and_valid(calls: Iterable[dict[str, Any]], checker: Checker) -> list[dict[str, Any]]:
    valid = []
    for arguments in {msgspec.json.encode(call, order="sorted"): call for call in calls}.values():
        with suppress(ToolError):
            valid.append(checker.check(arguments))
    return valid
