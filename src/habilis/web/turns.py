"""A conversation as the page draws it: the journal, with what a live run has yet to save."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from habilis.constants import BUILDERS
from habilis.entries import (
    Asked,
    CallFinished,
    CallStarted,
    Consulted,
    Discarded,
    Ended,
    Entry,
    Reason,
    Resumed,
)
from habilis.errors import ToolError
from habilis.events import Event, ModelReplied, Notice, Progress, Retrying, RunFinished, TextDelta
from habilis.gate.arguments import parse
from habilis.gate.catalog import USE_TOOL
from habilis.gate.results import MAX_SHOWN, as_text, clip
from habilis.gate.retry import can_resume
from habilis.gate.tool import show_call
from habilis.store import Journal
from habilis.transcript import Reply, Usage
from habilis.web.markup import fenced_in, highlighted, rendered

# A plan may make thousands of calls. The timeline has them all.
MAX_CARDS = 200


class Said(Struct, tag="said"):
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
    request: str
    attached: list[dict[str, Any]]
    direct: bool
    items: list[Said | Card] = []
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


class Reader:
    """`files` are those that may be downloaded, by path. Turns before `first` are left out."""

    def __init__(self, journal: Journal, files: dict[str, dict[str, Any]], first: int) -> None:
        self.turns: list[Turn] = []
        self._files, self._replay = files, Journal(journal.database)
        self._cards: dict[str, Card] = {}
        number = -1
        for entry in journal.entries:
            self._replay.add(entry)
            number += isinstance(entry, Asked)
            if number >= first:
                self._read(entry)
                if self.turns:
                    self.turns[-1].unanswered_requests = len(self._replay.lost)

    def overlay(self, events: Iterable[Event]) -> None:
        """What the journal never holds: stages, notices and the start of a read-only call."""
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
            case Asked():
                self.turns.append(Turn(entry.text, self._links(entry.files), bool(entry.direct)))
            case Reply():
                self._replied(entry)
            case CallStarted() if (card := self._card(entry.id)).state == "waiting":
                card.describe(entry.name, entry.arguments)
                card.state = "running"
            case CallFinished():
                self._finished(entry)
            case Consulted():
                self._consulted(entry)
            case Discarded():
                self.turns[-1].usage += entry.usage
            case Resumed():
                turn = self.turns[-1]
                turn.status, turn.error, turn.reason, turn.questions = "unfinished", None, None, []
            case Ended():
                self._ended(entry)

    def _replied(self, reply: Reply) -> None:
        self.turns[-1].usage += reply.usage
        if reply.text.strip():
            self.turns[-1].items.append(Said(rendered(reply.text)))
        for call_id, call in self._replay.unanswered:
            arguments: Any = call.arguments
            with suppress(ToolError):
                arguments = parse(arguments)
            self._card(call_id).describe(call.name, arguments)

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

    def _consulted(self, said: Consulted) -> None:
        self.turns[-1].usage += said.usage
        role = said.role
        if role in ("writer", "examiner") and (found := fenced_in(said.text)):
            code = self._card(said.call).code
            # The writer sends the whole file again, where the examiner may send additions.
            earlier = f"{code[role]}\n" if role == "examiner" and role in code else ""
            code[role] = earlier + highlighted(found, "python")

    def _ended(self, ended: Ended) -> None:
        turn = self.turns[-1]
        turn.status, turn.error, turn.cut_short = ended.status, ended.error, ended.cut_short
        turn.unaided, turn.reason = ended.unaided, ended.reason
        turn.can_resume = can_resume(self._replay)
        turn.questions = [
            {
                "call": each.call,
                "topic": each.topic,
                "text": each.text,
                "offers_always": each.offers_always,
                "detail": each.detail
                and highlighted(each.detail, "diff" if each.detail[:3] == "---" else "python"),
            }
            for each in ended.questions
        ]

    def _card(self, call_id: str) -> Card:
        if call_id not in self._cards:
            turn = self.turns[-1]
            self._cards[call_id] = Card(call_id)
            if "." in call_id and len(turn.items) >= MAX_CARDS:
                turn.hidden_calls += 1
            else:
                turn.items.append(self._cards[call_id])
        return self._cards[call_id]

    def _links(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        return [self._files.get(path) or {"name": Path(path).name, "path": path} for path in paths]


def draft_in(events: Sequence[Event]) -> str:
    """The text of the reply that is still streaming, or that was cut off."""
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
