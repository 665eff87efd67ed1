"""`habilis mcp`."""

import typer

from habilis.cli.options import Models, Permissions, command


def register(app: typer.Typer, tools: typer.Typer) -> None:
    app.command()(mcp)


@command
async def mcp(models: Models, permissions: Permissions) -> None:
    """Serve the library to an MCP host, on standard input and output."""
    from habilis.mcp_server import serve_stdio

    await serve_stdio(models.runtime(), permissions.allow())
