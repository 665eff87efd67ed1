"""Tools as a schema that constrains decoding, and as the text that explains it to the model."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from habilis.constants import NO_TOOL
from habilis.models.codec import Json
from habilis.models.schemas import has_type, type_name, with_children
from habilis.transcript import ToolSpec
from habilis.values import as_text

# Servers fail on other keywords, or on a tool's own patterns. The gate checks those afterwards.
_KEPT = ("type", "properties", "required", "items", "prefixItems", "enum", "const", "anyOf")
_DAY, _CLOCK = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}(:[0-9]{2})?"
_PARTS = re.compile("col(umn|\\b|_)|sheet|header|field|key|列|シート|項目", re.IGNORECASE)
_PATTERNS = {"date": _DAY, "partial-time": _CLOCK, "local-date-time": f"{_DAY}[T ]{_CLOCK}"}


def choice_among(tools: list[ToolSpec]) -> Json:
    """Return the schema of `{"tool": NAME}`, where the name may be "none"."""
    return _object({"tool": {"enum": [*(tool.name for tool in tools), NO_TOOL]}})


def comparison_of(tools: list[ToolSpec]) -> Json:
    """Return the schema of `{"wanted": WORDS, "tool": NAME}`."""
    words = {"type": "string", "maxLength": 60}
    return _object({"wanted": words, "tool": {"enum": [tool.name for tool in tools]}})


def value_among(name: str, values: list[Any]) -> Json:
    """The schema of `{NAME: VALUE}`."""
    return _object({name: {"enum": values}})


def arguments_of(tool: ToolSpec) -> Json:
    """The schema of a tool's arguments. All are required: a small model skips what it may."""
    required, fields = tool.parameters.get("required", ()), {}
    for name, schema in tool.parameters.get("properties", {}).items():
        fields[name] = plain = _plain(schema)
        if name not in required:
            # An empty list is another way to skip one, and would also override its default.
            filled = plain | {"minItems": 1} if has_type(plain, "array") else plain
            fields[name] = {"anyOf": [filled, {"type": "null"}]}
    return _object(fields)


def outline(tool: ToolSpec) -> str:
    """A tool on one line, with its parameters' names."""
    return f"- {tool.name}({', '.join(tool.parameters.get('properties', ()))}): {tool.description}"


def describe(tool: ToolSpec) -> str:
    """List a tool's parameters, a line each.

    A small model copies any default that it is shown, so single values have none. It seldom
    leaves a list null, so a list has its default to copy.
    """
    lines = []
    for name, schema in tool.parameters.get("properties", {}).items():
        optional = "" if name in tool.parameters.get("required", ()) else ", or null if not stated"
        about = schema.get("description", "") if isinstance(schema, dict) else ""
        if isinstance(schema, dict) and has_type(schema, "array") and schema.get("default"):
            optional = f", usually {as_text(schema['default'])}"
        lines.append(f"- {name} ({type_name(schema)}{optional}) {about}".rstrip())
    return "\n".join(lines)


def needs_no_sample(tool: ToolSpec) -> bool:
    """Whether a tool reads a file itself, and has no parameter that names a part of one."""
    fields = tool.parameters.get("properties", {})
    kinds = {name: type_name(schema) for name, schema in fields.items()}
    texts = [f"{name} {fields[name]}" for name, kind in kinds.items() if "str" in kind]
    return any("Path" in kind for kind in kinds.values()) and not _PARTS.search(" ".join(texts))


def read_arguments(reply: str, tool: ToolSpec) -> str | None:
    """The arguments that a reply to `arguments_of` stands for, as JSON. None if it is broken."""
    try:
        given = msgspec.json.decode(reply, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return None
    required = tool.parameters.get("required", ())
    stated = {name: raw for name, raw in given.items() if bytes(raw) != b"null" or name in required}
    return msgspec.json.encode(stated).decode()


def with_changes(arguments: str, reply: str, name: str) -> str:
    """Return the arguments with one value from a reply to `value_among`, if the reply has it."""
    given = msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
    with suppress(ValueError, KeyError):
        given[name] = msgspec.json.decode(reply, type=dict[str, msgspec.Raw])[name]
    return msgspec.json.encode(given).decode()


def _object(properties: Json) -> Json:
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _plain(schema: Any) -> Json:
    """A schema in the keywords that every server can turn into a grammar."""
    if not isinstance(schema, dict):
        return {}
    if schema.get("format") == "decimal":  # As free text, it would come with signs and words.
        return {"type": "number"}
    if pattern := _PATTERNS.get(schema.get("format", "")):
        return {"type": "string", "pattern": f"^{pattern}$"}
    full = with_children(schema, _plain)
    plain = {keyword: full[keyword] for keyword in _KEPT if keyword in full}
    if "oneOf" in full:
        plain["anyOf"] = full["oneOf"]
    if "prefixItems" in plain:
        plain.pop("items", None)
    if isinstance(items := plain.get("items"), dict) and "enum" in items and "default" in schema:
        plain["maxItems"] = len(items["enum"])  # A set of options, which a model may repeat.
    if has_type(schema, "object"):
        open_ended = not schema.get("properties") and full.get("additionalProperties", True)
        plain["additionalProperties"] = True if open_ended == {} else open_ended
    return plain
