"""How a tool is described to a model: as a spec, or as one line."""

from typing import Any

from habilis.models.schemas import type_name
from habilis.transcript import ToolSpec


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
        f"{name}: {type_name(schema)}{'' if name in required else _default(schema)}"
        for name, schema in spec.parameters.get("properties", {}).items()
    )
    return f"{spec.name}({parameters}){returns and f' -> {returns}'}  # {spec.summary}"


def _default(schema: Any) -> str:
    known = isinstance(schema, dict) and "default" in schema
    return f" = {schema['default']!r}" if known else " = ..."
