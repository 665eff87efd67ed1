"""A conversation as encoded bytes that only grow."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec.structs import replace

from habilis.errors import EmptyReply, ModelError
from habilis.events import Notice, Retrying, TextDelta
from habilis.models.codec import Codec, Reader
from habilis.models.failures import Transient, blames_field, blames_media, wait_before_retry
from habilis.models.protocol import Piece, ToolUse
from habilis.models.providers import PDF
from habilis.transcript import Item, Media, Message, Reply, ToolSpec, Usage

if TYPE_CHECKING:
    from habilis.models.model import RemoteModel
    from habilis.models.transport import Response, Transport


_OPEN, _CLOSE = "<think>", "</think>"
# It ends a line or follows one, or a sentence. Anywhere else the tag is being talked about.
_END_OF_REASONING = re.compile(r"(?m)(?:^|(?<=[.!?。]))</think>|</think>[ \t]*$")

FIRST_POLL_SECONDS = 0.2
LONGEST_POLL_SECONDS = 5
POLL_DEADLINE_SECONDS = 3600
MAX_PAUSES = 10

_NOTHING = Reply(usage=Usage())
# What JSON of the wrong shape raises on its way through a reader.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class History:
    """Encodes each item once, and leaves out the attachments that the model cannot take."""

    def __init__(self, codec: Codec, opening: bytes, media_types: frozenset[str]) -> None:
        self._codec, self._media_types = codec, media_types
        self._role = "system" if opening else ""
        self.parts = [opening] if opening else []
        self.used_ids: set[str] = set()
        self.left_out: list[str] = []
        """Names of attachments that were left out, until the person has been told."""
        self.unproven: dict[int, Message] = {}
        """Messages with attachments that the server has not yet accepted, by place in `parts`."""

    def append(self, item: Item) -> None:
        if isinstance(item, Reply):
            self.used_ids.update([call.id for call in item.calls])
            self.left_out.clear()  # this turn is past, as when a stored conversation is replayed
            if entries := self._codec.past_reply(item):
                self._add("assistant", entries)
        elif isinstance(item, Message):
            self._add("user", b"")
            unfit = [each for each in item.media if each.media_type not in self._media_types]
            self._place(len(self.parts) - 1, item, unfit)
        else:
            self._add("user", self._codec.result(item))

    def followed_by(self, reply: Reply) -> list[bytes]:
        """The parts with an unfinished reply after them. The history stays as it is."""
        if entries := self._codec.past_reply(reply):
            return [*self.parts, self._codec.separator(self._role, "assistant"), entries]
        return self.parts

    def drop_media(self, complaint: str) -> None:
        """Leave out the newest unproven attachments: PDFs first, unless images are blamed."""
        place = max(self.unproven)
        message = self.unproven.pop(place)
        blamed = "image" in complaint.lower() and "file" not in complaint.lower()
        suspects = [each for each in message.media if (each.media_type == PDF) != blamed]
        self._place(place, message, suspects or list(message.media))

    def _add(self, role: str, entries: bytes) -> None:
        self.parts += self._codec.separator(self._role, role), entries
        self._role = role

    def _place(self, place: int, message: Message, unfit: list[Media]) -> None:
        if unfit:
            self.left_out += [each.name for each in unfit]
            notes = [f"[{each.name} is attached, but you cannot be shown it.]" for each in unfit]
            kept = tuple(each for each in message.media if each not in unfit)
            message = Message("\n".join([message.text, *notes]), kept)
        if message.media:
            self.unproven[place] = message
        self.parts[place] = self._codec.message(message)


class ThinkFilter:
    """Takes a reply in pieces. A tag later in the text is part of the answer and stays.

    With `opened`, the reply starts inside its reasoning, as when the prompt held the opening tag.
    """

    def __init__(self, opened: bool = False) -> None:
        self.passing = False
        self._held = ""
        self._leading_space: list[str] = []
        self._opened, self._closed = opened, False

    def feed(self, text: str) -> str:
        if self.passing:
            return text
        self._held += text
        if not self._opened:
            start = self._held.lstrip()
            self._leading_space.append(self._held.removesuffix(start))
            self._held = start
            if not start.startswith(_OPEN):
                self.passing = not _OPEN.startswith(start)
                return "".join([*self._leading_space, start]) if self.passing else ""
            self._opened = True
        if not self._closed:
            _, tag, rest = self._held.partition(_CLOSE)
            if not tag:
                self._held = self._held[-len(_CLOSE) :]
                return ""
            self._held, self._closed = rest, True
        self._held = self._held.lstrip()
        self.passing = bool(self._held)
        return self._held


def without_thinking(text: str) -> str:
    """A whole reply without its leading reasoning, which may have only a closing tag."""
    if text.lstrip().startswith(_OPEN):
        return ThinkFilter().feed(text)
    if _CLOSE in text and (end := _END_OF_REASONING.search(text)):
        before = text[: end.start()]
        if _OPEN not in before and before.count("```") % 2 == 0:
            return text[end.end() :].lstrip()
    return text


class RemoteContext:
    """A conversation on an API's own tool calling."""

    def __init__(
        self,
        model: "RemoteModel",
        codec: Codec,
        transport: "Transport",
        media_types: frozenset[str],
        system: str,
        tools: Sequence[ToolSpec],
    ) -> None:
        self._model, self._codec, self._transport = model, codec, transport
        self._history = History(codec, codec.begin(system, tools), media_types)
        self._wished = list(model.wishes)

    def append(self, item: Item) -> None:
        self._history.append(item)

    def announce(self, tools: Sequence[ToolSpec]) -> None:
        """The model reads of them in a message, and the API needs no more."""

    async def reply(
        self, *, stream: bool, use_tools: ToolUse = True
    ) -> AsyncGenerator[Piece, None]:
        model, turn, reply = self._model, _Turn(), None
        screen = _Screen(model.omits_think_tag)
        turn.use_tools = use_tools if model.can_force else bool(use_tools)
        while reply is None:
            if self._history.left_out:
                yield self._left_out_notice()
            if stream and (text := screen.catch_up(turn.so_far.text)):
                yield TextDelta(text)
            reader = self._codec.reader(self._history.used_ids)
            try:
                with await self._send(turn, stream) as response:
                    while not response.ended:
                        if (texts := await response.read(reader)) and stream:
                            for text in screen.show(texts):
                                yield TextDelta(text)
                if reader.pending_id:
                    await turn.wait_to_poll(reader.pending_id)
                else:
                    reply = turn.take(reader)
            except ModelError as error:
                failure = error
            except _UNREADABLE as error:
                failure = Transient(f"an unreadable reply: {error}")
            else:
                continue
            replied = bool(screen.shown) or isinstance(failure, EmptyReply)
            if (spent := turn.write_off(reader, replied)).model_calls:
                yield spent
            yield (piece := self._recover(failure, turn, screen))
            if isinstance(piece, Retrying):
                screen = _Screen(model.omits_think_tag)
                await asyncio.sleep(piece.wait_seconds)
        self._history.unproven.clear()
        if stream and screen.showed_reasoning(reply.text):
            model.omits_think_tag, screen = True, _Screen(True)
            yield Retrying("that was the model's reasoning, and its answer follows", 0)
        if stream and (text := screen.catch_up(reply.text)):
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

    def _recover(self, error: ModelError, turn: "_Turn", screen: "_Screen") -> Retrying | Notice:
        """Prepare another try after `error`, or raise it without credentials."""
        if change := self._codec.adapt(error):
            return Retrying(change, 0) if screen.shown else Notice(change)
        if not screen.shown:
            if self._history.unproven and blames_media(error):
                self._history.drop_media(str(error))
                return self._left_out_notice(str(self._model.for_person(error)))
            if change := self._give_way(error, turn):
                return Notice(change)
        if isinstance(error, Transient):
            try:
                wait = wait_before_retry(error, turn.retries)
            except ModelError as last:
                error = last
            else:
                turn.retries += 1
                return Retrying(str(self._model.for_person(error)), wait)
        raise self._model.for_person(error) from None

    def _give_way(self, error: ModelError, turn: "_Turn") -> str:
        """Drop what was only wished for, here and in later conversations, and say what."""
        model, codec = self._model, self._codec
        if isinstance(turn.use_tools, str) and blames_field(error, "tool_choice"):
            turn.use_tools, model.can_force = True, False
            return f"{model.name} rejects a forced call, so it is asked for the call in words."
        for name in self._wished:
            if blames_field(error, name):
                self._wished.remove(name)
                model.wishes.pop(name, None)
                codec.change_options(codec.options | {name: None})
                return f"{model.name} rejects the setting {name}, so it is left out."
        return ""

    def _left_out_notice(self, reason: str = "") -> Notice:
        names = ", ".join(self._history.left_out)
        self._history.left_out.clear()
        reason = reason or f"{self._model.name} does not take that kind of file."
        return Notice(f"Going on without {names}. {reason}")


class _Turn:
    """What outlasts one request, on the way to one reply."""

    so_far = _NOTHING
    use_tools: ToolUse = True
    retries = pauses = polls = 0
    pending_id = ""
    _deadline = 0.0

    async def wait_to_poll(self, pending_id: str) -> None:
        if pending_id != self.pending_id:
            self.pending_id, self.polls = pending_id, 0
            self._deadline = time.monotonic() + POLL_DEADLINE_SECONDS
        elif time.monotonic() > self._deadline:
            raise ModelError(f"{pending_id} is unfinished after {POLL_DEADLINE_SECONDS} seconds")
        await asyncio.sleep(min(FIRST_POLL_SECONDS * 1.5**self.polls, LONGEST_POLL_SECONDS))
        self.polls += 1

    def take(self, reader: Reader) -> Reply | None:
        """The whole reply, or None if the server has paused and is to be asked for more."""
        self.pending_id = ""  # a retry from here on starts a new response
        part, before = reader.reply(), self.so_far
        text = before.text + without_thinking(part.text)
        reply = part
        if before is not _NOTHING or text != part.text:
            entries = filter(None, (before.native[1:-1], part.native[1:-1]))
            usage = before.usage + part.usage
            reply = Reply(text, part.calls, usage, part.cut_off, f"[{','.join(entries)}]")
        if reader.paused:
            self.pauses += 1
            if self.pauses > MAX_PAUSES:
                raise ModelError(f"the reply paused {self.pauses} times", code="pause_turn")
            self.so_far = reply
            return None
        if reply.calls or text.strip():
            return reply
        if reply.cut_off:
            raise ModelError(
                "the output tokens ran out before any answer; raise max_tokens in the setting "
                "model_options",
                code="max_tokens",
            )
        raise EmptyReply("the reply is empty")

    def write_off(self, reader: Reader, replied: bool) -> Usage:
        """What was paid for up to a failed request, which the final reply will not count."""
        spent, self.so_far = self.so_far.usage, replace(self.so_far, usage=Usage())
        with suppress(*_UNREADABLE):
            usage = reader.usage()
            if replied or usage.input_tokens or usage.output_tokens:
                spent += usage
        return spent


class _Screen:
    """The text that has been streamed, so that the deltas add up to the reply's text."""

    def __init__(self, starts_in_reasoning: bool) -> None:
        self.shown: list[str] = []
        self._filter = ThinkFilter(starts_in_reasoning)

    def show(self, texts: list[str]) -> list[str]:
        if not self._filter.passing:
            texts = [visible for text in texts if (visible := self._filter.feed(text))]
        self.shown += texts
        return texts

    def showed_reasoning(self, answer: str) -> bool:
        """Whether the stream began with reasoning that only its closing tag gave away."""
        shown = "".join(self.shown)
        return "</think>" in shown and not answer.startswith(shown)

    def catch_up(self, text: str) -> str:
        """The end of `text` that came in no delta: it was held back, polled or sent whole."""
        shown = "".join(self.shown)
        if len(text) <= len(shown) or not text.startswith(shown):
            return ""
        self.shown = [text]
        return text[len(shown) :]
