"""An agent that makes its own tools and keeps them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from habilis.api import Agent, RunRequest, Runtime
    from habilis.api.library import ApprovalNeeded, Library
    from habilis.entries import Allow, Approval, CallFinished, CallStarted, Question
    from habilis.errors import (
        BudgetExceeded,
        CallRefused,
        HabilisError,
        ModelError,
        StoreError,
        ToolError,
        UsageError,
    )
    from habilis.events import (
        Event,
        ModelReplied,
        Notice,
        Progress,
        Result,
        Retrying,
        RunFinished,
        RunStarted,
        TextDelta,
    )
    from habilis.gate import Budget, CallInfo
    from habilis.library import Example, Needs
    from habilis.models import (
        Item,
        Media,
        Message,
        Model,
        ModelContext,
        ModelRequest,
        Reply,
        ReplyPiece,
        SimpleModel,
        ToolCall,
        ToolChoice,
        ToolResult,
        ToolSpec,
    )
    from habilis.tools import File, ToolContext, tool
    from habilis.transcript import Usage

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Allow",
    "Approval",
    "ApprovalNeeded",
    "Budget",
    "BudgetExceeded",
    "CallFinished",
    "CallInfo",
    "CallRefused",
    "CallStarted",
    "Event",
    "Example",
    "File",
    "HabilisError",
    "Item",
    "Library",
    "Media",
    "Message",
    "Model",
    "ModelContext",
    "ModelError",
    "ModelReplied",
    "ModelRequest",
    "Needs",
    "Notice",
    "Progress",
    "Question",
    "Reply",
    "ReplyPiece",
    "Result",
    "Retrying",
    "RunFinished",
    "RunRequest",
    "RunStarted",
    "Runtime",
    "SimpleModel",
    "StoreError",
    "TextDelta",
    "ToolCall",
    "ToolChoice",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UsageError",
    "tool",
]


def __getattr__(name: str) -> Any:
    """Names load on first use, so that `habilis --help` imports next to nothing."""
    if name in __all__:
        for room in (
            "errors",
            "entries",
            "events",
            "models",
            "tools",
            "gate",
            "api",
            "api.library",
        ):
            if found := getattr(import_module(f"habilis.{room}"), name, None):
                globals()[name] = found
                return found
    raise AttributeError(f"module 'habilis' has no attribute {name!r}")
