"""Define what every wire API provides: a `Codec` writes requests, and a `Reader` reads replies."""

import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from habilis.errors import ModelError
from habilis.models.protocol import ToolChoice
from habilis.models.schemas import for_providers
from habilis.transcript import (
    Media,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    new_call_id,
)

Json = dict[str, Any]

# OpenAI's two APIs have no flag for a failed call, so the text says it.
ERROR_PREFIX = "Error: "

_decode_object = msgspec.json.Decoder(Json).decode
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Codec(ABC):
    """Encodes one conversation's requests in one API's JSON.

    An item encodes to entries of the history array, with commas between and no brackets.
    """

    path: str
    history_field: ClassVar[str] = "messages"
    no_tool_choice: ClassVar[bytes] = b'"none"'
    history_end: ClassVar[bytes] = b"]}"

    def __init__(self, provider: str, model: str, options: Json, headers: dict[str, str]) -> None:
        self.provider, self.model, self.options, self.headers = provider, model, options, headers
        self._head = self._tools_off = b""
        self._stream_fields: dict[bool, bytes] = {}

    def begin(self, system: str, tools: Sequence[ToolSpec]) -> bytes:
        """Encode what never changes, and return the entries that open the history."""
        self._system_and_tools = system, tools
        fields = {"model": self.model, **self.fields(system)}
        if tools:
            fields["tools"] = [
                self.tool(ToolSpec(tool.name, tool.description, for_providers(tool.parameters)))
                for tool in tools
            ]
            self._tools_off = b',"tool_choice":' + self.no_tool_choice
        else:
            fields.pop("parallel_tool_calls", None)
        for stream in (False, True):
            varying = self.stream_fields(stream)
            self._stream_fields[stream] = _trailing_fields(varying)
            fields = {name: value for name, value in fields.items() if name not in varying}
        self._head = encode(_without_nulls(fields))[:-1]
        return self.system(system) if system else b""

    def fields(self, system: str) -> Json:
        """Return the request's settings: the user's options, over those that Habilis needs."""
        return self.defaults(system) | self.options

    def change_options(self, options: Json) -> None:
        """Use other options for later requests."""
        self.options = options
        self.begin(*self._system_and_tools)

    def body(self, history: list[bytes], *, stream: bool, use_tools: ToolChoice) -> bytes:
        """Join the encoded parts into one request's body."""
        head = (
            self._head,
            self._stream_fields[stream],
            self._tool_choice(use_tools),
            b',"%b":[' % self.history_field.encode(),
        )
        return b"".join([*head, *history, self.history_end if history else b"]}"])

    def stream_fields(self, stream: bool) -> Json:
        """Return the fields that differ between a streamed request and a whole one."""
        if not stream:
            return {}
        return {"stream": True, "stream_options": self.options.get("stream_options")}

    def _tool_choice(self, use_tools: ToolChoice) -> bytes:
        if isinstance(use_tools, str) and (choice := self.forced_choice(use_tools)):
            return b',"tool_choice":' + encode(choice)
        return b"" if use_tools else self._tools_off

    def forced_choice(self, name: str) -> Json | None:
        """Return the `tool_choice` that forces a call to `name`. Claude models take none."""
        return None

    def separator(self, before: str, role: str) -> bytes:
        """Return the bytes between an entry in the role `before`, if any, and one in `role`."""
        return b"," if before else b""

    def system(self, text: str) -> bytes:
        """Encode the system prompt as the history's first entry."""
        return encode({"role": "system", "content": text})

    def adapt(self, error: ModelError) -> str:
        """Change later requests so as to get past `error`, and say how. Empty if nothing helps."""
        return ""

    def schema_fields(self, schema: Json) -> Json:
        """Return the request fields that constrain the reply's text to a JSON Schema."""
        raise NotImplementedError

    def history_reply(self, reply: Reply) -> bytes:
        """Encode a reply as entries of the history, in its `native` form if it has one."""
        return reply.native[1:-1].encode() if reply.native else self.plain_reply(reply)

    @abstractmethod
    def defaults(self, system: str) -> Json:
        """Return the fields that Habilis needs in every request."""

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json:
        """Describe a tool as an entry of the tools array."""

    @abstractmethod
    def message(self, message: Message) -> bytes:
        """Encode a message from the user."""

    @abstractmethod
    def plain_reply(self, reply: Reply) -> bytes:
        """Encode a reply that has no `native`."""

    @abstractmethod
    def result(self, result: ToolResult) -> bytes:
        """Encode a tool's result."""

    @abstractmethod
    def reader(self, used_ids: set[str]) -> "Reader":
        """Make the reader for one response. `used_ids` are the context's call ids so far."""


class Reader(ABC):
    """Builds one reply, from a whole body or from the events of a stream."""

    by_lines: ClassVar[bool] = False
    """A stream has one JSON document to a line, rather than server-sent events."""
    finished = False
    """The stream's last event has come."""
    pending_id = ""
    """The server is still at work, and this is the id to poll."""
    paused = False
    """The server wants the reply so far sent back, and will then go on."""

    def __init__(self, used_ids: set[str]) -> None:
        self._used_ids = used_ids
        self._calls: list[ToolCall] = []
        self._seen: set[tuple[str, str, str]] = set()

    @abstractmethod
    def feed_body(self, body: bytes) -> None:
        """Take a response that was not streamed."""

    @abstractmethod
    def feed(self, events: list[bytes]) -> list[str]:
        """Take stream events and return the pieces of text in them."""

    @abstractmethod
    def reply(self) -> Reply:
        """Build the reply, whose `native` is a JSON array of entries for the history."""

    @abstractmethod
    def usage(self) -> Usage:
        """Return the tokens that the server has reported so far."""

    def _add_call(self, call_id: str, name: str, arguments: str) -> ToolCall | None:
        """Keep a call under a unique id. Return None if it only repeats an earlier one."""
        if call_id:
            if (call_id, name, arguments) in self._seen:
                return None
            self._seen.add((call_id, name, arguments))
        while not call_id or call_id in self._used_ids:
            call_id = new_call_id()
        self._used_ids.add(call_id)
        call = ToolCall(call_id, name, arguments)
        self._calls.append(call)
        return call


def encode(value: Any) -> bytes:
    """Encode JSON, replacing any character that UTF-8 cannot hold."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # half a surrogate pair, as in a file name that is not UTF-8
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")


def as_object(arguments: str) -> Json | None:
    """Decode a call's arguments, or return None if they are not a JSON object."""
    try:
        return _decode_object(arguments)
    except (ValueError, RecursionError):
        return None


def arguments_text(arguments: Any) -> str:
    """Return arguments as JSON text. Servers send them as text, as an object or as null."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else encode(arguments).decode()


def valid_name(name: str) -> str:
    """Make a tool's name valid, since servers refuse a history that holds an invalid one."""
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "_"


def valid_function(call: ToolCall) -> Json:
    """Return a call's name and arguments for the history, where broken JSON is refused."""
    broken = as_object(call.arguments) is None
    return {"name": valid_name(call.name), "arguments": "{}" if broken else call.arguments}


def result_text(result: ToolResult) -> str:
    return ERROR_PREFIX + result.text if result.is_error else result.text


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{b64encode(media.data).decode()}"


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _trailing_fields(fields: Json) -> bytes:
    inner = encode(_without_nulls(fields))[1:-1]
    return inner and b"," + inner
