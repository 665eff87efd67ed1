"""Assemble a model, instructions and tools into something that runs."""

from habilis.api.agent import Agent
from habilis.api.runtime import Runtime

__all__ = ["Agent", "Runtime"]
