"""Servers' tools as the gate sees them."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from habilis.errors import ToolError
from habilis.gate import CallContext, Offer, Source, Tool
from habilis.gate.results import clip
from habilis.store import Database, Journal
from habilis.tools.finding import OBJECT
from habilis.tools.mcp import results
from habilis.tools.mcp.config import ServerConfig
from habilis.tools.mcp.listing import Listed
from habilis.tools.mcp.naming import SEPARATOR, prefix
from habilis.tools.mcp.server import Server
from habilis.tools.mcp.trust import Trust
from habilis.transcript import ToolSpec


class McpTools:
    """The last of an agent's sources. A name that one of the `earlier` has is not offered."""

    def __init__(
        self, configs: Iterable[ServerConfig], database: Database, earlier: Sequence[Source] = ()
    ) -> None:
        self.servers = {prefix(config.name): Server.of(config) for config in configs}
        self._trust, self._earlier = Trust(database), earlier

    async def get(self, name: str) -> Tool | None:
        start, separator, _ = name.partition(SEPARATOR)
        if not (separator and (server := self.servers.get(start))):
            return None
        listing = await server.for_call(name)
        if server.failure:
            return _OutOfUse(name, server.failure)
        listed = listing.tools.get(name) if listing else None
        return _ServerTool(server, listed, self._trust) if listed else None

    async def search(self, query: str, limit: int, journal: Journal | None = None) -> list[Offer]:
        listings = await asyncio.gather(*(each.for_search() for each in self.servers.values()))
        found = [offer for each in listings if each for offer in each.search(query, limit)]
        return [offer for offer in found if not await self._is_taken(offer.name)]

    def problems(self) -> list[str]:
        """What the person should know about the servers, as things stand."""
        told = [server.failure for server in self.servers.values() if server.failure]
        return told + [
            f"These MCP tools have schemas that cannot be used: {clip(', '.join(skipped), 300)}."
            for server in self.servers.values()
            if server.listing and (skipped := server.listing.skipped)
        ]

    async def _is_taken(self, name: str) -> bool:
        return any([await source.get(name) for source in self._earlier])


class _ServerTool(Tool):
    def __init__(self, server: Server, listed: Listed, trust: Trust) -> None:
        self.spec, self.checker = listed.spec, listed.checker
        self.read_only = listed.reads_only and server.config.entry.trust
        self._server, self._original, self._trust = server, listed.original, trust

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        config = self._server.config
        if config.entry.trust or await self._trust.covers(config, self._original):
            return
        why = f"It runs on the MCP server {config.name} ({config.label}), outside the sandbox."
        answer = await context.confirm_call(self.spec.name, arguments, why, offers_always=True)
        if answer == "always":
            await self._trust.give(config, self._original, self.spec.name)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        reply = await self._server.call(self._original, arguments)
        try:
            outcome = results.read(reply, context.gate.output_folder(context.id))
        except ToolError as error:
            raise ToolError(self._server.config.redact(str(error))) from None
        context.artifacts = outcome.files
        if outcome.extra_text and "." in context.id and not isinstance(outcome.value, dict):
            # A plan's code counts on the value's type, which has no room for the text.
            context.report(self.spec.name, clip(outcome.extra_text, 1000))
            return outcome.value
        return outcome.with_text()


class _OutOfUse(Tool):
    """Stands for any tool of a server that is down, so that the call fails and says why."""

    def __init__(self, name: str, failure: str) -> None:
        self.spec, self._failure = ToolSpec(name, "", OBJECT), failure

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        raise ToolError(f"{self._failure} Nothing ran.")

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        raise AssertionError("It is never authorized.")
