"""MCP servers as tools. The SDK is slow to import, so only `session` does, on first contact."""

from habilis.tools.mcp.config import ServerConfig, from_manifest, from_user, with_distinct_prefixes
from habilis.tools.mcp.source import McpTools

__all__ = ["McpTools", "ServerConfig", "from_manifest", "from_user", "with_distinct_prefixes"]
