"""`habilis mcp`, and the commands about the MCP servers that Habilis uses."""

from typing import TYPE_CHECKING, Annotated, Any

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, ModelOptions, Permissions
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError

if TYPE_CHECKING:
    from habilis.tools.mcp.server import Server


@command
async def mcp(models: ModelOptions, permissions: Permissions) -> None:
    """Serve the library to an MCP host, on standard input and output."""
    import signal

    from habilis.mcp_server import serve_stdio

    # Cancelling would wait for the SDK's thread, which reads standard input. All is journaled.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    await serve_stdio(models.runtime(), permissions.allow())


@command
async def servers(home: Home, as_json: Json = False) -> int:
    """Start the configured MCP servers and list their tools."""
    import asyncio

    from habilis.api.assembly import server_configs
    from habilis.tools.mcp import McpTools

    runtime = home.runtime()
    source = McpTools(server_configs(None, runtime.settings), runtime.database)
    running = source.servers.values()
    await asyncio.gather(*(server.for_call() for server in running))
    rows = [_described(server) for server in running]
    if as_json:
        print_json(rows)
    for row in () if as_json else rows:
        heading = f"{row['name']}{' (trusted)' * row['trusted']}: {row['at']}"
        out("\n    ".join([heading, *row["tools"]]))
    for problem in source.problems() if running else ["No MCP server is configured."]:
        note(problem)
    return int(any(server.failure for server in running))


def _described(server: "Server") -> dict[str, Any]:
    return {
        "name": server.config.name,
        "at": server.config.label,
        "trusted": server.config.entry.trust,
        "tools": [tool.line for tool in server.listing.tools.values()] if server.listing else [],
        "error": server.failure or None,
    }


@command
async def trust(
    home: Home,
    name: Annotated[str | None, Argument(help="Only this tool, or this server's.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Make it ask again.")] = False,
    as_json: Json = False,
) -> None:
    """List the MCP tools that you allowed always, or take that back."""
    from habilis.tools.mcp.trust import Trust

    store = Trust(home.runtime().database)
    chosen = [each for each in await store.all() if name in (None, each.name, each.server)]
    if revoke and name is None:
        raise UsageError("Name the tool or the server that is to ask again.")
    if revoke and not chosen:
        raise UsageError(
            f'Nothing is remembered for {name}. A server with "trust" in your configuration stays '
            "trusted until you remove that."
        )
    for each in chosen:
        if revoke:
            await store.revoke(each)
        if not as_json:
            out(f"{each.name}{' will ask again' * revoke}  ({each.at})")
    if as_json:
        print_json([each._asdict() for each in chosen])
    elif not chosen:
        note("No tool is remembered as trusted.")
