"""Finding inputs on which a tool and the mutants that survive its tests differ."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from habilis.arguments import Schema, alternatives
from habilis.errors import Outage, SandboxUnavailable, ToolError
from habilis.library.differential import (
    Arguments,
    Difference,
    InputOutcome,
    differences,
    run_on_inputs,
)
from habilis.library.inputs import NUMERAL, generate_inputs, with_number
from habilis.library.mutation import MAX_MUTANTS, mutants
from habilis.library.records import Strength, Survivor
from habilis.library.toolset import Toolset
from habilis.library.version import Version
from habilis.sandbox import Observation, Program

MAX_INPUTS, MAX_INPUT_BYTES, SECONDS_PER_MUTANT = 24, 1000, 8.0
KNOWN_VARIED, MAX_CHANGES = 8, 150
# Limits of the clock and the calendar, which code often holds only as a product, such as 1440.
_TWO_DIGIT_LIMITS = (12, 13, 23, 24, 25, 31, 32, 59, 60)


class KillingInput(NamedTuple):
    """Inputs that tell mutants apart. For each parameter in `files`, they hold the file's text.

    `files` gives such a parameter's file name.
    """

    inputs: list[Arguments]
    files: dict[str, str]


async def surviving(version: Version, strength: Strength) -> list[Program]:
    """Return the survivors' code, and that of any mutant with the same change and line."""
    changed = await asyncio.to_thread(mutants, version.source, MAX_MUTANTS)
    return [
        replace(version.program, source=mutant.source)
        for mutant in changed
        if Survivor(mutant.line, mutant.change) in strength.survivors
    ]


async def revealing_inputs(
    toolset: Toolset, version: Version, survivors: Sequence[Program]
) -> KillingInput:
    """Find up to two short inputs for each survivor, varied from those of the tests alone."""
    report = await toolset.sandbox.test(version.program, version.tests)
    # Inputs that gave a result are the likelier to get past the tool's checks once varied.
    calls = sorted((call for c in report.cases for call in c.observations), key=lambda c: c.raised)
    schema, files = _with_texts_for_files(version.spec.parameters, calls)
    known = [call.arguments | call.texts for call in calls if _has_texts(call, files)]
    for arguments in sorted(known[:KNOWN_VARIED], key=_size):
        known += islice(_small_changes(arguments), MAX_CHANGES)
    cache = toolset.home / "cache" / "hypothesis"
    inputs = await generate_inputs(schema, [version.source], known, cache)
    inputs = [arguments for arguments in inputs if _suits_a_test(arguments, schema)]

    async def run(program: Program) -> list[InputOutcome]:
        try:
            return await run_on_inputs(
                toolset.sandbox, program, inputs, seconds=SECONDS_PER_MUTANT, files=files
            )
        except (Outage, SandboxUnavailable):
            raise
        except ToolError:
            return []

    # An input is of no use in a test if the tool itself is slow on it, or does not repeat itself.
    steady = [
        (arguments, once)
        for arguments, once, again in zip(
            inputs, await run(version.program), await run(version.program), strict=False
        )
        if once == again and once.kind != "unfinished"
    ]
    inputs = [pair[0] for pair in steady]
    own = [pair[1] for pair in steady]
    found = [differences(inputs, own, await run(mutant)) for mutant in survivors]
    return KillingInput(_chosen(found), files)


def _small_changes(value: Any) -> Iterator[Any]:
    """Yield copies of a JSON value with one small change, unrelated to the code's constants."""
    if isinstance(value, dict):
        changes = [[value | {key: new} for new in _small_changes(value[key])] for key in value]
        yield from filter(None, chain.from_iterable(zip_longest(*changes)))
        yield value | {"other": 1}
    elif isinstance(value, list):
        yield from (value[:at] + value[at + 1 :] for at in range(len(value)))
        if value:
            yield from ([*value[:-1], new] for new in _small_changes(value[-1]))
    elif isinstance(value, str):
        numerals = list(NUMERAL.finditer(value))[::-1]
        yield from (with_number(value, found, n) for n in (0, 1, -1) for found in numerals)
        for found in numerals:
            if len(found[0]) == 2:
                yield from (with_number(value, found, limit) for limit in _TWO_DIGIT_LIMITS)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from (value - 1, value + 1, 0, -value)


def _chosen(found: list[list[Difference]]) -> list[Arguments]:
    """Choose for each mutant the shortest input, and then the one nearest to a test's.

    The second is there because the contract may leave the first one's result open.
    """
    chosen: list[Arguments] = []
    ranked = [sorted(group, key=lambda d: d.first.kind != "returned") for group in found if group]
    for candidates in ranked:
        best = [d.arguments for d in candidates if d.first.kind == candidates[0].first.kind]
        if not any(arguments in chosen for arguments in best):
            chosen.append(min(best, key=_size))
    for candidates in ranked:
        if candidates[0].arguments not in chosen:
            chosen.append(candidates[0].arguments)
    return chosen[:MAX_INPUTS]


def _with_texts_for_files(
    schema: Schema, calls: Sequence[Observation]
) -> tuple[Schema, dict[str, str]]:
    """Return the schema with text in place of each file, and a name for each such file."""
    files = {}
    for name, field in schema["properties"].items():
        if any(option.get("format") == "path" for option in alternatives(field, schema)):
            paths = (str(call.arguments[name]) for call in calls if name in call.texts)
            files[name] = name + PurePath(next(paths, "")).suffix
    texts = {name: {"type": "string"} for name in files}
    return schema | {"properties": schema["properties"] | texts}, files


def _has_texts(call: Observation, files: dict[str, str]) -> bool:
    return call.texts.keys() == files.keys() & call.arguments.keys()


def _suits_a_test(arguments: Arguments, schema: Schema) -> bool:
    """Whether the arguments are short, and mean the same in a test as in a call.

    A real call turns 2.0 into an int parameter's 2, but a test would pass it on as it is.
    """
    whole = [name for name, field in schema["properties"].items() if field.get("type") == "integer"]
    has_float = any(isinstance(arguments.get(name), float) for name in whole)
    return not has_float and _size(arguments) <= MAX_INPUT_BYTES


def _size(arguments: Arguments) -> int:
    return len(msgspec.json.encode(arguments))
