"""MCP servers as tools. The SDK is slow to import, so only `session` does, on first contact."""

from habilis.tools.mcp.config import ServerConfig, apart, from_manifest, from_person
from habilis.tools.mcp.source import McpTools

__all__ = ["McpTools", "ServerConfig", "apart", "from_manifest", "from_person"]
