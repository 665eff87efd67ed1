"""The one way to call a tool: validate, approve, journal, run, bound the result."""

from habilis.gate.approval import Approver, Paused
from habilis.gate.budget import Budget
from habilis.gate.context import CallContext
from habilis.gate.gate import Gate
from habilis.gate.hooks import AfterCall, BeforeCall, CallInfo, Hooks
from habilis.gate.tool import Catalog, SearchHit, Source, Tool

__all__ = [
    "AfterCall",
    "Approver",
    "BeforeCall",
    "Budget",
    "CallContext",
    "CallInfo",
    "Catalog",
    "Gate",
    "Hooks",
    "Paused",
    "SearchHit",
    "Source",
    "Tool",
]
