"""The Python API. The command line, the servers and batches do all their work through it."""

from habilis.api.agent import Agent
from habilis.api.runtime import Runtime
from habilis.gate import Approver, Budget
from habilis.gate.budget import BudgetTracker
from habilis.runner.request import Events, RunRequest, result_of

__all__ = [
    "Agent",
    "Approver",
    "Budget",
    "BudgetTracker",
    "Events",
    "RunRequest",
    "Runtime",
    "result_of",
]
