"""The one way to call a tool: validate, approve, journal, run, bound the result."""

from habilis.gate.approval import Approver, Paused
from habilis.gate.budget import Budget
from habilis.gate.context import CallContext
from habilis.gate.gate import Gate
from habilis.gate.tool import USE_TOOL, Catalog, SearchHit, Source, Tool

__all__ = [
    "USE_TOOL",
    "Approver",
    "Budget",
    "CallContext",
    "Catalog",
    "Gate",
    "Paused",
    "SearchHit",
    "Source",
    "Tool",
]
