"""A routine's parameters, and the values that would go stale if they were left fixed."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import PurePath
from typing import Any

from habilis.entries import CallFinished
from habilis.gate.arguments import Schema

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DATE = re.compile(
    "|".join(
        [
            r"(?<!\d)(19|20)\d\d(\d\d){0,2}(?!\d)|\d[/月]\d|\d\s?[年月]|\b\d\d?-\d\d\b",
            rf"\b({_MONTHS})\b|\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)([. -]+\d|$)",
            r"(?<![a-z\d])(\d\d)?(Q[1-4]|[1-4]Q|H[12]|[12]H)(\d\d)?(?![a-z\d])",  # Q4, 1H26
            r"(?<![a-z])([FC]Y[ '-]?|W|week )\d\d?(?!\d)",  # FY26, W52
            r"\b[RHS]\d\d?[./-]\d|\b\d\d?\.\d\d?\.\d\d\b",  # R8.12.1, 31.12.26
            r"(令和|平成|昭和)\s?[\d元]|四半期|[上下]半?期|第\d+[期週]",
        ]
    ),
    re.IGNORECASE,
)
# A year, or a year and month, or a whole date, as one number. A round one is seldom a year.
_DATE_AS_NUMBER = re.compile(r"(19|20)(?!00$)\d\d((0[1-9]|1[0-2])([0-3]\d)?)?")
_DATE_NAME = re.compile(
    r"(?<![a-z])(dates?|day|today|week|month|quarter|year|period|fy|yr|ym|y{2,4}(mm)?|mm)(?![a-z])"
    r"|年度|年月|日付|期間|^(対象)?[年月日]$"
)
_QUANTITY_NAME = re.compile(
    r"(?<![a-z])(amount|price|total|limit|threshold|count|size|fee|cost|yen|dollars)(?![a-z])|額"
)
_FILE = re.compile(r"(~|\.\.?)?/\S.*|[^\s@:]+\.(csv|tsv|xls[xm]|json|txt|md|pdf|png|jpe?g|zip)")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}


def perishable(value: Any, paths: Collection[str], names: Collection[str] = ()) -> str | None:
    """Which of "file" and "date" the value seems to hold, if either.

    Tools were given `paths`. `names` are those of the variable and the parameters that held it.
    """
    if isinstance(value, list | dict):
        members = value if isinstance(value, list) else [*value, *value.values()]
        return next(filter(None, (perishable(member, paths, names) for member in members)), None)
    text = str(value)
    in_a_path = isinstance(value, str) and len(text) > 2 and any(text in path for path in paths)
    if in_a_path or _FILE.fullmatch(text[:1000]):
        return "file"
    return "date" if not isinstance(value, bool | float) and _is_date(text, names) else None


def passed_as(value: Any, calls: Iterable[CallFinished]) -> set[str]:
    """The parameters under which these calls were given the value."""
    return {
        name
        for call in calls
        if isinstance(call.arguments, dict)
        for name, argument in call.arguments.items()
        if type(argument) is type(value) and argument == value
    }


def required_of(
    parameters: dict[str, Any], paths: Collection[str], calls: Collection[CallFinished] = ()
) -> list[str]:
    """The parameters whose recorded value is a date or a file, and so is no fit default."""
    return [
        name
        for name, value in parameters.items()
        if perishable(value, paths, {name, *passed_as(value, calls)})
    ]


def schema_for(parameters: dict[str, Any], paths: Collection[str], required: list[str]) -> Schema:
    """The routine's schema, in which the recorded values are the defaults."""
    properties = {
        name: _described(value, paths) | ({} if name in required else {"default": value})
        for name, value in parameters.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _is_date(text: str, names: Collection[str]) -> bool:
    if any(_DATE_NAME.search(name.lower()) for name in names):
        return True
    text = unicodedata.normalize("NFKC", text)
    if not text.lstrip("-").isdigit():
        return _DATE.search(text) is not None
    is_quantity = any(_QUANTITY_NAME.search(name.lower()) for name in names)
    return not is_quantity and _DATE_AS_NUMBER.fullmatch(text) is not None


def _described(value: Any, paths: Collection[str]) -> Schema:
    if isinstance(value, list):
        kinds = [_described(each, paths) for each in value]
        alike = kinds and all(kind == kinds[0] for kind in kinds)
        return {"type": "array"} | ({"items": kinds[0]} if alike else {})
    if value and isinstance(value, str) and any(PurePath(p).is_relative_to(value) for p in paths):
        return {"type": "string", "format": "path"}
    return {"type": _TYPES[type(value)]} if value is not None else {}
