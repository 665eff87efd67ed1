"""Tools from outside the library, and the built-ins that reach tools by name."""

from habilis.tools.functions import FunctionTool, as_tool, tool

__all__ = ["FunctionTool", "as_tool", "tool"]
