"""The library as an MCP server. Importing this imports the MCP SDK, which takes over a second."""

from habilis.mcp_server.server import HttpApp, serve_stdio

__all__ = ["HttpApp", "serve_stdio"]
