"""What a run reports while it goes."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

from habilis.entries import CallFinished, CallStarted, Question, Reason, Status
from habilis.transcript import Usage

if TYPE_CHECKING:
    import typing_extensions

    OutputT = typing_extensions.TypeVar("OutputT", default=Any)
else:
    OutputT = TypeVar("OutputT")


class TextDelta(Struct, frozen=True, gc=False):
    """The next piece of the model's reply."""

    text: str


class Retrying(Struct, frozen=True):
    """A model request failed and will be sent again. Text streamed from it so far is void."""

    reason: str
    wait_seconds: float


class Notice(Struct, frozen=True):
    """Something that the user should know, though the run continues."""

    text: str


class RunStarted(Struct, frozen=True):
    """The first event of every run."""

    conversation: str


class ModelReplied(Struct, frozen=True):
    """A model call has ended. `call` names the tool call that made it, if one did."""

    model: str
    usage: Usage
    seconds: float
    call: str | None = None


class Progress(Struct, frozen=True):
    """A stage of a long call, such as "writing" or "7 of 7 passed"."""

    call: str
    tool: str
    text: str


class Result(Struct, Generic[OutputT], frozen=True):
    """The outcome of a run, as Habilis recorded it, whatever the model's prose claims.

    `usage` includes the writer and the examiner. `questions` are what a paused run waits for.
    `cut_short` says that the round limit or the model's output limit ended the answer early.
    `output` is a done run's answer as the type that was asked for. `unaided` says that tools were
    offered and none ran, so that any figures in the answer are the model's own. `reason` is
    why the run failed, and `can_resume` says that a resume would get any further.
    `unanswered_requests` went to a model and got no reply, so `usage` lacks whatever they cost.
    """

    status: Status
    answer: str
    conversation: str
    error: str | None
    calls: list[CallFinished]
    usage: Usage
    questions: tuple[Question, ...] = ()
    cut_short: bool = False
    output: OutputT = None  # type: ignore[assignment]
    unaided: bool = False
    reason: Reason | None = None
    can_resume: bool = False
    unanswered_requests: int = 0

    @property
    def artifacts(self) -> list[str]:
        """The files that the run's calls made."""
        return [path for call in self.calls for path in call.artifacts]


class RunFinished(Struct, frozen=True):
    """The last event of every run."""

    result: Result


Event = (
    RunStarted
    | TextDelta
    | Retrying
    | Notice
    | ModelReplied
    | CallStarted
    | Progress
    | CallFinished
    | RunFinished
)
"""Anything that a run yields as it goes."""
