"""Carry out a manifest's `actions` when their functions are called."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from habilis.bots.files import BotFolder, read_text
from habilis.bots.services import Service, graphql_body
from habilis.bots.templates import DataTemplate, DocumentTemplate, Template
from habilis.errors import ToolError
from habilis.gate import CallContext, Tool
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.values import as_text

REQUEST_SECONDS = 60


class Action(ABC):
    """What one function does. `names` are the arguments that its templates use."""

    names: Sequence[str] = ()
    ends_turn = False
    timeout: float | None = None

    @abstractmethod
    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        """Return the function's result. Raises ToolError."""


class BotFunction(Tool):
    """The tool that runs an action.

    It is not read-only, even for a GET: a light is switched that way, and order matters.
    """

    def __init__(self, spec: ToolSpec, action: Action, asks: bool, ends_turn: bool) -> None:
        self.spec, self.needs_approval, self.timeout = spec, asks, action.timeout
        self._action, self._ends_turn = action, ends_turn or action.ends_turn

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        result = await self._action.run(arguments, context)
        if self._ends_turn:
            context.answer = as_text(result)
        return result


class MessageAction(Action):
    """Returns a filled-in message."""

    def __init__(self, text: str) -> None:
        self._template = Template(text)
        self.names = self._template.names

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        return self._template.fill(arguments)


class DebugAction(Action):
    """Ends the turn, showing the arguments."""

    ends_turn = True

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        return arguments


class DataUrlAction(Action):
    """Fills in a document, and returns a message with its `data:` URL."""

    def __init__(self, document: DocumentTemplate, message: str) -> None:
        self._document, self._message = document, Template(message)
        self.names = [*document.names, *(name for name in self._message.names if name != "url")]

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        return self._message.fill(arguments | {"url": self._document.url(arguments)})


class RestAction(Action):
    """Sends a GET, or POSTs the arguments as JSON."""

    timeout = REQUEST_SECONDS

    def __init__(self, service: Service, posts: bool) -> None:
        self.service, self.names, self._posts = service, service.names, posts

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        return await self.service.call(arguments, context, arguments if self._posts else None)


class GraphQlAction(RestAction):
    """Sends a GraphQL query."""

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        reply = await self.service.call(arguments, context, graphql_body(arguments))
        if isinstance(reply, dict) and reply.get("errors") and not reply.get("data"):
            raise ToolError(Text("The query failed: {errors}", errors=as_text(reply["errors"])))
        return reply


class Emit:
    """Describes a hand-over. It needs other bots, so `handover.HandOver` carries it out."""

    def __init__(self, data: dict[str, Any]) -> None:
        if not isinstance(data.get("agent"), str):
            raise ValueError(Text("emit_data.agent must name the bot to hand over to"))
        self.data = DataTemplate(data)
        self.names = self.data.names
        self.fixed_target: str | None = None if Template(data["agent"]).names else data["agent"]


class _ActionKeys(msgspec.Struct):
    type: str | None = None
    message: str | None = None
    url: str | None = None
    method: str = "GET"
    headers: dict[str, str | int] = {}
    appkey: str = ""
    template: str | None = None
    mime_type: str = "text/plain"
    emit_method: Literal["switch_session"] = "switch_session"
    emit_data: dict[str, Any] = {}


def read_action(given: Any, folder: BotFolder) -> Action | Emit | None:
    """Parse an entry of `actions`, or return None if it has no type. Raises ValueError."""
    keys = msgspec.convert(given or {}, _ActionKeys)
    match keys.type:
        case None:
            return None
        case "message_template":
            return MessageAction(_required(keys.message, "message"))
        case "rest" | "graphQL":
            if keys.method.upper() not in ("GET", "POST"):
                raise ValueError(
                    Text("the method must be GET or POST, not {method}", method=keys.method)
                )
            headers = {name: str(value) for name, value in keys.headers.items()}
            service = Service(_required(keys.url, "url"), headers, keys.appkey)
            return (RestAction if keys.type == "rest" else GraphQlAction)(
                service, keys.method.upper() != "GET"
            )
        case "data_url":
            text = read_text(folder.file(_required(keys.template, "template")))
            return DataUrlAction(DocumentTemplate(text, keys.mime_type), keys.message or "{url}")
        case "emit":
            return Emit(keys.emit_data)
        case "debug":
            return DebugAction()
    raise ValueError(
        Text(
            "the type {type!r} is none of message_template, rest, graphQL, data_url, emit, debug",
            type=keys.type,
        )
    )


def _required(value: str | None, key: str) -> str:
    if value is None:
        raise ValueError(Text("this type of action needs the key {key}", key=key))
    return value
