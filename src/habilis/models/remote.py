"""Talk to a model behind an HTTP API, with retries, polling and recovery from rejected requests."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from msgspec.structs import replace

from habilis.errors import EmptyReply, ModelError, UsageError
from habilis.events import Notice, Retrying, TextDelta
from habilis.models.codec import Codec, Json, Reader, encode
from habilis.models.endpoint import Endpoint
from habilis.models.failures import Transient, blames_field, blames_media, wait_before_retry
from habilis.models.protocol import ModelContext, ReplyPiece, ToolChoice
from habilis.models.providers import PDF, PROVIDERS
from habilis.models.thinking import StreamedText, without_thinking
from habilis.text import Text
from habilis.transcript import Item, Media, Message, Reply, ToolSpec, Usage

if TYPE_CHECKING:
    from habilis.models.transport import Response, Transport


FIRST_POLL_SECONDS = 0.2
LONGEST_POLL_SECONDS = 5
POLL_DEADLINE_SECONDS = 3600
MAX_PAUSES = 10
MAX_ERROR_CHARACTERS = 4000

# The class that speaks each `Provider.api`.
# The class in each API's module, `models/API.py`, which is imported when a model needs it.
CODECS = {"chat": "ChatCodec", "responses": "ResponsesCodec", "anthropic": "AnthropicCodec"}

_NO_REPLY = Reply(usage=Usage())
# What JSON of the wrong shape raises on its way through a reader.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class RemoteModel:
    """One model at one endpoint, with what this process has learnt about it."""

    def __init__(self, provider: str, model: str, endpoint: Endpoint, options: Json) -> None:
        try:
            encode(options)
        except TypeError as error:
            raise UsageError(
                Text("Model options must be JSON values: {error}", error=error)
            ) from None
        self.name = f"{provider}:{model}"
        self.endpoint = endpoint.base
        self._provider, self._model, self._options = provider, model, options
        self._endpoint = endpoint
        self.preferred_options: Json = {}
        self.can_force = True
        self.omits_think_tag = False

    def __repr__(self) -> str:
        return f"<{self.name} at {self.endpoint}>"

    def open(self, system: str, tools: Sequence[ToolSpec]) -> ModelContext:
        return self.open_native(system, tools)

    def open_native(
        self,
        system: str,
        tools: Sequence[ToolSpec],
        schema: Json | None = None,
        max_tokens: int | None = None,
    ) -> "RemoteContext":
        """Open a context on the API itself. `schema` constrains its replies, up to `max_tokens`."""
        codec, transport, media_types = self._api(self.preferred_options | self._options)
        if schema:
            # Arguments are copied from the request, and Ollama and LM Studio penalise copying.
            defaults = {"max_tokens": max_tokens, "repeat_penalty": 1.0}
            codec.options = defaults | codec.options | codec.schema_fields(schema)
        return RemoteContext(self, codec, transport, media_types, system, tools)

    def variant(self, model: str | None, preferred: Json) -> Self:
        """Return a copy of this model, or another model, with the same endpoint and key.

        The `preferred` options yield to the user's own, and are dropped if the server rejects them.
        """
        other = type(self)(self._provider, model or self._model, self._endpoint, self._options)
        other.preferred_options = {
            name: value for name, value in preferred.items() if name not in self._options
        }
        return other

    def redacted(self, error: ModelError) -> ModelError:
        """Return the error with the model's name and no credentials, fit to show and store."""
        message: Text | str = f"{self.name}: {self._endpoint.redact(str(error))}"[
            :MAX_ERROR_CHARACTERS
        ]
        named = Text("{model}: {error}", model=self.name, error=error)
        if str(named) == message:  # Nothing was masked or cut, so the fields may stay.
            message = named
        return type(error)(message, status=error.status, code=error.code)

    def _api(self, options: Json) -> tuple[Codec, "Transport", frozenset[str]]:
        """Return a new codec, the transport for it, and the media types that the API takes."""
        provider = PROVIDERS[self._provider]
        kind = getattr(import_module(f"habilis.models.{provider.api}"), CODECS[provider.api])
        codec = kind(self._provider, self._model, options, self._endpoint.headers)
        return codec, self._transport, provider.media_types

    @cached_property
    def _transport(self) -> "Transport":
        from habilis.models.transport import Transport

        return Transport(self._endpoint)


class RemoteContext:
    """A conversation that uses the API's own tool calling."""

    def __init__(
        self,
        model: RemoteModel,
        codec: Codec,
        transport: "Transport",
        media_types: frozenset[str],
        system: str,
        tools: Sequence[ToolSpec],
    ) -> None:
        self._model, self._codec, self._transport = model, codec, transport
        self._history = _History(codec, codec.begin(system, tools), media_types)
        self._preferred_names = list(model.preferred_options)

    def append(self, item: Item) -> None:
        self._history.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """Do nothing: the model reads about them in a message."""

    async def reply(
        self, *, stream: bool, use_tools: ToolChoice = True
    ) -> AsyncGenerator[ReplyPiece, None]:
        """Send requests until one whole reply has come, or no retry can help."""
        model = self._model
        turn = _Turn()
        reply = None
        streamed = StreamedText(model.omits_think_tag)
        turn.use_tools = use_tools if model.can_force else bool(use_tools)
        while reply is None:
            if self._history.left_out:
                yield self._left_out_notice()
            if stream and (text := streamed.remainder(turn.so_far.text)):
                yield TextDelta(text)
            reader = self._codec.reader(self._history.used_ids)
            try:
                with await self._send(turn, stream) as response:
                    while not response.ended:
                        if (texts := await response.read(reader)) and stream:
                            for text in streamed.show(texts):
                                yield TextDelta(text)
                if reader.pending_id:
                    await turn.wait_to_poll(reader.pending_id)
                else:
                    reply = turn.add_part(reader)
            except ModelError as error:
                failure = error
            except _UNREADABLE as error:
                failure = Transient(Text("an unreadable reply: {error}", error=error))
            else:
                continue
            replied = bool(streamed.shown) or isinstance(failure, EmptyReply)
            if (spent := turn.discarded_usage(reader, replied)).model_calls:
                yield spent
            yield (piece := self._recover(failure, turn, streamed))
            if isinstance(piece, Retrying):
                streamed = StreamedText(model.omits_think_tag)
                await asyncio.sleep(piece.wait_seconds)
        self._history.unconfirmed.clear()
        if stream and streamed.showed_reasoning(reply.text):
            model.omits_think_tag = True
            streamed = StreamedText(starts_in_reasoning=True)
            yield Retrying("that was the model's reasoning, and its answer follows", 0)
        if stream and (text := streamed.remainder(reply.text)):
            yield TextDelta(text)
        yield reply

    def _send(self, turn: "_Turn", stream: bool) -> Awaitable["Response"]:
        codec, history = self._codec, self._history
        if turn.pending_id:
            path, body = f"{codec.path}/{quote(turn.pending_id, safe='')}", None
        else:
            parts = history.followed_by(turn.so_far) if turn.pauses else history.parts
            path, body = codec.path, codec.body(parts, stream=stream, use_tools=turn.use_tools)
        return self._transport.send(path, codec.headers, body)

    def _recover(
        self, error: ModelError, turn: "_Turn", streamed: "StreamedText"
    ) -> Retrying | Notice:
        """Prepare another try after `error`, or raise it without credentials."""
        if change := self._codec.adapt(error):
            return Retrying(change, 0) if streamed.shown else Notice(change)
        if not streamed.shown:
            if self._history.unconfirmed and blames_media(error):
                self._history.drop_media(str(error))
                return self._left_out_notice(str(self._model.redacted(error)))
            if change := self._drop_rejected_setting(error, turn):
                return Notice(change)
        if isinstance(error, Transient):
            try:
                wait = wait_before_retry(error, turn.retries)
            except ModelError as last:
                error = last
            else:
                turn.retries += 1
                return Retrying(str(self._model.redacted(error)), wait)
        raise self._model.redacted(error) from None

    def _drop_rejected_setting(self, error: ModelError, turn: "_Turn") -> str:
        """Drop a forced call or a preferred option that the server rejected, and say which.

        The model remembers this for later conversations.
        """
        model, codec = self._model, self._codec
        if isinstance(turn.use_tools, str) and blames_field(error, "tool_choice"):
            turn.use_tools = True
            model.can_force = False
            return f"{model.name} rejects a forced call, so the prompt asks for the call instead."
        for name in self._preferred_names:
            if blames_field(error, name):
                self._preferred_names.remove(name)
                model.preferred_options.pop(name, None)
                codec.change_options(codec.options | {name: None})
                return f"{model.name} rejects the setting {name}, so it is left out."
        return ""

    def _left_out_notice(self, reason: str = "") -> Notice:
        names = ", ".join(self._history.left_out)
        self._history.left_out.clear()
        reason = reason or f"{self._model.name} does not take that kind of file."
        return Notice(f"Continuing without {names}. {reason}")


class _Turn:
    """The state that lasts across the requests for one reply."""

    so_far = _NO_REPLY
    use_tools: ToolChoice = True
    retries = pauses = polls = 0
    pending_id = ""
    _deadline = 0.0

    async def wait_to_poll(self, pending_id: str) -> None:
        if pending_id != self.pending_id:
            self.pending_id, self.polls = pending_id, 0
            self._deadline = time.monotonic() + POLL_DEADLINE_SECONDS
        elif time.monotonic() > self._deadline:
            raise ModelError(
                Text(
                    "{pending_id} is unfinished after {poll_deadline_seconds} seconds",
                    pending_id=pending_id,
                    poll_deadline_seconds=POLL_DEADLINE_SECONDS,
                )
            )
        await asyncio.sleep(min(FIRST_POLL_SECONDS * 1.5**self.polls, LONGEST_POLL_SECONDS))
        self.polls += 1

    def add_part(self, reader: Reader) -> Reply | None:
        """Return the whole reply, or None if the server paused and must be asked for more."""
        self.pending_id = ""  # a retry from here on starts a new response
        part, before = reader.reply(), self.so_far
        text = before.text + without_thinking(part.text)
        reply = part
        if before is not _NO_REPLY or text != part.text:
            entries = filter(None, (before.native[1:-1], part.native[1:-1]))
            usage = before.usage + part.usage
            reply = Reply(text, part.calls, usage, part.cut_off, f"[{','.join(entries)}]")
        if reader.paused:
            self.pauses += 1
            if self.pauses > MAX_PAUSES:
                raise ModelError(
                    Text("the reply paused {pauses} times", pauses=self.pauses), code="pause_turn"
                )
            self.so_far = reply
            return None
        if reply.calls or text.strip():
            return reply
        if reply.cut_off:
            raise ModelError(
                Text(
                    "the output tokens ran out before any answer; raise max_tokens in the setting "
                    "model_options"
                ),
                code="max_tokens",
            )
        raise EmptyReply(Text("the reply is empty"))

    def discarded_usage(self, reader: Reader, replied: bool) -> Usage:
        """Take what was paid for up to a failed request, which the final reply will not count."""
        spent, self.so_far = self.so_far.usage, replace(self.so_far, usage=Usage())
        with suppress(*_UNREADABLE):
            usage = reader.usage()
            if replied or usage.input_tokens or usage.output_tokens:
                spent += usage
        return spent


class _History:
    """The conversation as encoded bytes, without attachments that the model cannot take."""

    def __init__(self, codec: Codec, opening: bytes, media_types: frozenset[str]) -> None:
        self._codec, self._media_types = codec, media_types
        self._role = "system" if opening else ""
        self.parts = [opening] if opening else []
        self.used_ids: set[str] = set()
        self.left_out: list[str] = []
        """Names of attachments that were left out, until the user has been told."""
        self.unconfirmed: dict[int, Message] = {}
        """Messages with attachments that the server has not yet accepted, by index in `parts`."""

    def append(self, item: Item) -> None:
        """Encode an item, and add it."""
        if isinstance(item, Reply):
            self.used_ids.update([call.id for call in item.calls])
            self.left_out.clear()  # this turn is past, as when a stored conversation is replayed
            if entries := self._codec.history_reply(item):
                self._add("assistant", entries)
        elif isinstance(item, Message):
            self._add("user", b"")
            unsupported = [
                media for media in item.media if media.media_type not in self._media_types
            ]
            self._set_message(len(self.parts) - 1, item, unsupported)
        else:
            self._add("user", self._codec.result(item))

    def followed_by(self, reply: Reply) -> list[bytes]:
        """Return the parts with an unfinished reply after them, leaving the history as it is."""
        if entries := self._codec.history_reply(reply):
            return [*self.parts, self._codec.separator(self._role, "assistant"), entries]
        return self.parts

    def drop_media(self, server_message: str) -> None:
        """Leave out the newest unconfirmed attachments: PDFs first, unless images are blamed."""
        index = max(self.unconfirmed)
        message = self.unconfirmed.pop(index)
        images_blamed = "image" in server_message.lower() and "file" not in server_message.lower()
        suspects = [media for media in message.media if (media.media_type == PDF) != images_blamed]
        self._set_message(index, message, suspects or list(message.media))

    def _add(self, role: str, entries: bytes) -> None:
        self.parts += self._codec.separator(self._role, role), entries
        self._role = role

    def _set_message(self, index: int, message: Message, unsupported: list[Media]) -> None:
        if unsupported:
            self.left_out += [media.name for media in unsupported]
            notes = [
                f"[{media.name} is attached, but you cannot be shown it.]" for media in unsupported
            ]
            kept = tuple(media for media in message.media if media not in unsupported)
            message = Message("\n".join([message.text, *notes]), kept)
        if message.media:
            self.unconfirmed[index] = message
        self.parts[index] = self._codec.message(message)
