"""How a tool is described to a model: as a spec, or as one line."""

import json
from typing import Any

from habilis.transcript import ToolSpec

_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPE_NAMES |= {"null": "None", "object": "dict", "path": "Path", "date-time": "datetime"}


def spec_from_docstring(name: str, docstring: str, schema: dict[str, Any]) -> ToolSpec:
    """Google, NumPy and reST docstrings give each parameter its description."""
    if "\n" not in docstring:
        return ToolSpec(name, docstring, schema)
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    for parameter in parsed.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name]["description"] = parameter.description
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description += f"\nReturns: {parsed.returns.description}"
    return ToolSpec(name, description, schema)


def one_line(spec: ToolSpec, returns: str = "") -> str:
    """Such as `is_leap(year: int) -> bool  # Whether a year is a leap year.`"""
    required = spec.parameters.get("required", ())
    parameters = ", ".join(
        f"{name}: {_type_name(schema)}{'' if name in required else _default(schema)}"
        for name, schema in spec.parameters.get("properties", {}).items()
    )
    return f"{spec.name}({parameters}){returns and f' -> {returns}'}  # {spec.summary}"


def _default(schema: Any) -> str:
    known = isinstance(schema, dict) and "default" in schema
    return f" = {schema['default']!r}" if known else " = ..."


def _type_name(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "enum" in schema:
        return "|".join(json.dumps(each, ensure_ascii=False) for each in schema["enum"])
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return "|".join(map(_type_name, union))
    kind = schema.get("format") or schema.get("type", "Any")
    if isinstance(kind, list):
        return "|".join(_type_name(schema | {"type": each}) for each in kind)
    if "prefixItems" in schema:
        return f"tuple[{', '.join(map(_type_name, schema['prefixItems']))}]"
    if kind == "array":
        return f"list[{_type_name(schema.get('items'))}]"
    if fields := schema.get("properties"):
        return f"{{{', '.join(f'{key}: {_type_name(each)}' for key, each in fields.items())}}}"
    if kind == "object" and (values := schema.get("additionalProperties")):
        return f"dict[str, {_type_name(values)}]"
    return _TYPE_NAMES.get(kind, str(kind))
