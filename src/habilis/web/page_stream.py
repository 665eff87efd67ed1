"""A conversation as the page draws it: the journal, with what a live run has yet to save."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis import call_ids
from habilis.api.conversations import Conversation, ReplayedEntry
from habilis.arguments import parse
from habilis.bots.discovery import name_of
from habilis.constants import BUILDERS, MAX_SHOWN, USE_TOOL
from habilis.entries import (
    CallFinished,
    CallStarted,
    DiscardedReply,
    Entry,
    Reason,
    RunEnded,
    RunRequested,
    RunResumed,
    ToolModelReply,
)
from habilis.errors import ToolError
from habilis.events import (
    Event,
    ModelReplied,
    Notice,
    Progress,
    Result,
    Retrying,
    RunFinished,
    TextDelta,
)
from habilis.transcript import Reply, Usage
from habilis.values import as_text, clip, show_call
from habilis.web.conversations import files_of
from habilis.web.http import KEEP_ALIVE, event_stream, frame
from habilis.web.markup import fenced_in, highlighted, rendered
from habilis.web.runs import LiveRun
from habilis.web.state import ServerState, site_of

# A plan may make thousands of calls. The timeline has them all.
MAX_CARDS = 200

FRAME_SECONDS = 0.04
# The pause after a frame is this many times what it took to draw, so no page hogs the server.
PAUSE_FACTOR = 10


class TurnText(Struct, tag="said"):
    """A reply's text, as HTML."""

    html: str


class Card(Struct, tag="call"):
    """One call. `built` names the tool that it makes; `code` is HTML, by who wrote it."""

    id: str
    name: str = ""
    shown: str = ""
    built: str | None = None
    state: str = "waiting"
    outcome: str = ""
    version: int | None = None
    seconds: float | None = None
    stages: list[str] = []
    code: dict[str, str] = {}

    def describe(self, name: str, arguments: Any) -> None:
        given = arguments if isinstance(arguments, dict) else {}
        if name == USE_TOOL and isinstance(given.get("name"), str):
            name, arguments, given = given["name"], given.get("arguments", {}), {}
        self.name, self.shown = name, clip(show_call(name, arguments), MAX_SHOWN)
        if name in BUILDERS:
            self.built = f"{given.get('name', '')}"
            self.shown = clip(str(given.get("requirement") or given.get("problem", "")), MAX_SHOWN)
        elif name == "run_plan":
            self.shown, self.code["plan"] = "", highlighted(str(given.get("code", "")), "python")


class Turn(Struct):
    """One run, as the page shows it."""

    request: str
    attached: list[dict[str, Any]]
    direct: bool
    items: list[TurnText | Card] = []
    hidden_calls: int = 0
    made: list[dict[str, Any]] = []
    notices: list[str] = []
    questions: list[dict[str, Any]] = []
    status: str = "unfinished"
    error: str | None = None
    reason: Reason | None = None
    can_resume: bool = False
    cut_short: bool = False
    unaided: bool = False
    usage: Usage = Usage()
    unanswered_requests: int = 0


class TurnReader:
    """Builds a conversation's turns from number `first` on. `files` may be downloaded, by path."""

    def __init__(
        self, conversation: Conversation, files: dict[str, dict[str, Any]], first: int
    ) -> None:
        self.turns: list[Turn] = []
        self._files = files
        self._cards: dict[str, Card] = {}
        number = -1
        for replayed in conversation.replay():
            number += isinstance(replayed.entry, RunRequested)
            if number >= first:
                self._read(replayed.entry)
                self._note_state(replayed)

    def _note_state(self, replayed: ReplayedEntry) -> None:
        for call_id, call in replayed.calls:
            arguments: Any = call.arguments
            with suppress(ToolError):
                arguments = parse(arguments)
            self._card(call_id).describe(call.name, arguments)
        if self.turns:
            self.turns[-1].unanswered_requests = replayed.lost_requests
            if isinstance(replayed.entry, RunEnded):
                self.turns[-1].can_resume = replayed.can_resume

    def overlay(self, events: Iterable[Event]) -> None:
        """Add what the journal never holds: stages, notices and the start of a read-only call."""
        for event in events:
            match event:
                case CallStarted():
                    self._read(event)
                case Progress():
                    self._card(event.call).stages.append(event.text)
                case Notice():
                    self.turns[-1].notices.append(event.text)
                case Retrying():
                    self.turns[-1].notices.append(event.reason)
                case RunFinished() if self.turns[-1].status == "unfinished":
                    self.turns[-1].error = event.result.error
                    self.turns[-1].reason = event.result.reason

    def _read(self, entry: Entry) -> None:
        match entry:
            case RunRequested():
                self.turns.append(Turn(entry.text, self._links(entry.files), bool(entry.direct)))
            case Reply():
                self._replied(entry)
            case CallStarted() if (card := self._card(entry.id)).state == "waiting":
                card.describe(entry.name, entry.arguments)
                card.state = "running"
            case CallFinished():
                self._finished(entry)
            case ToolModelReply():
                self._consulted(entry)
            case DiscardedReply():
                self.turns[-1].usage += entry.usage
            case RunResumed():
                turn = self.turns[-1]
                turn.status, turn.error, turn.reason, turn.questions = "unfinished", None, None, []
            case RunEnded():
                self._ended(entry)

    def _replied(self, reply: Reply) -> None:
        self.turns[-1].usage += reply.usage
        if reply.text.strip():
            self.turns[-1].items.append(TurnText(rendered(reply.text)))

    def _finished(self, call: CallFinished) -> None:
        card = self._card(call.id)
        card.describe(call.name, call.arguments)
        card.state = "done" if call.error is None else "failed"
        card.outcome = clip(as_text(call.result) if call.error is None else call.error, MAX_SHOWN)
        if card.built is not None and isinstance(call.result, dict):
            card.outcome = str(call.result.get("tests", card.outcome))
        card.version, card.seconds = call.version, call.seconds
        made = self.turns[-1].made
        made += [file for file in self._links(call.artifacts) if file not in made]

    def _consulted(self, said: ToolModelReply) -> None:
        self.turns[-1].usage += said.usage
        role = said.role
        if role in ("writer", "examiner") and (found := fenced_in(said.text)):
            code = self._card(said.call).code
            # The writer sends the whole file again, where the examiner may send additions.
            earlier = f"{code[role]}\n" if role == "examiner" and role in code else ""
            code[role] = earlier + highlighted(found, "python")

    def _ended(self, ended: RunEnded) -> None:
        turn = self.turns[-1]
        turn.status, turn.error, turn.cut_short = ended.status, ended.error, ended.cut_short
        turn.unaided, turn.reason = ended.unaided, ended.reason
        turn.questions = [
            {
                **question.as_json(),
                "detail": question.detail
                and highlighted(
                    question.detail, "diff" if question.detail[:3] == "---" else "python"
                ),
            }
            for question in ended.questions
        ]

    def _card(self, call_id: str) -> Card:
        if call_id not in self._cards:
            turn = self.turns[-1]
            self._cards[call_id] = Card(call_id)
            if call_ids.is_inner(call_id) and len(turn.items) >= MAX_CARDS:
                turn.hidden_calls += 1
            else:
                turn.items.append(self._cards[call_id])
        return self._cards[call_id]

    def _links(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        return [self._files.get(path) or {"name": Path(path).name, "path": path} for path in paths]


def draft_in(events: Sequence[Event]) -> str:
    """Return the text of the reply that is still streaming, or that was cut off."""
    pieces = []
    for event in reversed(events):
        match event:
            case TextDelta():
                pieces.append(event.text)
            case ModelReplied() | Retrying():
                break
            case RunFinished() if event.result.status != "failed":
                break
    return "".join(reversed(pieces))


async def watch(request: Request) -> Response:
    site, conversation = site_of(request), request.path_params["id"]
    await site.conversation(conversation)
    return event_stream(_frames(site, conversation))


async def _frames(site: ServerState, conversation: str) -> AsyncIterator[bytes]:
    """Yield a frame with every turn, then frames with the last turn or only its streaming text."""
    run = site.runs.latest(conversation)
    seen = len(run.events) if run else 0
    state = await _state(site, conversation, run, 0)
    yield frame(state)
    if run is None or not state["running"]:
        return
    last = len(state["turns"]) - 1
    async for batch in run.follow(seen):
        began = time.perf_counter()
        if not batch:
            drawn = KEEP_ALIVE
        elif all(isinstance(event, TextDelta) for event in batch):
            drawn = frame({"draft": await asyncio.to_thread(rendered, draft_in(run.events))})
        else:
            drawn = frame(await _state(site, conversation, run, last))
        pause = max(FRAME_SECONDS, PAUSE_FACTOR * (time.perf_counter() - began))
        yield drawn
        await asyncio.sleep(pause)


async def _state(
    site: ServerState, conversation: str, run: LiveRun | None, first: int
) -> dict[str, Any]:
    running = run is not None and run.result is None
    events: list[Event] = [*run.events] if run else []
    stored = await site.conversation(conversation)
    files = {file["path"]: file for file in files_of(site, stored)}
    reader = await asyncio.to_thread(TurnReader, stored, files, first)
    if run and stored.run_count < run.turn:  # No worker has taken it yet.
        reader.turns.append(Turn(run.request, [], direct=False))
    elif run and run.result and not running and _has_moved_on(stored, run.result):
        events = []
    reader.overlay(events)
    return {
        "first": first,
        "turns": reader.turns,
        "draft": await asyncio.to_thread(rendered, draft_in(events)),
        "running": running,
        "bot": stored.bot and name_of(Path(stored.bot)),
    }


def _has_moved_on(stored: Conversation, result: Result) -> bool:
    """Whether another process, such as `habilis resume`, has added to the conversation since."""
    if stored.status == "unfinished":
        return result.status != "failed"
    return (stored.status, stored.result.answer) != (result.status, result.answer)


ROUTES = [Route("/api/conversations/{id}/view", watch)]
