"""Define what Habilis needs of a model, and a base class that makes one from a single method."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from habilis.errors import UsageError
from habilis.events import Notice, Retrying, TextDelta
from habilis.text import Text
from habilis.transcript import Item, Reply, ToolSpec, Usage, new_call_id

ReplyPiece = TextDelta | Retrying | Notice | Usage | Reply
"""What a model yields as it replies. A `Usage` is a reply that was paid for and discarded."""

ToolChoice = bool | str
"""Whether the model may call tools, or the name of the one that it must call."""


class Model(Protocol):
    """A language model that an agent can use. `SimpleModel` is the short way to write one."""

    @property
    def name(self) -> str:
        """The name shown in logs and used to look up prices, such as `provider:model`."""

    @property
    def endpoint(self) -> str:
        """Where requests go, without credentials."""

    def open(self, system: str, tools: Sequence[ToolSpec]) -> "ModelContext":
        """Start an empty context, whose system prompt and tools never change."""


class ModelContext(Protocol):
    """One model's view of a conversation. It only grows, so each item can be encoded once."""

    def append(self, item: Item) -> None:
        """Add a message, one of the model's replies or a tool's result."""

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """Take note of tools that were found after `open`. Most models need do nothing.

        A message describes them to the model, which calls them through `use_tool`.
        """

    def reply(
        self, *, stream: bool, use_tools: ToolChoice = True
    ) -> AsyncGenerator[ReplyPiece, None]:
        """Ask for the next reply, and yield it as the last piece without appending it.

        Text deltas come only with `stream`. Without `use_tools` the model is told to call
        nothing, while the tools array stays as it was. A named tool is forced only where the
        server allows that, so the caller must check the reply. Raises `ModelError`.
        """


class ModelRequest(Struct, frozen=True):
    """Everything that a model is shown for one reply."""

    system: str
    tools: tuple[ToolSpec, ...]
    items: tuple[Item, ...]
    use_tools: ToolChoice

    @property
    def last(self) -> str:
        """The text of the newest item."""
        return self.items[-1].text

    @property
    def text(self) -> str:
        """The system prompt and the text of every item."""
        return "\n".join([self.system, *(item.text for item in self.items)])


class SimpleModel(ABC):
    """A `Model` that gets the whole conversation with each request. Implement `complete`."""

    name = "custom"
    endpoint = "custom"

    @abstractmethod
    async def complete(self, request: ModelRequest) -> Reply:
        """Return the next reply, or raise `ModelError`. A call with an empty id is given one."""

    def open(self, system: str, tools: Sequence[ToolSpec]) -> ModelContext:
        return _SimpleContext(self, system, tuple(tools))


class _SimpleContext:
    def __init__(self, model: SimpleModel, system: str, tools: tuple[ToolSpec, ...]) -> None:
        self._model, self._system, self._tools = model, system, tools
        self._items: list[Item] = []

    def append(self, item: Item) -> None:
        self._items.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """Do nothing: the model reads about them in a message."""

    async def reply(
        self, *, stream: bool, use_tools: ToolChoice = True
    ) -> AsyncGenerator[ReplyPiece, None]:
        request = ModelRequest(self._system, self._tools, tuple(self._items), use_tools)
        reply = await self._model.complete(request)
        if not isinstance(reply, Reply):
            raise UsageError(
                Text(
                    "{model}.complete must return a habilis.Reply, not {kind}.",
                    model=type(self._model).__name__,
                    kind=type(reply).__name__,
                )
            )
        if stream:
            for line in reply.text.splitlines(keepends=True):
                yield TextDelta(line)
        calls = (call if call.id else replace(call, id=new_call_id()) for call in reply.calls)
        yield replace(reply, calls=tuple(calls))
