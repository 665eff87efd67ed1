"""A conversation's journal as runs and steps: what happened, who was sent what, and the cost."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from habilis import models
from habilis.entries import (
    ApprovalAnswered,
    CallFinished,
    CallStarted,
    ContextOpened,
    DiscardedReply,
    Entry,
    RunEnded,
    RunRequested,
    RunResumed,
    ToolModelReply,
    ToolModelRequest,
)
from habilis.gate.retry import RETRIED_AT
from habilis.store import Database, Journal, conversations
from habilis.transcript import Message, Reply, ToolResult, Usage


class Attachment(Struct):
    """An image or a PDF that went to a model whole."""

    name: str
    media_type: str
    bytes: int


class Sent(Struct):
    """An item that a request added to those that its context had already sent."""

    kind: str
    text: str
    media: list[Attachment] = []


class ModelCall(Struct, tag="model"):
    """A request to a model. `reply` is None if none came, and `cost` if no price is known.

    The text that a tool sends is not journaled, so its `sent` is None. `characters` is its length,
    where that is known, and `files` went with it whole.
    """

    at: str
    role: str
    model: str
    endpoint: str
    sent: list[Sent] | None
    reply: str | None = None
    calls: list[str] = []
    usage: Usage = Usage()
    cost: float | None = None
    characters: int | None = None
    files: Sequence[str] = ()


class LoggedCall(Struct, tag="call"):
    """A tool call, with its outcome if that is known.

    `at` is when it began, and `retries` are when it was tried again after an outage.
    """

    at: str
    id: str
    name: str
    arguments: Any
    result: Any = None
    error: str | None = "It started, and its outcome is unknown."
    artifacts: Sequence[str] = ()
    seconds: float | None = None
    retries: Sequence[str] = ()


class Note(Struct, tag="remark"):
    """A pause, an answer to a question, a resume or a failure."""

    at: str
    text: str


Step = ModelCall | LoggedCall | Note


class Spending(Struct, kw_only=True):
    """Tokens and cost. `cost` is in US dollars, and None once any reply's price is unknown.

    Neither it nor `usage` covers the `unanswered_requests`.
    """

    usage: Usage = Usage()
    cost: float | None = 0.0
    unanswered_requests: int = 0

    def add(self, request: ModelCall) -> None:
        if request.reply is None:
            self.unanswered_requests += 1
        else:
            self.usage += request.usage
            before, price = self.cost, request.cost
            self.cost = None if before is None or price is None else before + price


class LoggedRun(Spending):
    """One request, with the steps that led to its answer."""

    at: str
    request: str
    files: Sequence[str]
    status: str = "unfinished"
    answer: str = ""
    error: str | None = None
    steps: list[Step] = []


class ProviderUsage(Spending):
    """What one model at one endpoint was sent, and what that cost."""

    model: str
    endpoint: str
    roles: list[str] = []
    files: list[str] = []
    media: list[Attachment] = []


class ConversationLog(Spending):
    """A whole conversation: its runs in order, and its spending by provider."""

    conversation: str
    runs: list[LoggedRun] = []
    providers: list[ProviderUsage] = []


async def read_log(database: Database, conversation: str) -> ConversationLog:
    reader = _Reader(ConversationLog(conversation), Journal(database, conversation))
    for at, entry in await conversations.timeline(database, conversation):
        reader.read(at, entry)
    reader.finish()
    return reader.log


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")


class _Reader:
    def __init__(self, log: ConversationLog, empty: Journal) -> None:
        self.log, self._replay = log, empty
        self._requests: dict[tuple[str, str], ToolModelRequest] = {}
        self._run = LoggedRun("", "", ())
        self._at = ""
        self._opened: ContextOpened | None = None
        self._unsent: list[Sent] = []
        self._places: dict[str, int] = {}
        self._before_resume: tuple[str, str | None] | None = None  # A status and an error.

    def read(self, saved: float, entry: Entry) -> None:
        lost, known = self._replay.lost, len(self._replay.lost)
        self._replay.add(entry)
        self._unanswered(lost[known:])
        at = self._at = timestamp(saved)
        steps = self._run.steps
        before_resume, self._before_resume = self._before_resume, None
        match entry:
            case RunRequested():
                earlier, self._run = self._run, LoggedRun(at, entry.text, entry.files)
                self.log.runs.append(self._run)
                if entry.direct and before_resume:  # The resume makes a failed call anew.
                    earlier.status, earlier.error = before_resume
                    self._run.steps.append(earlier.steps.pop())
            case ContextOpened():  # The recap that follows stands for all that came before.
                self._opened, self._unsent = entry, []
            case Message():
                media = [Attachment(m.name, m.media_type, len(m.data)) for m in entry.media]
                self._unsent.append(Sent("message", entry.text, media))
            case ToolResult():
                self._unsent.append(Sent("tool result", entry.text))
            case Reply() if entry.usage.model_calls:
                self._add_agent_call(entry)
                self._unsent = []
            case ToolModelRequest():
                self._requests[entry.call, entry.key] = entry
            case ToolModelReply() | DiscardedReply() if entry.call:
                self._add(_answered(self._for_tool(entry), Reply(entry.text, usage=entry.usage)))
            case DiscardedReply():
                self._add_agent_call(Reply(entry.text, usage=entry.usage))
                self._unsent = []
            case CallStarted():
                self._places[entry.id] = len(steps)
                steps.append(LoggedCall(at, entry.id, entry.name, entry.arguments))
            case CallFinished():
                self._finished(entry, saved)
            case ApprovalAnswered():
                steps.append(Note(at, f"The user answered {entry.answer} for {entry.call}."))
            case RunResumed():
                self._before_resume = self._run.status, self._run.error
                self._run.status, self._run.error = "unfinished", None
                steps.append(Note(at, "Resumed."))
            case RunEnded():
                self._ended(entry)

    def finish(self) -> None:
        self._unanswered(self._replay.in_flight)

    def _unanswered(self, requests: Sequence[ContextOpened | ToolModelRequest]) -> None:
        """Log requests with no reply: they may have reached the provider all the same."""
        for request in requests:
            if isinstance(request, ContextOpened):
                self._add_agent_call(None)
            else:
                self._add(self._for_tool(request))

    def _for_tool(self, entry: ToolModelRequest | ToolModelReply | DiscardedReply) -> ModelCall:
        request = ModelCall(self._at, entry.role, entry.model, entry.endpoint, None)
        if sent := self._requests.get((entry.call, entry.key)):  # Format 1 has none.
            request.characters, request.files = sent.characters, sent.files
        return request

    def _ended(self, ended: RunEnded) -> None:
        run = self._run
        run.status, run.answer, run.error = ended.status, ended.answer, ended.error
        run.steps += [Note(self._at, f"Paused: {question.text}") for question in ended.questions]
        if ended.error:
            run.steps.append(Note(self._at, f"Failed: {ended.error}"))

    def _finished(self, call: CallFinished, saved: float) -> None:
        steps = self._run.steps
        place = self._places.pop(call.id, len(steps))
        # Only a call with side effects has an entry for its start.
        began = steps[place].at if place < len(steps) else timestamp(saved - call.seconds)
        retried = self._replay.noted.get((call.id, RETRIED_AT))
        retries = [timestamp(at) for at in retried.value] if retried else []
        outcome = call.result, call.error, call.artifacts, call.seconds, retries
        steps[place : place + 1] = [LoggedCall(began, call.id, call.name, call.arguments, *outcome)]

    def _add_agent_call(self, reply: Reply | None) -> None:
        if opened := self._opened:
            asked = ModelCall(self._at, "agent", opened.model, opened.endpoint, [*self._unsent])
            self._add(_answered(asked, reply) if reply else asked)

    def _add(self, request: ModelCall) -> None:
        providers, key = self.log.providers, (request.model, request.endpoint)
        provider = next(
            (known for known in providers if (known.model, known.endpoint) == key), None
        )
        if provider is None:
            providers.append(provider := ProviderUsage(*key))
        if request.role not in provider.roles:
            provider.roles.append(request.role)
        provider.files += [file for file in request.files if file not in provider.files]
        for sent in request.sent or ():
            provider.media += [file for file in sent.media if file not in provider.media]
        self._run.steps.append(request)
        for spending in (self._run, provider, self.log):
            spending.add(request)


def _answered(request: ModelCall, reply: Reply) -> ModelCall:
    request.reply, request.usage = reply.text, reply.usage
    request.calls = [call.name for call in reply.calls]
    # A server that reports no tokens has not made the reply free.
    request.cost = models.cost(request.model, reply.usage) if reply.usage.input_tokens else None
    return request
