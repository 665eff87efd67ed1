"""What a conversation's journal holds. These are stored as JSON: add fields, with defaults."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from habilis.constants import DEFAULT_ROUNDS
from habilis.questions import wording
from habilis.text import render
from habilis.transcript import Message, Reply, ToolResult, ToolSpec, Usage
from habilis.values import as_text

Approval = Literal["yes", "no", "always"]
"""An answer to a `Question`. "always" counts as "yes" where the question does not offer it."""
Status = Literal["done", "paused", "failed"]
ErrorKind = Literal["error", "declined", "refused", "outage", "not_admitted"]
# A run is `interrupted` when its process is told to end, and `stopped` for good in a queue.
Reason = Literal["interrupted", "stopped", "budget", "timeout", "model", "call", "error"]
INTERRUPTED = "Interrupted."
# Keys of checkpoints: the arguments that `before_call` chose, or None if it kept them, and an
# outcome on which `after_call` failed.
BEFORE_CALL = "before_call"
AFTER_CALL = "after_call"
BudgetLimits = tuple[int | None, float | None, float | None]  # Tokens, dollars and seconds.


class Record(Struct, frozen=True, omit_defaults=True):
    """The base of what is stored as JSON. A field at its default is left out."""


class Allow(Record, frozen=True):
    """What the user permits ahead of time, so that an unattended run need not pause."""

    hosts: tuple[str, ...] = ()
    internal_hosts: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    if TYPE_CHECKING:  # A run takes these too, and stores them as tuples of text.

        def __init__(
            self,
            hosts: Sequence[str] = (),
            internal_hosts: Sequence[str] = (),
            packages: Sequence[str] = (),
            secrets: Sequence[str] = (),
            read: Sequence[str | PathLike[str]] | PathLike[str] = (),
            write: Sequence[str | PathLike[str]] | PathLike[str] = (),
        ) -> None: ...


QuestionKind = Literal[
    "call",  # Run a function that is marked `needs_approval`.
    "library_call",  # Run a library tool that can change `needs.hosts` or write `needs.write`.
    "mcp_call",  # Run a tool of the MCP server `subject.server`, outside the sandbox.
    "repeat_call",  # Run a call again, although an earlier try may have taken effect.
    "grant",  # Give a library tool `needs`.
    "private_hosts",  # Let it reach `needs.hosts`, which have turned out to be private.
    "keep_always",  # Let a repaired tool go on running unasked.
    "replace_routine",  # Replace the routine `subject.routine`.
    "bot_module",  # Hand over to `subject.bot`, which runs `subject.module` unconfined.
    "replace_example",  # Let `subject.example` replace one with `subject.earlier_result`.
    "overrule_test",  # Let `subject.example` overrule the test in `subject.tests`.
    "drop_case",  # Drop a stored case, which a repair fails with `subject.problem`.
    "drop_tests",  # Drop the stored `subject.tests`, and accept `subject.results`.
    "other",  # Also any question that was stored without a kind.
]


class Subject(Record, frozen=True):
    """What a question is about, besides its call and its needs. Its kind says which fields count.

    `changed` says that the tool's code differs from what was allowed before, and `read_only` that
    it claims only to read from its hosts. `addresses` maps private hosts to where they point.
    Of `needs.write`, `folders` and `files` are those that already exist. `example` holds a call's
    arguments, and `result` what it is said to return.
    """

    changed: bool = False
    read_only: bool = False
    addresses: dict[str, str] = {}
    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    server: str = ""
    server_location: str = ""
    routine: str = ""
    bot: str = ""
    module: str = ""
    example: dict[str, Any] | None = None
    result: Any = None
    earlier_result: Any = None
    problem: str = ""
    tests: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


class Question(Record, frozen=True):
    """Something that only the user can allow. `detail` is the code or diff behind it.

    `topic` identifies exactly what is asked, so that an answer never covers anything else.
    `arguments` are those of the call that asks. `needs` is what a yes would permit, where
    `internal_hosts` repeats those of `hosts` that are on this machine or a private network.
    """

    call: str
    tool: str
    topic: str
    text: str
    detail: str = ""
    offers_always: bool = False
    kind: QuestionKind = "other"
    arguments: dict[str, Any] = {}
    needs: Allow = Allow()
    subject: Subject = field(default_factory=Subject)

    def __hash__(self) -> int:
        return hash((self.call, self.topic))

    def render(self, language: str) -> str:
        """Return `text` in a language, such as "ja", or in English if it is not translated."""
        return render(wording(self), language)

    def as_json(self) -> dict[str, Any]:
        """Return the question as JSON values, with every field present even if it is empty."""
        return asdict(self) | {"needs": asdict(self.needs), "subject": asdict(self.subject)}


class RunRequested(Record, frozen=True, tag="asked"):
    """The start of a run: the user's own words, files, permissions and limits.

    A `direct` run is one tool call with no model; "person" if they typed it themselves.
    """

    text: str
    files: tuple[str, ...] = ()
    allow: Allow = Allow()
    direct: Literal["person", "program"] | None = None
    toolset: str = "default"
    max_rounds: int = DEFAULT_ROUNDS
    budget: BudgetLimits = (None, None, None)
    instructions: str = ""  # Those given for this run alone.
    overrides: tuple[str, ...] = ()  # The options that a resume keeps, despite an agent's defaults.


class ContextOpened(Record, frozen=True, tag="opened"):
    """The start of a model context.

    `fingerprint` covers the system prompt and the agent's own tools. `offered` are the tools
    that search found for the first request, which follow those in the tools array.
    """

    model: str
    endpoint: str
    fingerprint: str
    offered: tuple[ToolSpec, ...] = ()


class ToolsAnnounced(Record, frozen=True, tag="announced"):
    """Tools from search that the model has been told of: name to signature.

    `specs` has the schemas of those outside the tools array, for constrained decoding.
    """

    tools: dict[str, str]
    specs: tuple[ToolSpec, ...] = ()


class CallStarted(Record, frozen=True, tag="started"):
    """A call is about to run. Ids count `c1`, `c2`; a call made by `c2` is `c2.1`."""

    id: str
    name: str
    arguments: Any


class CallFinished(Record, frozen=True, tag="finished"):
    """A call's outcome. `version` is set for a library tool; `answer` ends the turn.

    The last four fields describe a failure. `sent` says that a call with side effects had
    already sent something, and `in_doubt` that nobody knows whether it took effect.
    `model_wording` is what a model reads in place of `error`, if that differs.
    """

    id: str
    name: str
    arguments: Any
    result: Any = None
    error: str | None = None
    artifacts: tuple[str, ...] = ()
    version: int | None = None
    answer: str | None = None
    seconds: float = 0
    error_kind: ErrorKind | None = None
    sent: bool = False
    in_doubt: bool = False
    model_wording: str | None = None

    @property
    def error_for_model(self) -> str | None:
        """The error as a model reads it."""
        return self.model_wording or self.error

    @property
    def may_have_run(self) -> bool:
        """Whether it failed in such a way that repeating it could do something twice."""
        return self.sent or self.in_doubt

    def with_result(self, value: Any) -> "CallFinished":
        """Return this outcome with another result, for `after_call` to return.

        A call that failed stays failed, and `value` becomes the text of its error.
        """
        if self.error is None:
            return replace(self, result=value)
        return replace(self, error=as_text(value), model_wording=None)


class ToolModelRequest(Record, frozen=True, tag="consulting"):
    """A tool is about to send a model a message of that many `characters`.

    `files` are the user's files that go with it whole. The text itself is not kept.
    """

    call: str
    key: str
    role: str
    model: str
    endpoint: str
    characters: int | None = None
    files: tuple[str, ...] = ()


class ToolModelReply(Record, frozen=True, tag="consulted"):
    """A model's reply to a tool. `role` is the model's part: "writer", "examiner" or "plan"."""

    call: str
    key: str
    model: str
    endpoint: str
    text: str
    usage: Usage
    role: str = ""


class DiscardedReply(Record, frozen=True, tag="discarded"):
    """A model's reply that was paid for and not used, such as an empty one.

    `call`, `key` and `role` are as in `ToolModelReply`, and empty for the agent's own model.
    """

    model: str
    endpoint: str
    usage: Usage
    call: str = ""
    key: str = ""
    text: str = ""
    role: str = ""


class Checkpoint(Record, frozen=True, tag="noted"):
    """A value that a call must see again, unchanged, when it is resumed."""

    call: str
    key: str
    value: Any


class BotState(Record, frozen=True):
    """All that a bot's system prompt depends on, so that it stays the same in any process.

    `first` is the path of the bot that the user named, and `path` that of the present one.
    `back` is the dispatcher to which it may hand back. `hand_overs` counts within one run.
    """

    first: str
    path: str
    now: str
    seed: int
    memory: Any = None
    back: str | None = None
    hand_overs: int = 0


class BotActivated(Record, frozen=True, tag="bot"):
    """A bot has the run from here on."""

    seat: BotState


class HandedOver(Record, frozen=True, tag="handed"):
    """A hand-over that takes effect once the round that holds `call` is over."""

    call: str
    seat: BotState
    message: str
    initiate: bool


class ApprovalAnswered(Record, frozen=True, tag="decided"):
    """The user's answer to the `Question` with that call and topic."""

    call: str
    topic: str
    answer: Approval


class RunResumed(Record, frozen=True, tag="resumed"):
    """Another process takes over. Writing this makes any earlier one fail at its next step.

    `allow` adds to the run's permissions, and each limit that is not None replaces the run's.
    """

    allow: Allow = Allow()
    max_rounds: int | None = None
    budget: BudgetLimits = (None, None, None)


class RunEnded(Record, frozen=True, tag="ended"):
    """The end of a run. `reason` is why it failed, where that was recorded."""

    status: Status
    answer: str = ""
    error: str | None = None
    questions: tuple[Question, ...] = ()
    cut_short: bool = False
    unaided: bool = False
    reason: Reason | None = None


Entry = (
    RunRequested
    | ContextOpened
    | ToolsAnnounced
    | Message
    | Reply
    | ToolResult
    | CallStarted
    | CallFinished
    | ToolModelRequest
    | ToolModelReply
    | DiscardedReply
    | Checkpoint
    | BotActivated
    | HandedOver
    | ApprovalAnswered
    | RunResumed
    | RunEnded
)
