"""`habilis mcp`, and the commands about the MCP servers that Habilis uses."""

from typing import Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, ModelOptions, Permissions
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError
from habilis.text import Text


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
    from habilis.api.checks import check_servers

    statuses, problems = await check_servers(home.runtime())
    if as_json:
        print_json([server._asdict() for server in statuses])
    for server in () if as_json else statuses:
        heading = f"{server.name}{' (trusted)' if server.trusted else ''}: {server.at}"
        out("\n    ".join([heading, *server.tools]))
    for problem in problems if statuses else ["No MCP server is configured."]:
        note(problem)
    return int(any(server.error for server in statuses))


@command
async def trust(
    home: Home,
    name: Annotated[str | None, Argument(help="Only this tool, or this server's.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Make it ask again.")] = False,
    as_json: Json = False,
) -> None:
    """List the MCP tools that you allowed always, or take that back."""
    from habilis.api.library import Library

    library = Library.of(home.runtime())
    if not revoke:
        tools = await library.trusted(name)
    elif name is None:
        raise UsageError(Text("Name the tool or the server that is to ask again."))
    else:
        tools = await library.revoke_trust(name)
    if as_json:
        print_json([tool._asdict() for tool in tools])
    elif not tools:
        note("No tool is remembered as trusted.")
    for tool in () if as_json else tools:
        out(f"{tool.name}{' will ask again' if revoke else ''}  ({tool.at})")
