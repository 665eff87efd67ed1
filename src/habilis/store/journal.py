"""One conversation's append-only record, and the state that follows from it."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from habilis.entries import (
    Allow,
    Approval,
    ApprovalAnswered,
    BotActivated,
    BotState,
    BudgetLimits,
    CallFinished,
    CallStarted,
    Checkpoint,
    ContextOpened,
    DiscardedReply,
    Entry,
    HandedOver,
    RunEnded,
    RunRequested,
    RunResumed,
    ToolModelReply,
    ToolModelRequest,
    ToolsAnnounced,
)
from habilis.errors import UsageError
from habilis.store.database import Database
from habilis.text import Text
from habilis.transcript import Item, Message, Reply, ToolCall, ToolResult, Usage
from habilis.values import is_same_json

T = TypeVar("T")


def new_conversation_id() -> str:
    return f"{int(time.time()):x}{os.urandom(4).hex()}"


def is_valid_id(conversation: str) -> bool:
    """Whether a conversation's id is safe as the name of a folder."""
    return re.fullmatch(r"[\w-]{1,64}", conversation) is not None


def no_such(conversation: str) -> UsageError:
    return UsageError(
        Text(
            "There is no conversation {conversation!r}. See `habilis log`.",
            conversation=conversation,
        )
    )


def is_same_call(before: CallStarted | CallFinished, name: str, arguments: Any) -> bool:
    """Whether two calls are equal as JSON, where 1 is not true."""
    if before.name != name:
        return False
    return is_same_json(before.arguments, arguments)


def _is_alike(old: Any, new: Any) -> bool:
    """Whether two values differ only in missing keys, and in texts' case or added words."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_is_alike(old[key], new[key]) for key in old.keys() & new.keys())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_alike, old, new))
    if isinstance(old, str) and isinstance(new, str):
        short, long = sorted(("".join(text.casefold().split()) for text in (old, new)), key=len)
        return short in long and not any(map(str.isdigit, long.replace(short, "", 1)))
    return bool(old == new) or str(old) == str(new)


def _given(new: T | None, old: T) -> T:
    return old if new is None else new


class Journal:
    """Holds one conversation's entries, and the state that follows from them.

    `add` changes the state at once, and `save` commits what was added as one step.

    `unsettled` are the calls with side effects that were begun, did not succeed and may have run,
    until an equal call is begun. `fatal` are the failures that were declined or are in doubt.
    `lost` are the latest run's requests to a model that never got a reply, and `usage` is what
    the others cost.
    """

    def __init__(
        self, database: Database, conversation: str | None = None, *, is_row: bool = False
    ) -> None:
        self.database = database
        self.conversation = conversation or new_conversation_id()
        self._steps = database.steps(self.conversation, is_row=is_row)
        self.entries: list[Entry] = []
        self.files: list[str] = []
        self.announced: dict[str, str] = {}
        self.opened: ContextOpened | None = None
        self.unanswered: deque[tuple[str, ToolCall]] = deque()
        self.started: dict[str, CallStarted] = {}
        self.finished: dict[str, CallFinished] = {}
        self.unsettled: dict[str, CallStarted] = {}
        self.fatal: dict[str, CallFinished] = {}
        self.consulted: dict[tuple[str, str], ToolModelReply] = {}
        self.consulting: dict[tuple[str, str], ToolModelRequest] = {}  # Until the reply comes.
        self.noted: dict[tuple[str, str], Checkpoint] = {}
        self.decided: dict[tuple[str, str], Approval] = {}
        self._begin_run(RunRequested(""))
        self._call_count = 0

    @classmethod
    async def load(cls, database: Database, conversation: str) -> "Journal":
        if journal := await cls.find(database, conversation):
            return journal
        raise no_such(conversation)

    @classmethod
    async def find(cls, database: Database, conversation: str) -> "Journal | None":
        journal = cls(database, conversation)
        journal.add(*await journal._steps.load())
        return journal if journal.entries else None

    def add(self, *entries: Entry) -> None:
        for entry in entries:
            self.entries.append(entry)
            self._apply(entry)

    async def save(self, *entries: Entry, durable: bool = False) -> None:
        for entry in entries:  # As `add` does: a call here is a measurable share of a step.
            self.entries.append(entry)
            self._apply(entry)
        await self._steps.save(self.entries, durable)

    @property
    def in_flight(self) -> list[ContextOpened | ToolModelRequest]:
        """The requests that may be with a model now. `ContextOpened` stands for the agent's own."""
        if self.ended:
            return []
        own = [self.opened] if self.opened and self._is_models_turn() else []
        return [*self.consulting.values(), *own]

    @property
    def unanswered_requests(self) -> int:
        return len(self.lost) + len(self.in_flight)

    def usage_of(self, call_id: str) -> Usage:
        """Return what one call has spent on models, with the replies that it could not use."""
        replies = (
            entry for entry in self.entries if isinstance(entry, ToolModelReply | DiscardedReply)
        )
        return sum((reply.usage for reply in replies if reply.call == call_id), Usage())

    def repeated_by(self, name: str, arguments: Any) -> list[str]:
        """Return the ids of the unsettled calls that this one would repeat."""
        return [call.id for call in self.unsettled.values() if is_same_call(call, name, arguments)]

    def resembles_call_in_doubt(self, name: str, arguments: Any) -> bool:
        """Whether an unsettled call that may have taken effect could be this one, reworded."""
        return any(
            call.name == name and _is_alike(call.arguments, arguments)
            for call in self.fatal.values()
            if call.in_doubt and call.id in self.unsettled
        )

    def _begin_run(self, asked: RunRequested) -> None:
        """Reset the state that describes the latest run alone."""
        self.asked = asked
        self.allow, self.max_rounds, self.budget = asked.allow, asked.max_rounds, asked.budget
        self.calls: list[CallFinished] = []
        self.usage: list[tuple[str, Usage]] = []  # By reply, since some prices are tiered.
        self.lost: list[ContextOpened | ToolModelRequest] = []
        self.rounds = 0
        self.bot_state: BotState | None = None
        self.handed_over: HandedOver | None = None
        self.ended: RunEnded | None = None

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Reply():
                self._apply_reply(entry)
            case CallFinished():
                self._apply_finished(entry)
            case ToolResult():
                self.unanswered.popleft()
            case CallStarted():
                self._apply_started(entry)
            case RunRequested():
                self._lose(self.in_flight)
                self._begin_run(entry)
                self.files += entry.files
            case ContextOpened():
                self.opened = entry
            case ToolsAnnounced():
                self.announced |= entry.tools
            case ToolModelRequest():
                self.consulting[entry.call, entry.key] = entry
            case ToolModelReply() | DiscardedReply():
                self.consulting.pop((entry.call, entry.key), None)
                self.usage.append((entry.model, entry.usage))
                if isinstance(entry, ToolModelReply):
                    self.consulted[entry.call, entry.key] = entry
            case Checkpoint():
                self.noted[entry.call, entry.key] = entry
            case BotActivated():
                self.bot_state = entry.seat
            case HandedOver():
                self.handed_over = entry
            case ApprovalAnswered():
                self.decided[entry.call, entry.topic] = entry.answer
            case RunResumed():
                self._apply_resumed(entry)
            case RunEnded():
                # Other failures come between requests. Format 1 recorded no reason.
                cut = entry.status == "failed" and entry.reason not in ("budget", "error")
                self._lose(self.in_flight if cut else self.consulting.values())
                self.ended = entry

    def limits_after(self, resumed: RunResumed) -> tuple[int, BudgetLimits]:
        """Return the run's round limit and budget once it has been resumed in that way."""
        tokens, dollars, seconds = resumed.budget
        return _given(resumed.max_rounds, self.max_rounds), (
            _given(tokens, self.budget[0]),
            _given(dollars, self.budget[1]),
            _given(seconds, self.budget[2]),
        )

    def _is_models_turn(self) -> bool:
        """Whether the agent's model is due to be asked.

        Its requests are not journaled, which would cost each round a write.
        """
        if self.asked.direct:
            return False
        if self.unanswered:  # Their results are saved only with the next reply.
            return all(call_id in self.finished for call_id, _ in self.unanswered)
        for entry in reversed(self.entries):
            if isinstance(entry, Item) or (isinstance(entry, DiscardedReply) and not entry.call):
                return isinstance(entry, Message | ToolResult)
        return False

    def _lose(self, requests: Iterable[ContextOpened | ToolModelRequest]) -> None:
        self.lost += requests
        self.consulting.clear()

    def _apply_resumed(self, resumed: RunResumed) -> None:
        both = map(msgspec.structs.astuple, (self.allow, resumed.allow))
        self.allow = Allow(*(old + new for old, new in zip(*both, strict=True)))
        self.max_rounds, self.budget = self.limits_after(resumed)
        self._lose(self.in_flight)
        self.ended = None

    def _apply_started(self, call: CallStarted) -> None:
        for earlier in self.repeated_by(call.name, call.arguments):
            del self.unsettled[earlier]
        self.started[call.id] = self.unsettled[call.id] = call

    def _apply_finished(self, call: CallFinished) -> None:
        self.finished[call.id] = call
        self.calls.append(call)
        self.files += call.artifacts
        if not call.may_have_run:
            self.unsettled.pop(call.id, None)
        if call.in_doubt or call.error_kind == "declined":
            self.fatal[call.id] = call

    def _apply_reply(self, reply: Reply) -> None:
        if self.opened and reply.usage.model_calls:
            self.usage.append((self.opened.model, reply.usage))
        self.rounds += bool(reply.calls)
        for call in reply.calls:
            self._call_count += 1
            self.unanswered.append((f"c{self._call_count}", self._steps.localize(call)))
