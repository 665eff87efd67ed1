"""The `run_plan` built-in."""

from typing import TYPE_CHECKING, Any

from habilis.errors import ToolError
from habilis.gate import CallContext, Tool
from habilis.models import Model
from habilis.prompts import prompt
from habilis.tools.finding import STRING, parameters
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.library import Library


class RunPlan(Tool):
    """Without a library, a plan cannot be kept."""

    composite = True

    def __init__(self, model: Model, library: "Library | None") -> None:
        self._model, self._library = model, library
        description, optional = prompt("run_plan"), {"keep_as": STRING}
        if library is None:
            description, optional = description.partition(" keep_as")[0], {}
        self.spec = ToolSpec("run_plan", description, parameters({"code": STRING}, **optional))

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        from habilis.plans.hosts import AgentHost
        from habilis.plans.mistakes import already_ran
        from habilis.plans.moment import moment_of
        from habilis.plans.plan import Plan

        plan = Plan(arguments["code"], AgentHost(context, self._model), await moment_of(context))
        try:
            outcome = await plan.run(tools=list(context.gate.catalog.listed))
        except ToolError as error:
            raise ToolError(f"{error}\n{already_ran(plan.calls)}") from None
        if outcome.answered:
            context.answer = outcome.value
        return outcome.value
