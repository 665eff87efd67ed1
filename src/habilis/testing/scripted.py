"""Script a model's replies, for tests."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from habilis.conversion import to_json
from habilis.models.protocol import ModelRequest, SimpleModel
from habilis.transcript import Reply, ToolCall, Usage

Fixed = str | ToolCall | Sequence[ToolCall] | Reply | Exception
Step = Fixed | Callable[[ModelRequest], Fixed]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Make a step in which the model calls `tool`. Put several in a list for one reply."""
    return ToolCall("", tool, json.dumps(arguments, ensure_ascii=False, default=to_json))


class ScriptedModel(SimpleModel):
    """Replies with its steps in turn and keeps each request in `requests`.

    A step is text, a `call(...)`, a list of calls, a whole `Reply`, an exception to raise, or
    a function from the `ModelRequest` to one of those. Tokens are UTF-8 bytes divided by four.
    """

    endpoint = "scripted"

    def __init__(self, *steps: Step, name: str = "scripted") -> None:
        self.name = name
        self.steps = deque(steps)
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest) -> Reply:
        return self.answer(request)

    def answer(self, request: ModelRequest) -> Reply:
        """Record the request and play the next step."""
        self.requests.append(request)
        if not self.steps:
            raise AssertionError(f"{self.name} has no step left for: {request.last[:2000]}")
        step = self.steps.popleft()
        match step(request) if callable(step) else step:
            case Exception() as error:
                raise error
            case Reply() as reply:
                return reply
            case str(text):
                return self._reply(request, text, [])
            case ToolCall() as one:
                return self._reply(request, "", [one])
            case several:
                return self._reply(request, "", several)

    def _reply(self, request: ModelRequest, text: str, calls: Sequence[ToolCall]) -> Reply:
        numbered = tuple(
            ToolCall(call.id or f"call_{len(request.items)}_{index}", call.name, call.arguments)
            for index, call in enumerate(calls)
        )
        input_bytes = len(request.text.encode()) + len(msgspec.json.encode(request.tools))
        output_bytes = len("".join([text, *(call.arguments for call in calls)]).encode())
        return Reply(text, numbered, Usage(1, input_bytes // 4, output_bytes // 4))
