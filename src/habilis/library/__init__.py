"""The tool library: versions, admission, grants, search and running."""

from habilis.library.library import Library
from habilis.library.version import Contract, Example, Needs, Origin, Verdict, Version

__all__ = ["Contract", "Example", "Library", "Needs", "Origin", "Verdict", "Version"]
