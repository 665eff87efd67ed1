"""The two built-ins that reach tools outside the tools array."""

from collections.abc import Iterable
from typing import Any

from habilis.entries import Announced
from habilis.gate import USE_TOOL, CallContext, Offer, Tool
from habilis.store import Journal
from habilis.transcript import ToolSpec

STRING = {"type": "string"}
OBJECT = {"type": "object"}


def parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def announce(journal: Journal, offers: Iterable[Offer]) -> list[str]:
    """Record the offers, and return the lines that the model has not yet read."""
    new = {each.name: each.line for each in offers if journal.announced.get(each.name) != each.line}
    if new:
        journal.add(Announced(new))
    return list(new.values())


class FindTools(Tool):
    spec = ToolSpec("find_tools", "Search for tools.", parameters({"query": STRING}))
    read_only = True

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        offers = await context.gate.catalog.search(arguments["query"])
        announce(context.journal, offers)
        lines = "\n".join(offer.line for offer in offers)
        return lines or "No tool matches. If the query was not in English, try English."


class UseTool(Tool):
    spec = ToolSpec(
        USE_TOOL, "Call an offered tool.", parameters({"name": STRING}, arguments=OBJECT)
    )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        raise AssertionError("The gate calls the named tool in this one's place.")
