"""`RunRequest`, the one description of a run, and the checks that it must pass."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from habilis.arguments import Schema, with_decimals
from habilis.constants import MAX_PROMPT
from habilis.conversion import from_json, schema_of
from habilis.entries import Allow, Approval, BudgetLimits
from habilis.errors import UsageError
from habilis.events import Event, Result, RunFinished
from habilis.gate import Approver, Budget
from habilis.gate.approval import check_answers
from habilis.literals import decode_exact
from habilis.models import Model
from habilis.store import Journal
from habilis.text import Text
from habilis.values import json_in, map_json

MAX_FILES = 200
RUN_LIMITS = ("allow", "budget", "max_rounds")  # What a run keeps when it is resumed.
FilePath = str | os.PathLike[str]
Events = AsyncGenerator[Event, None]
_FIELD_TYPES = (
    ("prompt", str, '"Hello"'),
    ("conversation", str, "result.conversation"),
    ("allow", Allow, 'Allow(read=["data"])'),
    ("budget", Budget, "Budget(tokens=50_000)"),
    ("max_rounds", int, "25"),
    ("by_user", int, "True"),  # The text "false" must not approve a call.
)


class RunRequest(Struct, frozen=True):
    """Describes a run to start or to resume, in this process or on a worker.

    To start one, give a `prompt`, or a `tool` to call with no model. To resume one, give its
    `conversation`. A limit that is None is the default for a new run, and stays as it was in a
    resumed one.
    """

    prompt: str | None = None
    tool: str | None = None
    arguments: Any = None
    """The tool's arguments, as a mapping or as JSON text."""
    by_user: bool = False
    """The user typed these arguments, which approves them and the files that they name."""
    conversation: str | None = None
    """The conversation to continue, or whose run to resume."""
    answers: Mapping[str, Approval | bool] = {}
    """The answers to a paused run's questions, by `Question.call`."""
    files: Sequence[FilePath] = ()
    allow: Allow | None = None
    budget: Budget | None = None
    max_rounds: int | None = None
    approve: Approver | None = None
    output: Any = None
    """The type of `Result.output`."""
    deps: Any = None
    """What functions and hooks get as `ToolContext.deps`."""
    model: str | Model | None = None
    instructions: str = ""
    """Added to the agent's own, for this run."""
    bot: str | None = None
    """A manifest or a bot's name. None is the conversation's own bot, and "" is no bot."""
    queue: bool | None = None
    """Whether a worker takes it. With None, only a run that was queued before is."""
    deltas: bool = True
    """Stream the model's replies."""
    live: bool = True
    """Send each event at once. Without it they may come late, or from a worker not at all."""
    new_id: str | None = None
    """The id for a new conversation, by which it can be found after a crash."""
    is_row: bool = False
    """The conversation is one row of a batch, and is left out of lists."""
    granted_paths_only: bool = False
    """Even with `by_user`, the arguments may name only attached and granted files."""
    in_doubt: bool = False
    """An equal call may have taken effect, so the user is asked before this one runs."""
    overrides: tuple[str, ...] | None = None
    """For an `Agent`'s run: which of `RUN_LIMITS` were given for it, and are no defaults."""

    def __post_init__(self) -> None:
        if self.prompt is not None and self.tool is not None:
            raise UsageError(Text("A request has either a prompt or a tool, not both."))
        for name, kind, example in _FIELD_TYPES:
            if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                raise _wrong_type(name, value, example)
        if self.approve is not None and not callable(self.approve):
            raise _wrong_type("approve", self.approve, "lambda question: False")
        if self.max_rounds is not None and self.max_rounds < 0:
            raise UsageError(Text("max_rounds cannot be negative."))
        if self.answers:
            check_answers(self.answers)

    @property
    def budget_limits(self) -> BudgetLimits:
        """The budget as the journal stores it."""
        return astuple(self.budget or Budget())


def _wrong_type(name: str, value: object, example: str) -> UsageError:
    return UsageError(
        Text(
            "{name} cannot be of type {kind}. Write it like this: {name}={example}",
            name=name,
            kind=type(value).__name__,
            example=example,
        )
    )


class RequestRunner(Protocol):
    """Carries out requests, in this process or through the queue."""

    def start(self, request: RunRequest, journal: Journal) -> Events:
        """Begin a run. The journal is empty if the conversation is new."""

    def resume(self, request: RunRequest, journal: Journal) -> Events:
        """Continue the journal's latest run."""


async def result_of(events: Events) -> Result:
    """Consume a run's events and return its result."""
    async with aclosing(events):
        async for event in events:  # noqa: B007
            pass
    assert isinstance(event, RunFinished)
    return event.result


class Output(Struct, frozen=True):
    """How to ask for a typed answer, and how to read it. `read` raises ValueError."""

    instruction: str
    read: Callable[[str], Any]

    @classmethod
    def of(cls, kind: Any) -> "Output | None":
        """Return the output for a type, if one is given.

        The schema goes in the message: that works on every API and keeps the prompt cache.
        """
        if kind is None or isinstance(kind, Output):
            return kind
        try:
            schema = schema_of(kind)
        except TypeError as error:
            raise UsageError(
                Text("The output type has no JSON form: {error}", error=error)
            ) from error
        shown = msgspec.json.encode(schema).decode()
        return cls(
            f"Your final answer must be only JSON that fits this schema: {shown}",
            lambda answer: from_json(_exact_json(answer, schema), kind),
        )


def _exact_json(answer: str, schema: Schema) -> Any:
    """Decode an answer, and keep every digit of the numbers that are to be Decimals."""
    whole = {"properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
    try:
        exact = with_decimals({"answer": json_in(answer, decode_exact)}, whole)["answer"]
        return map_json(exact, lambda leaf: leaf)  # Plain dicts, with no literals on the side.
    except RecursionError:
        raise ValueError("the JSON nests too deep") from None


def check_prompt(prompt: str, *, has_files: bool) -> None:
    """Raise UsageError for a prompt that cannot be sent."""
    if not prompt.strip() and not has_files:
        raise UsageError(Text("The request is empty."))
    if len(prompt) > MAX_PROMPT:
        raise UsageError(
            Text(
                "The request is over {max_prompt:,} characters. Attach it as a file.",
                max_prompt=MAX_PROMPT,
            )
        )
    _check_encoding(prompt)


def attachments(files: FilePath | Iterable[FilePath], home: Path) -> dict[str, str]:
    """Check the files to attach, and map each one's real path to the path as it was given."""
    names = _names(files, Text("A file to attach is empty or not a valid name."))
    if len(names) > MAX_FILES:
        raise UsageError(
            Text(
                "More than {max_files} files are attached. Attach their folder instead.",
                max_files=MAX_FILES,
            )
        )
    attached = {_attachable(name, home): name for name in names}
    _check_encoding("".join(attached))
    return attached


def resolve_paths(allow: Allow | None) -> Allow:
    """Make the granted folders absolute, so that they mean the same wherever a run resumes."""
    if allow is None:
        return Allow()
    allow = Allow(
        **{
            kind: _names(given, Text("A {kind} grant is empty or not a valid name.", kind=kind))
            for kind, given in asdict(allow).items()
        }
    )
    return replace(allow, read=tuple(map(_real, allow.read)), write=tuple(map(_real, allow.write)))


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def _check_encoding(text: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise UsageError(Text("The request, or a file's name, is not valid UTF-8 text.")) from None


def _names(given: FilePath | Iterable[FilePath], if_invalid: Text) -> tuple[str, ...]:
    """Return one name or several as a tuple.

    Read letter by letter, "/data" would name the root. An empty path would be the working folder.
    """
    several = [given] if isinstance(given, str | os.PathLike) else given
    try:
        names = tuple(os.fspath(name) for name in several)
    except TypeError:
        raise UsageError(if_invalid) from None
    if not all(isinstance(name, str) and name and "\0" not in name for name in names):
        raise UsageError(if_invalid)
    return names


def _attachable(given: str, home: Path) -> str:
    from habilis.library.file_access import is_env_file, is_protected

    path = Path(_real(given))
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise UsageError(
            Text("Cannot attach {given}: there is no such file or folder.", given=given)
        )
    if is_env_file(Path(given)) or is_protected(path, home, outputs_too=False):
        raise UsageError(
            Text("Cannot attach {path}: it holds keys or Habilis's own state.", path=Path(given))
        )
    if not os.access(path, os.R_OK):
        raise UsageError(Text("Cannot attach {given}: it is not readable.", given=given))
    return str(path)
