"""`make_tool` and `fix_tool` as the model sees them. The forge itself loads on first use."""

from functools import cached_property
from typing import Any

import msgspec

from habilis.arguments import OBJECT, STRING, ArgumentValidator, parameters
from habilis.forge.builders import BuildModels
from habilis.gate import CallContext, Tool
from habilis.library import Toolset
from habilis.prompts import prompt
from habilis.transcript import ToolSpec

_NAMES = {"type": "array", "items": STRING}
_HOSTS = _NAMES | {"description": "*.a.com is fine"}
_NEEDS = {"type": "object", "properties": {"packages": _NAMES, "hosts": _HOSTS, "secrets": _NAMES}}
_EXAMPLES = {"type": "array", "items": parameters({"arguments": OBJECT, "result": {}})}


class _ForgeTool(Tool):
    composite = True

    def __init__(self, toolset: Toolset, models: BuildModels) -> None:
        self._toolset, self._models = toolset, models


class MakeTool(_ForgeTool):
    """Lets a model, or `Library.make`, have a tool built."""

    spec = ToolSpec(
        "make_tool",
        prompt("make_tool"),
        parameters(
            {"name": STRING, "signature": STRING, "requirement": STRING},
            needs=_NEEDS,
            examples=_EXAMPLES,
            first_call=OBJECT,
        ),
    )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        from habilis.forge.make import make

        return await make(arguments, context, self._toolset, self._models)


class FixTool(_ForgeTool):
    """Lets a model, or `Library.fix`, have a tool repaired or its tests strengthened."""

    spec = ToolSpec(
        "fix_tool",
        "Repair a tool that is wrong.",
        parameters({"name": STRING, "problem": STRING}, examples=_EXAMPLES),
    )

    @cached_property
    def checker(self) -> ArgumentValidator:
        """The validator, which also accepts `strengthen`.

        Only the runtime passes `strengthen`, so it takes no room in the model's prompt.
        """
        schema = self.spec.parameters
        fields = schema["properties"] | {"strengthen": {"type": "boolean"}}
        return ArgumentValidator(schema | {"properties": fields})

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        from habilis.forge.make import fix
        from habilis.forge.strengthening import strengthen

        if arguments.get("strengthen"):
            done = await strengthen(
                arguments["name"], context, self._toolset, self._models.examiner
            )
            if not done.caught:
                await self._models.record_refused(done.name, context, self._toolset)
            return msgspec.to_builtins(done)
        return await fix(arguments, context, self._toolset, self._models)
