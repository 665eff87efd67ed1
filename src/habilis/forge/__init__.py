"""Make and repair tools: a writer and an examiner, neither seeing the other's work."""

from habilis.forge.tools import BuildModels, FixTool, MakeTool

__all__ = ["BuildModels", "FixTool", "MakeTool"]
