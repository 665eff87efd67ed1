"""Generating inputs for a tool, near the constants in its code and its known calls."""

import ast
import asyncio
import math
import operator
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from habilis.arguments import ArgumentValidator, Schema
from habilis.errors import ToolError
from habilis.library.tool_file import parse
from habilis.text import Text

T = TypeVar("T")
MAX_CONSTANTS, MAX_TEXT, MAX_NUMBER, MAX_LENGTH = 300, 80, 2**62, 300
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
NUMERAL = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}

RANDOM_INPUTS = 600
MAX_BOUNDARY_INPUTS = 3000
EXAMPLES_VARIED = 20
MAX_EXAMPLE_BYTES = 4096
GENERATION_SECONDS = 120
MAX_TEXT_PLACES, CALLS_PER_PLACE = 12, 2
# What users really type, on which encodings, normal forms and ideas of a digit or a space differ.
AWKWARD_TEXTS = (
    *("髙橋", "﨑", "①", "㈱", "Ⅲ"),  # In cp932, and not in Shift JIS.
    *("\u301c", "\uff5e", "\u2212", "\uff0d", "¥"),  # Two tildes and two minus signs.
    *("ｶﾞｷﾞﾊﾟ", "ガ", "カ\u3099", "é", "e\u0301"),  # Half-width, composed and decomposed.
    *("１２３", "Ａｂ", "ß", "İ", "ı"),
    *("𠮷", "😀", "👩\u200d💻"),
    *("\u3000", "\u00a0", "\u200b", "\ufeff", "\t", "\n", "\r\n"),
)
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_RESPELLINGS = (
    _FULL_WIDTH,
    {code: _FULL_WIDTH[code] for code in b"0123456789"},
    {ord(" "): 0x3000},
    {ord(" "): 0xA0},
)


class Boundaries(Struct):
    """Values at which some code may change its behaviour. `patterns` are regular expressions."""

    integers: list[int]
    floats: list[float]
    texts: list[str]
    dates: list[str]
    patterns: list[str]

    @property
    def lengths(self) -> list[int]:
        return [number for number in self.integers if 0 <= number <= MAX_LENGTH]


def boundaries_of(sources: Iterable[str]) -> Boundaries:
    """Read the boundaries from the code's text, without running it."""
    nodes = [node for source in sources for node in ast.walk(parse(source, Text("The tool")))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    texts = _first(text for text in literals if isinstance(text, str) and len(text) <= MAX_TEXT)
    written = [float(text) for text in texts if NUMERAL.fullmatch(text)]  # Decimal("0.08")
    numbers = _first(n for n in [0, *map(_number, nodes), *written] if _is_usable(n))
    whole = [round(number) for number in numbers]
    days = _first([*_dates_in(texts), *_dates_built(nodes), *_turns_of_year(whole)])
    integers = [n + step for n in whole for step in (0, -1, 1)]
    integers += [multiple for n in whole for multiple in (-n, n // 2, 2 * n)]
    return Boundaries(
        integers=list(dict.fromkeys(integers)),
        floats=[round(float(n) + step, 9) for n in numbers for step in (0, -0.001, 0.001, 0.5)],
        texts=texts,
        dates=[str(day + timedelta(step)) for day in days for step in (0, -1, 1)],
        patterns=_first(_patterns(nodes)),
    )


def variants(value: Any, boundaries: Boundaries) -> Iterator[Any]:
    """Yield copies of a JSON value in which one part has moved to a boundary."""
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from boundaries.integers
        yield from boundaries.floats
    elif isinstance(value, str):
        yield from _text_variants(value, boundaries)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: changed} for changed in variants(member, boundaries))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in variants(value[0], boundaries))
        yield from ((value * length)[:length] for length in boundaries.lengths)
        yield value[::-1]


def _text_variants(text: str, boundaries: Boundaries) -> Iterator[str]:
    if ISO_DATE.match(text):
        yield from (day + text[len(day) :] for day in boundaries.dates)
    yield from boundaries.texts
    yield from (text.upper(), text.lower(), f" {text} ")
    for numeral in list(NUMERAL.finditer(text))[:6]:
        numbers = boundaries.floats if "." in numeral[0] else boundaries.integers
        for number in numbers:
            yield with_number(text, numeral, number)
    yield from ((text * length)[:length] for length in boundaries.lengths)


def _with_awkward_texts(calls: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield copies of the first calls with a text in each place, with that text made awkward."""
    varied = Counter[tuple[str, ...]]()

    def vary(value: Any, place: tuple[str, ...]) -> Iterator[Any]:
        if isinstance(value, dict):
            for key, member in value.items():
                yield from (value | {key: changed} for changed in vary(member, (*place, key)))
        elif isinstance(value, list):
            for at, item in enumerate(value[:CALLS_PER_PLACE]):
                for changed in vary(item, (*place, str(at))):
                    yield [*value[:at], changed, *value[at + 1 :]]
        elif isinstance(value, str) and (place in varied or len(varied) < MAX_TEXT_PLACES):
            varied[place] += 1
            if varied[place] <= CALLS_PER_PLACE:
                yield from _awkward_variants(value)

    for call in calls:
        yield from vary(call, ())


def _awkward_variants(text: str) -> Iterator[str]:
    yield from AWKWARD_TEXTS
    yield from map(text.translate, _RESPELLINGS)
    yield text.replace("\n", "\r\n")
    for at in (len(text) // 2, len(text), 0):
        yield from (text[:at] + awkward + text[at:] for awkward in AWKWARD_TEXTS)


def with_number(text: str, numeral: re.Match[str], number: float) -> str:
    """Return the text with another number in the numeral's place, padded as the numeral was."""
    width = len(numeral[0]) if numeral[0].startswith("0") or len(numeral[0]) == 2 else 0
    return text[: numeral.start()] + str(number).zfill(width) + text[numeral.end() :]


def _number(node: ast.AST) -> Any:
    """Evaluate a numeric literal, or arithmetic on literals such as `24 * 60`."""
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), operand) if (inner := _number(operand)) is not None:
            return -inner
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            with suppress(TypeError, ValueError, ArithmeticError, RecursionError):
                return _ARITHMETIC[type(sign)](_number(left), _number(right))
    return None


def _is_usable(number: Any) -> bool:
    return number is not None and abs(number) < MAX_NUMBER


def _dates_in(texts: list[str]) -> Iterator[date]:
    for text in filter(ISO_DATE.match, texts):
        yield from _date(*map(int, text[:10].split("-")))


def _dates_built(nodes: list[ast.AST]) -> Iterator[date]:
    """Yield the dates that are written as `date(2019, 10, 1)` or `(2019, 10, 1)`."""
    for node in nodes:
        if isinstance(node, ast.Call | ast.Tuple):
            parts = node.args if isinstance(node, ast.Call) else node.elts
            yield from _date(*map(_number, parts[:3]))


def _turns_of_year(numbers: list[int]) -> Iterator[date]:
    for year in numbers:
        yield from _date(year, 1, 1)
    yield date(2024, 2, 29)


def _date(*parts: Any) -> Iterator[date]:
    with suppress(TypeError, ValueError, OverflowError):
        if 1000 < (day := date(*parts)).year < 3000:
            yield day


def _patterns(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(ast.Name("re")), [ast.Constant(str() as pattern), *_]):
                yield pattern


def _first(values: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(values))[:MAX_CONSTANTS]


class InputRequest(Struct):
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
    awkward: bool = False,
) -> list[dict[str, Any]]:
    """Return distinct arguments that fit `schema`. The same request gives the same list.

    First come the `known` ones, then those with one value moved to a boundary in `sources`, then up
    to `count` from Hypothesis, which keeps its files in `cache`, and last, with `awkward`, those
    with `AWKWARD_TEXTS` in them. No tool code runs, and no file is made for a path parameter.
    Raises ToolError if Hypothesis fails.
    """
    boundaries = boundaries_of(sources)
    checker = ArgumentValidator(schema)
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
    drawn = (
        await _draw(InputRequest(schema, boundaries, examples, count, seed), cache) if count else []
    )
    typed = _with_awkward_texts([*examples, *drawn]) if awkward else ()
    return _distinct_and_valid([*given, *moved, *drawn, *typed], checker)


async def _draw(request: InputRequest, cache: Path) -> list[dict[str, Any]]:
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
        raise ToolError(
            Text(
                "No inputs were generated in {generation_seconds} s.",
                generation_seconds=GENERATION_SECONDS,
            )
        ) from None
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(Text("No inputs could be generated: {reason}", reason=reason))
    return msgspec.json.decode(output, type=list[dict[str, Any]])


def _distinct_and_valid(
    calls: Iterable[dict[str, Any]], checker: ArgumentValidator
) -> list[dict[str, Any]]:
    valid = []
    for arguments in {msgspec.json.encode(call, order="sorted"): call for call in calls}.values():
        with suppress(ToolError):
            valid.append(checker.check(arguments))
    return valid
