"""Tools from outside the library, and the built-ins that reach tools by name."""

from habilis.tools.context import File, ToolContext
from habilis.tools.functions import FunctionTool, as_tool, tool

__all__ = ["File", "FunctionTool", "ToolContext", "as_tool", "tool"]
