"""A routine's parameters, and the values that would go stale if they were left fixed."""

import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from habilis.gate.arguments import Schema

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DATE = re.compile(
    r"(?<!\d)(19|20)\d\d(\d\d){0,2}(?!\d)|\d[/月]\d|\d\s?[年月]|\b\d\d?-\d\d\b"
    rf"|\b({_MONTHS})\b|\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)\.? \d",
    re.IGNORECASE,
)
_DATE_WORDS = {"date", "dates", "day", "today", "week", "month", "quarter", "year", "period"}
_FILE = re.compile(r"(~|\.\.?)?/\S.*|[^\s@:]+\.(csv|tsv|xls[xm]|json|txt|md|pdf|png|jpe?g|zip)")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object"}


def perishable(value: Any, paths: Collection[str], name: str = "") -> str | None:
    """Which of "file" and "date" the value seems to hold. Tools were given `paths`."""
    if isinstance(value, list | dict):
        members = value if isinstance(value, list) else [*value, *value.values()]
        return next(filter(None, (perishable(each, paths, name) for each in members)), None)
    text = str(value)
    in_a_path = isinstance(value, str) and len(text) > 2 and any(text in each for each in paths)
    if in_a_path or _FILE.fullmatch(text[:1000]):
        return "file"
    dated = _DATE_WORDS & set(name.lower().split("_")) or _DATE.search(text)
    return "date" if dated and not isinstance(value, bool | float) else None


def schema_for(parameters: dict[str, Any], paths: Collection[str]) -> Schema:
    """The recorded value is the default, unless it is a date or a file."""
    required = [name for name, value in parameters.items() if perishable(value, paths, name)]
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


def _described(value: Any, paths: Collection[str]) -> Schema:
    if isinstance(value, list):
        kinds = [_described(each, paths) for each in value]
        alike = kinds and all(kind == kinds[0] for kind in kinds)
        return {"type": "array"} | ({"items": kinds[0]} if alike else {})
    if value and isinstance(value, str) and any(PurePath(p).is_relative_to(value) for p in paths):
        return {"type": "string", "format": "path"}
    return {"type": _TYPES[type(value)]} if value is not None else {}
