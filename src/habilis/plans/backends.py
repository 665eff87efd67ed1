"""What answers a running plan: the gate, with an agent's tools or a routine's."""

import asyncio
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from habilis.entries import CallFinished
from habilis.errors import ToolError
from habilis.gate import CallContext, Tool
from habilis.gate.results import Diverged, fatal_failure
from habilis.models import Model
from habilis.plans.ask_model import AskModel
from habilis.plans.plan import Request
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.library import Toolset
    from habilis.library.version import Routine


class GateBackend:
    """Sends a plan's calls through the gate, so that a plan that is run again replays them."""

    def __init__(self, context: CallContext) -> None:
        self._context = context

    async def call(self, requests: Sequence[Request]) -> list[CallFinished]:
        return await self._context.call_many(requests, until_failure=True)

    def halting(self, call: CallFinished) -> CallFinished | None:
        return fatal_failure(call, self._context.journal)

    async def sleep(self, seconds: float) -> None:
        if self._context.next_replayed is None:
            await asyncio.sleep(seconds)

    def check_end(self) -> None:
        if call := self._context.next_replayed:
            raise Diverged(call.name, Text("its end"))


class AgentBackend(GateBackend):
    """Gives a plan every tool of the agent, its earlier results and its model."""

    def __init__(self, context: CallContext, model: Model) -> None:
        super().__init__(context)
        self._catalog = context.gate.catalog
        self.ask_model = AskModel(context, model).ask

    async def find(self, name: str) -> Tool | None:
        """Find a tool by name.

        `get_weather` also finds `get-weather`, if no other tool is spelled like that.
        """
        if tool := await self._catalog.find(name):
            return tool
        known = {*self._catalog.listed, *self._context.journal.announced}
        alike = [other for other in known if re.sub(r"\W", "_", other) == name]
        return await self._catalog.find(alike[0]) if len(alike) == 1 else None

    async def missing(self, name: str) -> str:
        return str(await self._catalog.explain_missing(name))

    async def result(self, call_id: str) -> Any:
        finished = self._context.journal.finished
        if (call := finished.get(call_id)) is None:
            latest = [f"{done.id} ({done.name})" for done in list(finished.values())[-10:]]
            raise ToolError(
                Text(
                    "No call has the id {call_id!r}. Latest: {latest}",
                    call_id=call_id,
                    latest=", ".join(latest) or "-",
                )
            )
        if call.error is not None:
            raise ToolError(
                Text(
                    "{call_id} has no result, as it failed: {error}",
                    call_id=call_id,
                    error=call.error_for_model,
                )
            )
        return call.result


class Pinned:
    """Gives a plan the tools that its routine was kept with, at those versions, and no more."""

    def __init__(self, toolset: "Toolset", routine: "Routine") -> None:
        self._toolset, self._pins = toolset, routine.pins

    async def find(self, name: str) -> Tool | None:
        if name not in self._pins:
            return None
        version = await self._toolset.store.version(name, self._pins[name])
        return await self._toolset.as_tool(version)

    async def missing(self, name: str) -> str:
        return f"{name!r} is not among this routine's tools: {', '.join(self._pins) or 'none'}."

    async def result(self, call_id: str) -> Any:
        raise ToolError(Text("A routine has no earlier results."))

    async def ask_model(self, prompt: str, file: str | None, schema: Any) -> Any:
        raise ToolError(Text("A routine runs with no model."))


class RoutineBackend(GateBackend, Pinned):
    """Runs a routine's calls through the gate, on its pinned versions."""

    def __init__(self, context: CallContext, toolset: "Toolset", routine: "Routine") -> None:
        GateBackend.__init__(self, context)
        Pinned.__init__(self, toolset, routine)
