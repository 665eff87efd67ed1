"""`make_tool` and `fix_tool` as the model sees them. The forge itself loads on first use."""

from typing import Any, NamedTuple

from habilis.gate import CallContext, Tool
from habilis.library import Library
from habilis.models import Model
from habilis.tools.finding import OBJECT, STRING, parameters
from habilis.transcript import ToolSpec

_STRINGS = {"type": "array", "items": STRING}
_EXAMPLES = {"type": "array", "items": OBJECT}


class Staff(NamedTuple):
    writer: Model
    examiner: Model


class _ForgeTool(Tool):
    composite = True

    def __init__(self, library: Library, staff: Staff) -> None:
        self._library, self._staff = library, staff


class MakeTool(_ForgeTool):
    spec = ToolSpec(
        "make_tool",
        "Have a general tool written, tested and kept. signature: `(year: int) -> bool`; files are "
        "Path. requirement: every rule and the result's exact shape; with hosts, also a `fetch` "
        "function's signature and sample reply. examples: only the person's, as "
        "{arguments,result}. first_call: arguments to run it with.",
        parameters(
            {"name": STRING, "signature": STRING, "requirement": STRING},
            needs=OBJECT
            | {"properties": dict.fromkeys(("packages", "hosts", "secrets"), _STRINGS)},
            examples=_EXAMPLES,
            first_call=OBJECT,
        ),
    )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        from habilis.forge.orders import make

        return await make(arguments, context, self._library, self._staff)


class FixTool(_ForgeTool):
    spec = ToolSpec(
        "fix_tool",
        "Repair a tool that is wrong.",
        parameters({"name": STRING, "problem": STRING}, examples=_EXAMPLES),
    )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        from habilis.forge.orders import fix

        return await fix(arguments, context, self._library, self._staff)
