"""Test an agent with a scripted model and everything else real."""

from habilis.testing.scripted import Request, ScriptedModel, call
from habilis.testing.server import serve

__all__ = ["Request", "ScriptedModel", "call", "serve"]
