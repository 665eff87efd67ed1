"""A model that says what it is told to."""

import json
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from habilis.events import TextDelta
from habilis.models.protocol import Piece, ToolUse
from habilis.transcript import Item, Reply, ToolCall, ToolSpec, Usage


@dataclass(frozen=True)
class Request:
    """Everything that the model was shown for one reply."""

    system: str
    tools: tuple[ToolSpec, ...]
    items: tuple[Item, ...]
    use_tools: ToolUse

    @property
    def last(self) -> str:
        """The text of the newest item."""
        return self.items[-1].text

    @property
    def text(self) -> str:
        """The system prompt and the text of every item."""
        return "\n".join([self.system, *(item.text for item in self.items)])


Fixed = str | ToolCall | Sequence[ToolCall] | Reply | Exception
Step = Fixed | Callable[[Request], Fixed]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A step in which the model calls `tool`. Put several in a list for one reply."""
    return ToolCall("", tool, json.dumps(arguments, ensure_ascii=False))


class ScriptedModel:
    """Replies with its steps in turn and keeps each request in `requests`.

    A step is text, a `call(...)`, a list of calls, a whole `Reply`, an exception to raise, or
    a function from the `Request` to one of those. Tokens are UTF-8 bytes divided by four.
    """

    endpoint = "scripted"

    def __init__(self, *steps: Step, name: str = "scripted") -> None:
        self.name = name
        self.steps = deque(steps)
        self.requests: list[Request] = []

    def open(self, system: str, tools: Sequence[ToolSpec]) -> "_Context":
        return _Context(self, system, tuple(tools))

    def answer(self, request: Request) -> Reply:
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

    def _reply(self, request: Request, text: str, calls: Sequence[ToolCall]) -> Reply:
        numbered = tuple(
            ToolCall(each.id or f"call_{len(request.items)}_{index}", each.name, each.arguments)
            for index, each in enumerate(calls)
        )
        read = len(request.text.encode()) + len(msgspec.json.encode(request.tools))
        written = len("".join([text, *(each.arguments for each in calls)]).encode())
        return Reply(text, numbered, Usage(1, read // 4, written // 4))


class _Context:
    def __init__(self, model: ScriptedModel, system: str, tools: tuple[ToolSpec, ...]) -> None:
        self._model, self._system, self._tools = model, system, tools
        self._items: list[Item] = []

    def append(self, item: Item) -> None:
        self._items.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """A script needs no schemas."""

    async def reply(
        self, *, stream: bool, use_tools: ToolUse = True
    ) -> AsyncGenerator[Piece, None]:
        reply = self._model.answer(
            Request(self._system, self._tools, tuple(self._items), use_tools)
        )
        if stream:
            for line in reply.text.splitlines(keepends=True):
                yield TextDelta(line)
        yield reply
