"""The two built-ins that reach tools outside the tools array."""

from collections.abc import Iterable
from typing import Any

from habilis.entries import Announced
from habilis.gate import USE_TOOL, CallContext, Catalog, Offer, Tool
from habilis.store import Journal
from habilis.transcript import ToolSpec

STRING = {"type": "string"}
# Without the second keyword, servers that constrain decoding allow no keys at all.
OBJECT = {"type": "object", "additionalProperties": True}


def parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "properties": required | optional, "required": list(required)}


async def announce(journal: Journal, catalog: Catalog, offers: Iterable[Offer]) -> list[str]:
    """Record the offers, and return the lines that the model has not yet read."""
    new = {name: line for name, line, _ in offers if journal.announced.get(name) != line}
    if not new:
        return []
    declared = {spec.name for spec in journal.opened.offered} if journal.opened else set()
    # A tool that was repaired since it was declared may have other parameters now.
    described = [name for name in new if name not in declared or name in journal.announced]
    journal.add(Announced(new, tuple(await catalog.describe(described))))
    return [line if name in described else name for name, line in new.items()]


class FindTools(Tool):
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
    spec = ToolSpec(
        USE_TOOL,
        "Call a tool that was offered in a message.",
        parameters({"name": STRING}, arguments=OBJECT),
    )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        raise AssertionError("The gate calls the named tool in this one's place.")
