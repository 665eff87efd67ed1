"""The two built-ins that reach tools outside the tools array."""

from collections.abc import Iterable
from typing import Any

from habilis.arguments import OBJECT, STRING, parameters
from habilis.constants import USE_TOOL
from habilis.entries import ToolsAnnounced
from habilis.gate import CallContext, Catalog, SearchHit, Tool
from habilis.models.schemas import type_name
from habilis.store import Journal
from habilis.transcript import ToolSpec


async def announce(journal: Journal, catalog: Catalog, offers: Iterable[SearchHit]) -> list[str]:
    """Record the offers, and return the lines that the model has not yet read."""
    new = {name: line for name, line, _ in offers if journal.announced.get(name) != line}
    if not new:
        return []
    declared = {spec.name for spec in journal.opened.offered} if journal.opened else set()
    # A tool that was repaired since it was declared may have other parameters now.
    described = [name for name in new if name not in declared or name in journal.announced]
    journal.add(ToolsAnnounced(new, tuple(await catalog.describe(described))))
    return [line if name in described else name for name, line in new.items()]


class FindTools(Tool):
    """Lets the model search for tools."""

    spec = ToolSpec(
        "find_tools", "Search the library for more tools.", parameters({"query": STRING})
    )
    read_only = True

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        offers = await context.gate.catalog.search(arguments["query"])
        await announce(context.journal, context.gate.catalog, offers)
        lines = "\n".join(offer.line for offer in offers)
        return lines or "No tool matches. If the query was not in English, try English."


class UseTool(Tool):
    """Lets the model call a tool that is not in its tools array."""

    spec = ToolSpec(
        USE_TOOL,
        "Call a tool that was offered in a message.",
        parameters({"name": STRING}, arguments=OBJECT),
    )
    forwards = True


def spec_from_docstring(name: str, docstring: str, schema: dict[str, Any]) -> ToolSpec:
    """Build a spec, with each parameter described from a Google, NumPy or reST docstring."""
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
    """Write a tool on one line, such as `is_leap(year: int) -> bool  # Its summary.`"""
    required = spec.parameters.get("required", ())
    parameters = ", ".join(
        f"{name}: {type_name(schema)}{'' if name in required else _default(schema)}"
        for name, schema in spec.parameters.get("properties", {}).items()
    )
    return f"{spec.name}({parameters}){returns and f' -> {returns}'}  # {spec.summary}"


def _default(schema: Any) -> str:
    known = isinstance(schema, dict) and "default" in schema
    return f" = {schema['default']!r}" if known else " = ..."
