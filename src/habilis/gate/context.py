"""What a running tool can do besides compute: call tools, report, and ask the user or a model."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from habilis import call_ids
from habilis.entries import (
    BEFORE_CALL,
    Allow,
    Approval,
    CallFinished,
    CallStarted,
    Checkpoint,
    DiscardedReply,
    Question,
    QuestionKind,
    Subject,
    ToolModelReply,
    ToolModelRequest,
)
from habilis.errors import Declined, ToolError
from habilis.events import ModelReplied, Notice, Progress, Retrying
from habilis.gate.results import DECLINED
from habilis.gate.retry import FAILED_AT, inner_id
from habilis.gate.tool import Tool
from habilis.models import Model, ModelContext
from habilis.questions import wording
from habilis.text import Text
from habilis.transcript import Reply, Usage

if TYPE_CHECKING:
    from habilis.gate.gate import Gate

MAX_INNER_CALLS = 10_000
MAX_NESTING = 4


class CallContext:
    """Gives a running tool its run. All that it does here is journaled, and replayed on a resume.

    A tool may set `artifacts`, `version` and `answer`; they are recorded with its result. It
    sets `sent` once a request has left, so that a failure after that is never repeated unasked.
    """

    def __init__(self, gate: "Gate", call_id: str, arguments: dict[str, Any]) -> None:
        self.gate = gate
        self.journal = gate.journal
        self.id = call_id
        self.artifacts: list[str] = []
        self.version: int | None = None
        self.answer: str | None = None
        self.sent = False
        self._arguments = arguments
        self._children = 0

    @property
    def typed_by_user(self) -> bool:
        """Whether the user wrote this very call, arguments and all, and no hook has changed it."""
        if self.journal.asked.direct != "person" or call_ids.is_inner(self.id):
            return False
        decision = self.journal.noted.get((self.id, BEFORE_CALL))
        return decision is None or decision.value is None

    def report(self, tool: str, text: str) -> None:
        """Tell the user how the call is going."""
        self.gate.emit(Progress(self.id, tool, text))

    async def call(self, name: str, arguments: Any) -> CallFinished:
        """Make one inner call, and return its outcome."""
        [finished] = await self.call_many([(name, arguments)])
        return finished

    async def call_many(
        self, calls: Sequence[tuple[str | Tool, Any]], *, until_failure: bool = False
    ) -> list[CallFinished]:
        """Make inner calls in order, except that read-only neighbours overlap.

        Raises ToolError past a limit, and Diverged if these are not the calls made before.
        """
        outermost = call_ids.root(self.id)
        self.gate.inner_calls[outermost] += len(calls)
        if self.gate.inner_calls[outermost] > MAX_INNER_CALLS:
            raise ToolError(
                Text(
                    "The limit of {max_inner_calls:,} tool calls in one plan is reached.",
                    max_inner_calls=MAX_INNER_CALLS,
                )
            )
        if call_ids.depth(self.id) >= MAX_NESTING:
            raise ToolError(
                Text(
                    "Plans and routines nest more than {max_nesting} deep.", max_nesting=MAX_NESTING
                )
            )
        first = self._children + 1
        self._children += len(calls)
        numbered = [
            (inner_id(self.journal, self.id, number), *call)
            for number, call in enumerate(calls, first)
        ]
        for call in numbered:
            await self.gate.check_replay(call)
        return await self.gate.run(numbered, until_failure=until_failure)

    @property
    def next_replayed(self) -> CallStarted | CallFinished | None:
        """The inner call that came next, while a resumed call has yet to catch up."""
        upcoming = inner_id(self.journal, self.id, self._children + 1)
        return self.journal.finished.get(upcoming) or self.journal.started.get(upcoming)

    async def allow_retry(self, failed: Sequence[CallFinished]) -> None:
        """Let a resume try this failing call again: those inner calls anew, the others replayed."""
        await self.note(FAILED_AT, lambda: [call.id for call in failed])

    async def confirm(
        self,
        tool: str,
        kind: QuestionKind,
        *,
        detail: str = "",
        needs: Allow | None = None,
        subject: Subject | None = None,
        offers_always: bool = False,
    ) -> Approval:
        """Ask the user. Raises Declined if they say no, and Paused if they cannot be asked now."""
        question = Question(
            self.id,
            tool,
            topic="",
            text="",
            detail=detail,
            offers_always=offers_always,
            kind=kind,
            # A copy, which an approver may change freely.
            arguments=msgspec.to_builtins(self._arguments),
            needs=needs or Allow(),
            subject=subject or Subject(),
        )
        text = str(wording(question))
        topic = hashlib.sha256(repr((text, detail)).encode()).hexdigest()[:24]
        if (answer := await self.gate.decide(replace(question, text=text, topic=topic))) == "no":
            raise Declined(Text("The user declined, so nothing ran.").to_model(DECLINED))
        return answer

    async def note(self, key: str, make: Callable[[], Any]) -> Any:
        """Return the JSON value that `make` gave when this call first asked for `key`."""
        if (self.id, key) not in self.journal.noted:
            await self.journal.save(Checkpoint(self.id, key, make()))
        return self.journal.noted[self.id, key].value

    async def consult(
        self,
        key: str,
        model: Model,
        context: ModelContext,
        *,
        role: str,
        characters: int | None = None,
        files: Sequence[str] = (),
    ) -> Reply:
        """Ask a model for its next reply in the tool's own context, within the run's budget.

        The last three arguments are for the log, as in `ToolModelRequest`.
        """
        if known := self.journal.consulted.get((self.id, key)):
            return Reply(known.text)
        self.gate.budget.check(self.journal.usage, model.name)
        await self.journal.save(
            ToolModelRequest(
                self.id, key, role, model.name, model.endpoint, characters, tuple(files)
            )
        )
        began = time.perf_counter()
        async with aclosing(context.reply(stream=self.gate.stream)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Retrying):
                    self.gate.emit(Notice(f"{model.name} will be asked again: {piece.reason}"))
                elif isinstance(piece, Notice):
                    self.gate.emit(piece)
                elif isinstance(piece, Usage):
                    await self.journal.save(
                        DiscardedReply(model.name, model.endpoint, piece, self.id, key, role=role)
                    )
                    seconds = time.perf_counter() - began
                    self.gate.emit(ModelReplied(model.name, piece, seconds, self.id))
                    began = time.perf_counter()
        assert isinstance(piece, Reply)
        await self.journal.save(
            ToolModelReply(self.id, key, model.name, model.endpoint, piece.text, piece.usage, role)
        )
        self.gate.emit(ModelReplied(model.name, piece.usage, time.perf_counter() - began, self.id))
        return piece
