"""What passes between a submitter and a worker, as JSON: add fields, with defaults."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import msgspec

from habilis import errors
from habilis.entries import Allow, Approval, Record
from habilis.errors import HabilisError, ModelError
from habilis.events import Event
from habilis.gate import Budget
from habilis.gate.error_text import StoredText
from habilis.text import Text, message_of

_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class QueuedRequest(Record, frozen=True):
    """The part of a `RunRequest` that a worker gets.

    It is a `prompt`, a direct call of `tool`, or with neither, a resume with `answers`. It names no
    model, endpoint, module or path: those are the worker's own. `files` has each attachment's name
    in the database, and how the arguments spell it. Only a `watched` run's events are passed on.
    `output` asks for a typed answer, and `mismatch` is why the last answer did not fit the type.
    """

    prompt: str | None = None
    tool: str | None = None
    arguments: Any = None
    by_person: bool = False
    answers: dict[str, Approval] = {}  # noqa: RUF012
    files: dict[str, str] = {}  # noqa: RUF012
    allow: Allow = Allow()
    budget: Budget = Budget()
    max_rounds: int | None = None
    watched: bool = False
    deltas: bool = False
    is_row: bool = False
    in_doubt: bool = False
    overrides: tuple[str, ...] = ()
    output: str = ""
    mismatch: str = ""


class Failure(Record, frozen=True):
    """The exception that ended a run on a worker."""

    kind: str
    message: str
    status: int | None = None
    text: StoredText | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        status = error.status if isinstance(error, ModelError) else None
        text = message_of(error)
        return cls(
            type(error).__name__,
            str(error),
            status,
            StoredText.of(text) if isinstance(text, Text) else None,
        )

    def as_error(self) -> HabilisError:
        kind = getattr(errors, self.kind, None)
        if not (isinstance(kind, type) and issubclass(kind, HabilisError)):
            return HabilisError(
                Text(
                    "The worker failed with {kind}: {message}", kind=self.kind, message=self.message
                )
            )
        if issubclass(kind, ModelError):
            return kind(self._message(), status=self.status)
        return kind(self._message())

    def _message(self) -> Text | str:
        """Rebuild the message with its fields, unless they came to read differently as JSON."""
        return self.text.restore(self.message) if self.text else self.message


def encode_events(events: Iterable[Event]) -> str:
    return msgspec.json.encode([(type(event).__name__, event) for event in events]).decode()


def decode_events(body: str) -> list[Event]:
    """Decode a batch of events, leaving out kinds that only a newer worker knows."""
    pairs = msgspec.json.decode(body, type=list[tuple[str, msgspec.Raw]])
    return [msgspec.json.decode(raw, type=_EVENTS[kind]) for kind, raw in pairs if kind in _EVENTS]


def queue_name(toolset: str, bot: str | None) -> str:
    """Name the queue of the workers that were started with that toolset and a bot of that name."""
    return f"{toolset}:{Path(bot).stem}"[:128] if bot else toolset
