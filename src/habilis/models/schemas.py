"""Put tool schemas in a form that every provider accepts, and name their types for a model."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from habilis.transcript import ToolSpec

Json = dict[str, Any]
MAX_PORTABLE_BYTES = 4000
_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = {*_COMBINATORS, "not", "enum", "$ref"}
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPE_NAMES |= {"null": "None", "object": "dict", "path": "Path", "date-time": "datetime"}
_TYPE_NAMES |= {"local-date-time": "datetime", "partial-time": "time"}


def is_portable(tool: ToolSpec) -> bool:
    """Whether a tool is small and plain enough for any provider's tools array."""
    schema = tool.parameters
    return (
        schema.get("type") == "object"
        and not schema.keys() & _NOT_AT_THE_TOP
        and all(map(_PORTABLE_NAME.fullmatch, [tool.name, *schema.get("properties", ())]))
        and len(msgspec.json.encode(schema)) <= MAX_PORTABLE_BYTES
    )


def for_providers(schema: Json) -> Json:
    """Spell out what JSON Schema leaves implicit and providers misread.

    OpenAI and Gemini refuse an array without `items`. Servers that constrain decoding take an
    object with no `properties` to allow no keys.
    """
    return _for_providers(msgspec.json.encode(schema))


@lru_cache(maxsize=1024)  # Each run declares the same tools again.
def _for_providers(schema: bytes) -> Json:
    return with_children(msgspec.json.decode(schema), _explicit)


def with_children(schema: Json, convert: Callable[[Any], Any]) -> Json:
    """Copy a schema, with `convert` applied to each schema directly inside it."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            copy[keyword] = {name: convert(child) for name, child in value.items()}
        elif keyword in (*_COMBINATORS, "prefixItems") and isinstance(value, list):
            copy[keyword] = [convert(child) for child in value]
        elif keyword in ("items", "additionalProperties") and isinstance(value, dict):
            copy[keyword] = convert(value)
    return copy


def has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return name in kind if isinstance(kind, list) else kind == name


def type_name(schema: Any) -> str:
    """Write a schema's type as Python would."""
    if not isinstance(schema, dict):
        return "Any"
    if schema.get("format") == "decimal":
        return "Decimal"
    if "enum" in schema:
        return "|".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return "|".join(map(type_name, union))
    kind = schema.get("format") or schema.get("type", "Any")
    if isinstance(kind, list):
        return "|".join(type_name(schema | {"type": name}) for name in kind)
    if "prefixItems" in schema:
        return f"tuple[{', '.join(map(type_name, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{type_name(schema.get('items'))}]"
    if fields := schema.get("properties"):
        return f"{{{', '.join(f'{key}: {type_name(field)}' for key, field in fields.items())}}}"
    if kind == "object" and (values := schema.get("additionalProperties")):
        return f"dict[str, {type_name(values)}]"
    return _TYPE_NAMES.get(kind, str(kind))


def _explicit(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = with_children(schema, _explicit)
    if has_type(schema, "array") and not isinstance(schema.get("items"), dict):
        members = schema.get("prefixItems") or schema.get("items")  # a tuple, in either draft
        members = members if isinstance(members, list) else []
        distinct = [member for at, member in enumerate(members) if member not in members[:at]]
        schema["items"] = {"anyOf": distinct} if distinct[1:] else next(iter(distinct), {})
    if has_type(schema, "object") and not schema.get("properties"):
        schema.setdefault("additionalProperties", True)
    return schema
