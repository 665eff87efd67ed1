"""The `run_plan` built-in."""

from typing import TYPE_CHECKING, Any

from habilis.arguments import STRING, parameters
from habilis.entries import Subject
from habilis.errors import NotAdmitted, ToolError
from habilis.events import Notice
from habilis.gate import CallContext, Tool
from habilis.gate.retry import inner_calls
from habilis.models import Model
from habilis.plans.plan import NO_VALUE, already_ran
from habilis.prompts import prompt
from habilis.text import Text, model_text
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.library import Toolset
    from habilis.plans.plan import PlanOutcome


class RunPlan(Tool):
    """Runs a model's one-off code. With a toolset, it can keep the code as a routine."""

    composite = True

    def __init__(self, model: Model, toolset: "Toolset | None") -> None:
        self._model, self._toolset = model, toolset
        optional = {"keep_as": STRING | {"description": prompt("keep_plan")}} if toolset else {}
        schema = parameters({"code": STRING}, **optional)
        self.spec = ToolSpec("run_plan", prompt("run_plan"), schema)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        if name := arguments.get("keep_as"):
            return await self._run_and_keep(arguments["code"], name, context)
        outcome = await self._run(arguments["code"], context)
        context.answer = outcome.value if outcome.answered else None
        if outcome.value is None:  # A bare null would invite running it all again.
            calls = list(inner_calls(context.journal, context.id).values())
            return f"{NO_VALUE}\n{already_ran(calls)}"
        return outcome.value

    async def _run(self, code: str, context: CallContext) -> "PlanOutcome":
        from habilis.plans.backends import AgentBackend
        from habilis.plans.plan import Plan
        from habilis.plans.values import moment_of

        plan = Plan(code, AgentBackend(context, self._model), await moment_of(context))
        try:
            return await plan.run(tools=list(context.gate.catalog.listed))
        except ToolError as error:
            raise ToolError(
                Text("{error}\n{already_ran}", error=error, already_ran=already_ran(plan.calls))
            ) from None

    async def _run_and_keep(self, code: str, name: str, context: CallContext) -> Any:
        from habilis.library.store import undo_group
        from habilis.plans.saving import RoutineSaver, strengthen_tools
        from habilis.plans.script import Script

        try:
            if self._toolset is None:
                raise NotAdmitted(Text("This agent has no library."))
            saver = RoutineSaver(self._toolset, name, Script(code), context.gate.catalog.listed)
            current = await saver.check()
        except NotAdmitted as error:
            ran = Text("Some of it has run.") if context.next_replayed else Text("It was not run.")
            raise NotAdmitted(
                Text("The plan cannot be kept: {error} {ran}", error=error, ran=ran)
            ) from None
        if current and current.source != code:  # Cron may be running it.
            subject = Subject(routine=name)
            await context.confirm("run_plan", "replace_routine", detail=code, subject=subject)
        outcome = await self._run(code, context)
        try:
            with undo_group():
                kept = await saver.keep(
                    context.journal, context.id, outcome.value, "forge", current
                )
                report = "\n".join([str(kept), *await strengthen_tools(kept, context)])
            # If keeping fails, the turn goes on, since the answer may claim that it worked.
            context.answer = outcome.value if outcome.answered else None
        except NotAdmitted as error:
            report = (
                f"The plan ran, so do not repeat it, but it was not kept. {model_text(error.text)}"
            )
        context.gate.emit(Notice(report))
        return {"result": outcome.value, "routine": report}
