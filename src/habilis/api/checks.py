"""Checks that run no tool: of the model, the database, the sandbox, MCP servers and source."""

import ast
import asyncio
import re
from typing import NamedTuple

from habilis.api.runtime import Runtime
from habilis.errors import NotAdmitted
from habilis.runner.assembly import server_configs
from habilis.text import Text


class ServerStatus(NamedTuple):
    """A configured MCP server. `at` is its command or URL, and `tools` are signatures."""

    name: str
    at: str
    trusted: bool
    tools: list[str]
    error: str | None


async def check_model(runtime: Runtime) -> str:
    """Describe the agent's model, or raise UsageError. Nothing is sent to it."""
    model = runtime.prepare()
    return f"{model.name} at {model.endpoint}"


async def check_database(runtime: Runtime) -> str:
    """Describe the database, or raise StoreError."""
    count = sum((await runtime.toolset.store.toolsets()).values())
    return f"{runtime.database.location}, tools: {count}"


async def check_sandbox(runtime: Runtime) -> str:
    """Describe the confinement in force, or raise SandboxUnavailable."""
    return await runtime.toolset.sandbox.check()


async def check_servers(runtime: Runtime) -> tuple[list[ServerStatus], list[str]]:
    """Start the configured MCP servers, and return each one's status and all their problems."""
    from habilis.tools.mcp import McpTools

    source = McpTools(server_configs(None, runtime.resources), runtime.database)
    servers = source.servers.values()
    await asyncio.gather(*(server.for_call() for server in servers))
    statuses = [
        ServerStatus(
            server.config.name,
            server.config.label,
            server.config.entry.trust,
            [tool.line for tool in server.listing.tools.values()] if server.listing else [],
            server.failure or None,
        )
        for server in servers
    ]
    return statuses, source.problems()


def tool_name_in(source: str, tests: str) -> str:
    """Return the name of the tool that a source defines, or raise NotAdmitted if it is unclear."""
    from habilis.library.tool_file import parse

    public = {
        node.name
        for node in parse(source, "The source").body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_"
    } - {"fetch"}
    if len(public) > 1:
        public &= set(re.findall(r"(?m)^(?:from|import) (\w+)", tests))
    if len(public) != 1:
        raise NotAdmitted(
            Text(
                "The source must define one public function, NAME, at its top level, and the "
                "tests begin `from NAME import NAME`. Begin other functions' names with _."
            )
        )
    return public.pop()
