"""Decode JSON so that numbers keep their written digits, for `Decimal` parameters.

A number that a float would write differently, such as 1.10 or one with twenty digits, is held as
its literal, a `msgspec.Raw`, which msgspec writes out again unchanged.
"""

import math
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec


class Arguments(dict[str, Any]):
    """A JSON object with floats in it, and in `written` the same object with their literals.

    Anything can treat it as a plain dict, but must not change it.
    """

    def __init__(self, values: dict[str, Any], written: dict[str, Any]) -> None:
        super().__init__(values)
        self.written = written


def decode_exact(text: str | bytes) -> Any:
    """Decode JSON, keeping the literals. Raises `msgspec.DecodeError`."""
    return _decoder.decode(text)


def as_written(value: Any) -> Any:
    """Return parsed arguments with their literals, or any other value as it is."""
    return value.written if isinstance(value, Arguments) else value


def has_literals(value: Any) -> bool:
    """Whether a JSON value holds a number's literal at any depth."""
    if isinstance(value, dict | list):
        return any(map(has_literals, value.values() if isinstance(value, dict) else value))
    return isinstance(value, msgspec.Raw)


def is_rounded(literal: str) -> bool:
    """Whether the literal's float is another number, and not only another spelling."""
    return Decimal(literal) != Decimal(repr(float(literal)))


def float_or_literal(text: str) -> float | msgspec.Raw:
    """Read one number, as a decoder's `float_hook`."""
    number = float(text)
    if repr(number) == text:
        return number
    try:
        if math.isfinite(number) and Decimal(text).is_finite():
            return msgspec.Raw(text.encode())
    except InvalidOperation:
        pass
    raise ValueError("Number out of range")


_decoder = msgspec.json.Decoder(float_hook=float_or_literal)
