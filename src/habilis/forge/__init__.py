"""Make and repair tools: a writer and an examiner, neither seeing the other's work."""

from habilis.forge.builders import BuildModels
from habilis.forge.tools import FixTool, MakeTool

__all__ = ["BuildModels", "FixTool", "MakeTool"]
