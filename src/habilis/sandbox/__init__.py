"""Run generated code where it can reach nothing that it was not given."""

from habilis.sandbox.core import Sandbox
from habilis.sandbox.folders import Workspace
from habilis.sandbox.jobs import (
    Access,
    CaseResult,
    Description,
    Limits,
    Observation,
    Program,
    Report,
    TestMode,
)

__all__ = [
    "Access",
    "CaseResult",
    "Description",
    "Limits",
    "Observation",
    "Program",
    "Report",
    "Sandbox",
    "TestMode",
    "Workspace",
]
