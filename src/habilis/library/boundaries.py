"""The constants in a tool's code, and the values on either side of them."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, TypeVar

from msgspec import Struct

from habilis.library.source import parse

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
    nodes = [node for source in sources for node in ast.walk(parse(source, "The tool"))]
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
    """Copies of a JSON value in which one part has moved to a boundary."""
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


def with_number(text: str, numeral: re.Match[str], number: float) -> str:
    """The text with another number in the numeral's place, padded as the numeral was."""
    width = len(numeral[0]) if numeral[0].startswith("0") or len(numeral[0]) == 2 else 0
    return text[: numeral.start()] + str(number).zfill(width) + text[numeral.end() :]


def _number(node: ast.AST) -> Any:
    """The value of a numeric literal or of arithmetic on literals, such as `24 * 60`."""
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
    """From `date(2019, 10, 1)` and `(2019, 10, 1)`."""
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
