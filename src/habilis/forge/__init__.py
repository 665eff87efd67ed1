"""Make and repair tools: a writer and an examiner, neither seeing the other's work."""

from habilis.forge.builtins import FixTool, MakeTool, Staff

__all__ = ["FixTool", "MakeTool", "Staff"]
