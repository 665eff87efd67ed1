"""Model-written glue code, run in Monty with the agent's tools as functions."""

from habilis.plans.tool import RunPlan

__all__ = ["RunPlan"]
