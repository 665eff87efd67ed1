"""`make_tool` and `fix_tool` as the model sees them. The forge itself loads on first use."""

import hashlib
import time
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from habilis.arguments import OBJECT, STRING, ArgumentValidator, parameters
from habilis.gate import CallContext, Tool
from habilis.library import Origin, Toolset
from habilis.models import Model
from habilis.prompts import prompt
from habilis.transcript import ToolSpec

_NAMES = {"type": "array", "items": STRING}
_HOSTS = _NAMES | {"description": "*.a.com is fine"}
_NEEDS = {"type": "object", "properties": {"packages": _NAMES, "hosts": _HOSTS, "secrets": _NAMES}}
_EXAMPLES = {"type": "array", "items": parameters({"arguments": OBJECT, "result": {}})}


class BuildModels(NamedTuple):
    """The two models of a build."""

    writer: Model
    examiner: Model

    def origin(self, context: CallContext) -> Origin:
        """Say who built in this call, and what that has cost so far."""
        journal = context.journal
        names = self.writer.name, self.examiner.name
        return Origin(
            "forge", time.time(), journal.conversation, *names, journal.usage_of(context.id)
        )

    async def record_refused(self, name: str, context: CallContext, toolset: Toolset) -> None:
        """Record for `tools stats` what this call spent on a tool without storing a version."""
        origin = self.origin(context)
        if origin.usage.model_calls:
            # Only a digest, since the row outlives the conversation.
            build = hashlib.sha256(f"{origin.conversation} {context.id}".encode()).hexdigest()
            unlinked = msgspec.structs.replace(origin, conversation="")
            await toolset.store.add_refused_build(name, build, unlinked)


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
