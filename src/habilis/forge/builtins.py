"""`make_tool` and `fix_tool` as the model sees them. The forge itself loads on first use."""

from typing import Any, NamedTuple

from habilis.gate import CallContext, Tool
from habilis.library import Library
from habilis.models import Model
from habilis.tools.finding import OBJECT, STRING, parameters
from habilis.transcript import ToolSpec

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
        "Have a general tool written and kept. signature: (year: int) -> bool; files are Path. "
        "requirement: the rules and exact result shape; bad input raises, never skipped; leave "
        "encodings out; quote any known API reply. needs: {packages,hosts,secrets} lists; "
        "*.a.com is fine. examples: only the person's {arguments,result}. first_call: arguments "
        "to run now.",
        parameters(
            {"name": STRING, "signature": STRING, "requirement": STRING},
            needs=OBJECT,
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
