"""The tool library: versions, admission, grants, search and running."""

from habilis.library.toolset import Toolset
from habilis.library.version import Contract, Example, Needs, Origin, Verdict, Version

__all__ = ["Contract", "Example", "Needs", "Origin", "Toolset", "Verdict", "Version"]
