"""Assemble a model, instructions and tools into something that runs."""

from habilis.agent.agent import Agent
from habilis.agent.runtime import Runtime

__all__ = ["Agent", "Runtime"]
