"""One conversation's append-only record, and the state that follows from it."""

import time
from collections import deque

import msgspec

from habilis.entries import (
    Allow,
    Announced,
    Answer,
    Asked,
    CallFinished,
    CallStarted,
    Consulted,
    Decided,
    Discarded,
    Ended,
    Entry,
    Noted,
    Opened,
    Resumed,
)
from habilis.errors import StoreError, UsageError
from habilis.store.database import Database
from habilis.store.lease import new_id
from habilis.transcript import Reply, ToolCall, ToolResult, Usage

decode_entries = msgspec.json.Decoder(list[Entry]).decode
_encode = msgspec.json.Encoder().encode


def no_such(conversation: str) -> UsageError:
    return UsageError(f"There is no conversation {conversation!r}. See `habilis log`.")


def taken_over(conversation: str) -> StoreError:
    return StoreError(f"Another run has taken over conversation {conversation}.")


class Journal:
    """`add` changes the state at once; `save` commits what was added as one step."""

    def __init__(self, database: Database, conversation: str | None = None) -> None:
        self.database = database
        self.conversation = conversation or new_id()
        self._shared = database.shared_steps(self.conversation)
        self.entries: list[Entry] = []
        self.files: list[str] = []
        self.announced: dict[str, str] = {}
        self.opened: Opened | None = None
        self.unanswered: deque[tuple[str, ToolCall]] = deque()
        self.started: dict[str, CallStarted] = {}
        self.finished: dict[str, CallFinished] = {}
        self.consulted: dict[tuple[str, str], Consulted] = {}
        self.noted: dict[tuple[str, str], Noted] = {}
        self.decided: dict[tuple[str, str], Answer] = {}
        self._begin_run(Asked(""))
        self._call_count = 0
        self._steps = 0
        self._saved = 0

    @classmethod
    async def load(cls, database: Database, conversation: str) -> "Journal":
        if journal := await cls.find(database, conversation):
            return journal
        raise no_such(conversation)

    @classmethod
    async def find(cls, database: Database, conversation: str) -> "Journal | None":
        journal = cls(database, conversation)
        if journal._shared:
            journal.add(*await journal._shared.load())
        else:
            rows = await database.read(
                "SELECT entries FROM steps WHERE conversation = ? ORDER BY number", (conversation,)
            )
            for (step,) in rows:
                journal.add(*decode_entries(step))
            journal._steps, journal._saved = len(rows), len(journal.entries)
        return journal if journal.entries else None

    def add(self, *entries: Entry) -> None:
        for entry in entries:
            self.entries.append(entry)
            self._apply(entry)

    async def save(self, *entries: Entry, durable: bool = False) -> None:
        for entry in entries:  # As `add` does: a call here is a measurable share of a step.
            self.entries.append(entry)
            self._apply(entry)
        if self._shared:
            await self._shared.save(self.entries)
            return
        step = _encode(self.entries[self._saved :]).decode()
        number, saved = self._steps, self._saved
        self._steps, self._saved = number + 1, len(self.entries)
        try:
            if not await self.database.write(
                "INSERT INTO steps (conversation, number, at, entries) VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO NOTHING",
                (self.conversation, number, time.time(), step),
                durable=durable,
            ):
                raise taken_over(self.conversation)
        except StoreError:
            # Staying on the same number keeps a writer that lost its place from ever regaining it.
            self._steps, self._saved = number, saved
            raise

    def _begin_run(self, asked: Asked) -> None:
        """These describe the latest run alone."""
        self.asked = asked
        self.allow = asked.allow
        self.calls: list[CallFinished] = []
        self.usage: list[tuple[str, Usage]] = []  # By reply, since some prices are tiered.
        self.rounds = 0
        self.ended: Ended | None = None

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Reply():
                self._apply_reply(entry)
            case CallFinished():
                self.finished[entry.id] = entry
                self.calls.append(entry)
                self.files += entry.artifacts
            case ToolResult():
                self.unanswered.popleft()
            case CallStarted():
                self.started[entry.id] = entry
            case Asked():
                self._begin_run(entry)
                self.files += entry.files
            case Opened():
                self.opened = entry
            case Announced():
                self.announced |= entry.tools
            case Consulted():
                self.consulted[entry.call, entry.key] = entry
                self.usage.append((entry.model, entry.usage))
            case Discarded():
                self.usage.append((entry.model, entry.usage))
            case Noted():
                self.noted[entry.call, entry.key] = entry
            case Decided():
                self.decided[entry.call, entry.topic] = entry.answer
            case Resumed():
                both = map(msgspec.structs.astuple, (self.allow, entry.allow))
                self.allow = Allow(*(old + new for old, new in zip(*both, strict=True)))
                self.ended = None
            case Ended():
                self.ended = entry

    def _apply_reply(self, reply: Reply) -> None:
        if self.opened and reply.usage.model_calls:
            self.usage.append((self.opened.model, reply.usage))
        self.rounds += bool(reply.calls)
        for call in reply.calls:
            self._call_count += 1
            if self._shared:  # The model names files as it was told of them, on any machine.
                call = ToolCall(call.id, call.name, self._shared.moves.in_json(call.arguments))
            self.unanswered.append((f"c{self._call_count}", call))
