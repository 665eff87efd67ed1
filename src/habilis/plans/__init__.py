"""Model-written glue code, run in Monty with the agent's tools as functions."""

from typing import Any

from habilis.gate import CallContext, Tool
from habilis.tools.finding import STRING, parameters
from habilis.transcript import ToolSpec


class RunPlan(Tool):
    spec = ToolSpec("run_plan", "Run Python that calls tools.", parameters({"code": STRING}))
    composite = True

    def __init__(self, model: Any, library: Any) -> None:
        pass

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        raise NotImplementedError
