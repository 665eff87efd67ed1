"""Test an agent with a scripted model and everything else real."""

from habilis.models import ModelRequest as Request
from habilis.testing.scripted import ScriptedModel, call
from habilis.testing.server import serve

__all__ = ["Request", "ScriptedModel", "call", "serve"]
