"""The loop: ask the model, run its calls, repeat."""

from habilis.loop.loop import Loop, account, close_unanswered
from habilis.loop.window import Prefix

__all__ = ["Loop", "Prefix", "account", "close_unanswered"]
