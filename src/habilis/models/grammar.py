"""Tools as a schema that constrains decoding, and as the text that explains it to the model."""

import re
from typing import Any

import msgspec

from habilis.models.codec import Json
from habilis.models.schemas import has_type, type_name, with_children
from habilis.transcript import ToolSpec

NO_TOOL = "none"
# Servers fail on other keywords, or on a tool's own patterns. The gate checks those afterwards.
_KEPT = ("type", "properties", "required", "items", "prefixItems", "enum", "const", "anyOf")
_WHOLE, _FRACTION = "-?(0|[1-9][0-9]*)", r"(\.[0-9]+)?"
_DAY, _CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}(:[0-9]{2})?"
_PATTERNS = {"date": _DAY, "partial-time": _CLOCK, "local-date-time": f"{_DAY}[T ]{_CLOCK}"}


def choice_among(tools: list[ToolSpec], may_decline: bool) -> Json:
    """The schema of `{"tool": NAME, "arguments": {...}}` or `{"tool": "none"}`."""
    branches = [
        _object({"tool": {"const": tool.name}, "arguments": _plain(tool.parameters)})
        for tool in tools
    ]
    return {"anyOf": [*branches, *([_object({"tool": {"const": NO_TOOL}})] if may_decline else [])]}


def describe(tool: ToolSpec) -> str:
    """A tool and its parameters, a line each."""
    lines = [f"{tool.name}: {tool.description}"]
    for name, schema in tool.parameters.get("properties", {}).items():
        schema = schema if isinstance(schema, dict) else {}
        kind = type_name(schema)
        if "default" in schema:
            kind += f", default {msgspec.json.encode(schema['default']).decode()}"
        elif name not in tool.parameters.get("required", ()):
            kind += ", optional"
        lines.append(f"- {name} ({kind}) {schema.get('description', '')}".rstrip())
    return "\n".join(lines)


def with_numbers(value: Any, schema: Any) -> Any:
    """Turn back into numbers the text that `choice_among` asked for in their place."""
    if not isinstance(schema, dict):
        return value
    options = [
        o for o in schema.get("anyOf") or schema.get("oneOf") or [schema] if isinstance(o, dict)
    ]
    if isinstance(value, str):
        is_text = schema.get("format") != "decimal" and any(has_type(o, "string") for o in options)
        is_number = any(map(_is_number, options)) and re.fullmatch(_WHOLE + _FRACTION, value)
        return msgspec.Raw(value.encode()) if is_number and not is_text else value
    for option in options:
        if isinstance(value, list) and has_type(option, "array"):
            fixed = option.get("prefixItems", [])
            schemas = [*fixed, *[option.get("items")] * len(value)]
            return [with_numbers(*pair) for pair in zip(value, schemas, strict=False)]
        if isinstance(value, dict) and has_type(option, "object"):
            fields, others = option.get("properties", {}), option.get("additionalProperties")
            return {key: with_numbers(item, fields.get(key, others)) for key, item in value.items()}
    return value


def _object(properties: Json) -> Json:
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _is_number(schema: Json) -> bool:
    return schema.get("type") in ("number", "integer") and not schema.keys() & {"enum", "const"}


def _plain(schema: Any) -> Json:
    """A schema in the keywords that every server can turn into a grammar.

    Numbers are asked for as text, in which a small model keeps the decimal point.
    """
    if not isinstance(schema, dict):
        return {}
    if schema.get("format") == "decimal" or _is_number(schema):
        return _matching(_WHOLE + ("" if schema.get("type") == "integer" else _FRACTION))
    if pattern := _PATTERNS.get(schema.get("format", "")):
        return _matching(pattern)
    full = with_children(schema, _plain)
    plain = {keyword: full[keyword] for keyword in _KEPT if keyword in full}
    if "oneOf" in full:
        plain["anyOf"] = full["oneOf"]
    if "prefixItems" in plain:
        plain.pop("items", None)
    if has_type(schema, "object"):
        open_ended = not schema.get("properties") and full.get("additionalProperties", True)
        plain["additionalProperties"] = True if open_ended == {} else open_ended
    return plain


def _matching(pattern: str) -> Json:
    return {"type": "string", "pattern": f"^{pattern}$"}
