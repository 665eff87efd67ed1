"""Connect to a provider's model with `connect`, or write your own from the types exported here."""

from habilis.events import Notice, Retrying, TextDelta
from habilis.models.factory import connect
from habilis.models.prices import cost, is_priced
from habilis.models.protocol import (
    Model,
    ModelContext,
    ModelRequest,
    ReplyPiece,
    SimpleModel,
    ToolChoice,
)
from habilis.models.providers import KEY_VARIABLES
from habilis.transcript import Item, Media, Message, Reply, ToolCall, ToolResult, ToolSpec, Usage

__all__ = [
    "KEY_VARIABLES",
    "Item",
    "Media",
    "Message",
    "Model",
    "ModelContext",
    "ModelRequest",
    "Notice",
    "Reply",
    "ReplyPiece",
    "Retrying",
    "SimpleModel",
    "TextDelta",
    "ToolCall",
    "ToolChoice",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "connect",
    "cost",
    "is_priced",
]
