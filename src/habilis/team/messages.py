"""What passes between a submitter and a worker, as JSON: add fields, with defaults."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import msgspec

from habilis import errors
from habilis.api import Runtime
from habilis.entries import Allow, Approval, Record
from habilis.errors import HabilisError, ModelError, UsageError
from habilis.events import Event
from habilis.gate import Budget

if TYPE_CHECKING:
    from habilis.team.postgres import PostgresDatabase

_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


class Order(Record, frozen=True):
    """A `prompt`, a direct call of `tool`, or with neither, a resume with `answers`.

    It names no model, endpoint, module or path: those are the worker's own. `files` has each
    attachment's name in the database, and how the arguments spell it. Only a `watched` run's
    events are passed on.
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


class Failure(Record, frozen=True):
    kind: str
    message: str
    status: int | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        status = error.status if isinstance(error, ModelError) else None
        return cls(type(error).__name__, str(error), status)

    def as_error(self) -> HabilisError:
        kind = getattr(errors, self.kind, None)
        if not (isinstance(kind, type) and issubclass(kind, HabilisError)):
            return HabilisError(f"The worker failed with {self.kind}: {self.message}")
        if issubclass(kind, ModelError):
            return kind(self.message, status=self.status)
        return kind(self.message)


def encode_events(events: Iterable[Event]) -> str:
    return msgspec.json.encode([(type(each).__name__, each) for each in events]).decode()


def decode_events(body: str) -> list[Event]:
    """Kinds that a newer worker sends are left out."""
    pairs = msgspec.json.decode(body, type=list[tuple[str, msgspec.Raw]])
    return [msgspec.json.decode(raw, type=_EVENTS[kind]) for kind, raw in pairs if kind in _EVENTS]


def shared_database(runtime: Runtime) -> "PostgresDatabase":
    if not runtime.settings.database_url:
        raise UsageError("A queue needs PostgreSQL. Set HABILIS_DATABASE_URL.")
    return cast("PostgresDatabase", runtime.database)


def queue_name(toolset: str, bot: str | None) -> str:
    """A run goes only to workers that were started with its toolset and a bot of its name."""
    return toolset if bot is None else f"{toolset}:{Path(bot).stem}"[:128]
