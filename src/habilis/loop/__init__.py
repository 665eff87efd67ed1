"""The loop: ask the model, run its calls, repeat."""

from habilis.loop.context_window import PromptConfig
from habilis.loop.loop import Loop, build_result, close_unanswered

__all__ = ["Loop", "PromptConfig", "build_result", "close_unanswered"]
