"""Runs a run's tool calls in order, each at most once."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from habilis import call_ids
from habilis.arguments import parse
from habilis.constants import MAX_SHOWN
from habilis.entries import (
    AFTER_CALL,
    BEFORE_CALL,
    Approval,
    ApprovalAnswered,
    CallFinished,
    CallStarted,
    Checkpoint,
    Entry,
    Question,
)
from habilis.errors import CallRefused, CutOff, ToolError
from habilis.events import Event
from habilis.gate import approval, error_text, results
from habilis.gate.approval import Approver, Paused
from habilis.gate.budget import Budget
from habilis.gate.context import CallContext
from habilis.gate.hooks import CallInfo, HookFailed, Hooks, run_after, run_before
from habilis.gate.results import UNKNOWN, Diverged, failed_call, refused_call, with_failure
from habilis.gate.retry import IN_DOUBT
from habilis.gate.tool import Catalog, Tool
from habilis.store import Journal
from habilis.store.journal import is_same_call
from habilis.text import Text, message_of
from habilis.transcript import Reply
from habilis.values import as_text, clip, show_call

MAX_OVERLAP = 16
REQUESTED = "requested arguments"  # A checkpoint: a call's arguments before a hook changed them.
_ASK_TO_RUN = ("call", "library_call", "mcp_call")
# A call's id, the tool or its name, and its arguments as JSON text or a value.
Call = tuple[str, str | Tool, Any]


class _Ready(NamedTuple):
    """A call whose tool is found and whose arguments are valid."""

    tool: Tool
    arguments: dict[str, Any]
    context: CallContext
    read_only: bool
    overlaps: bool


class Gate:
    """Validates, approves, runs and journals the calls of one run.

    `stream` asks models for their replies in pieces. Unless `live`, a round's events come when it
    ends, which spares a task for each round. `deps` goes to the hooks and to functions as it is.
    """

    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        outputs: Path,
        budget: Budget,
        approver: Approver | None,
        *,
        stream: bool,
        live: bool = True,
        hooks: Hooks | None = None,
        deps: Any = None,
    ) -> None:
        self.catalog = catalog
        self.journal = journal
        self.budget = budget
        self.stream = stream
        self.live = live
        self.deps = deps
        self.home = outputs.parent
        self.inner_calls: Counter[str] = Counter()  # By the outermost call.
        self._before_call, self._after_call = hooks or Hooks()
        self._outputs = outputs
        self._reply_unsaved = False
        self._approver = approver
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._held_events: list[Event] = []
        self._one_question = asyncio.Lock()
        self._errors: dict[str, Text | str] = {}  # By call, until its outcome is recorded.
        self._approved_repeats: set[str] = set()

    @property
    def attended(self) -> bool:
        """Whether a question gets its answer now, rather than pausing the run."""
        return self._approver is not None

    @property
    def is_asking(self) -> bool:
        """Whether a question is waiting for its answer."""
        return self._one_question.locked()

    def output_folder(self, call_id: str) -> Path:
        """Return the folder for the files that a call makes. It may not exist yet."""
        return self._outputs / self.journal.conversation / call_id

    def emit(self, event: Event) -> None:
        """Add an event to the run's stream."""
        if self.live:
            self._events.put_nowait(event)
        else:
            self._held_events.append(event)

    def accept(self, reply: Reply) -> None:
        """Journal a reply with calls. It is committed with the first call, before that runs."""
        self.journal.add(reply)
        self._reply_unsaved = True

    def take_events(self) -> list[Event]:
        """Return what has been emitted since the last time, in a run that is not `live`."""
        held, self._held_events = self._held_events, []
        return held

    async def watch(self, work: Coroutine[Any, Any, object]) -> AsyncGenerator[Event, None]:
        """Do `work` in a `live` run, and yield what its calls emit meanwhile."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._events.put_nowait(None))
        try:
            while event := await self._events.get():
                yield event
                self._events.task_done()
            self._events.task_done()
        except BaseException:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise
        task.result()

    async def run(
        self, calls: Sequence[Call], *, until_failure: bool = False
    ) -> list[CallFinished]:
        """Run the calls that have not finished yet, and return the outcomes of all.

        With `until_failure`, calls that wait on a failed one neither run nor have an outcome.
        Raises Paused with the questions of every call that is known to need an answer.
        """
        try:
            await self._run_in_order(calls, until_failure)
        except Paused as pause:
            waiting = (*pause.questions, *await self._upcoming_questions(calls))
            raise Paused(*{question.call: question for question in waiting}.values()) from None
        finished = self.journal.finished
        return [finished[call_id] for call_id, _, _ in calls if call_id in finished]

    async def harmless_tool(self, name: str, arguments: Any) -> str | None:
        """Name the tool that a call would run, if it is valid, read-only and reaches no host."""
        ready = await self._resolve("", name, arguments)
        if isinstance(ready, _Ready) and ready.read_only and ready.tool.is_local:
            return ready.tool.spec.name
        return None

    async def check_replay(self, call: Call) -> None:
        """Raise Diverged if the journal holds another call under this one's id."""
        call_id, which, arguments = call
        before = self.journal.finished.get(call_id) or self.journal.started.get(call_id)
        if before is None:
            return
        if requested := self.journal.noted.get((call_id, REQUESTED)):
            before = replace(before, arguments=requested.value)
        if is_same_call(before, _name_of(which), arguments):
            return
        now = await self._resolve(*call)  # The journal has the arguments as they were coerced.
        name = now.tool.spec.name if isinstance(now, _Ready) else now.name
        if not is_same_call(before, name, now.arguments):
            raise Diverged(
                clip(show_call(before.name, before.arguments), 300),
                clip(show_call(name, now.arguments), 300),
            )

    async def decide(self, question: Question) -> Approval:
        """Return the journaled answer to a question, or else ask. Raises Paused if nobody can."""
        key = question.call, question.topic
        if key not in self.journal.decided:
            if self._is_covered_by_repeat(question):
                return "yes"
            if self._approver is None:
                raise Paused(question)
            async with self._one_question:
                if self._reply_unsaved:
                    await self._save()
                if self.live:  # The user first sees what led to the question.
                    await self._events.join()
                await self._save(
                    ApprovalAnswered(*key, await approval.ask(self._approver, question))
                )
        return approval.as_answer(self.journal.decided[key])

    def _is_covered_by_repeat(self, question: Question) -> bool:
        """Whether the user has agreed to repeat a call, and said yes to this about an earlier try.

        The topic must be the same, so a repeat that would change anything more is asked about.
        """
        if question.call not in self._approved_repeats or question.kind not in _ASK_TO_RUN:
            return False
        answers = self.journal.decided.items()
        return any(topic == question.topic and answer != "no" for (_, topic), answer in answers)

    async def _run_in_order(self, calls: Sequence[Call], until_failure: bool) -> None:
        finished = self.journal.finished
        neighbours: list[_Ready] = []
        for call in calls:
            ready = None if call[0] in finished else await self._prepare(*call)
            if isinstance(ready, _Ready) and self._has_hook_to_apply(call[0]):
                # The hook's decision may rest on the calls that this one waits for.
                if not ready.overlaps and not await self._overlap(neighbours) and until_failure:
                    return
                ready = await self._apply_before_call(ready)
            if isinstance(ready, CallFinished):
                await self._record(ready)
            elif ready and ready.overlaps and len(calls) > 1:
                neighbours.append(ready)
                continue
            elif ready:
                if neighbours and not await self._overlap(neighbours) and until_failure:
                    return
                await self._execute(ready)
            if until_failure and finished[call[0]].error is not None:
                break
        if neighbours:
            await self._overlap(neighbours)

    async def _overlap(self, neighbours: list[_Ready]) -> bool:
        """Run read-only calls side by side, empty the list, and tell whether all succeeded."""
        slots = asyncio.Semaphore(MAX_OVERLAP)

        async def execute(ready: _Ready) -> None:
            async with slots:
                await self._execute(ready)

        for error in await asyncio.gather(*map(execute, neighbours), return_exceptions=True):
            if error is not None:
                raise error
        outcomes = [self.journal.finished[ready.context.id] for ready in neighbours]
        neighbours.clear()
        return all(outcome.error is None for outcome in outcomes)

    async def _prepare(self, call_id: str, which: str | Tool, given: Any) -> _Ready | CallFinished:
        """Return a call that is ready to run, or the outcome of one that must not run."""
        if self.journal.noted and (held := self.journal.noted.get((call_id, AFTER_CALL))):
            outcome, read_only = msgspec.convert(held.value, tuple[CallFinished, bool])
            return await self._apply_after_call(outcome, read_only)
        if started := self.journal.started.get(call_id):
            self._errors[call_id] = results.INTERRUPTED_CALL
            return replace(
                failed_call(call_id, started.name, started.arguments, UNKNOWN), in_doubt=True
            )
        return await self._resolve(call_id, which, given)

    async def _resolve(
        self, call_id: str, which: str | Tool, arguments: Any
    ) -> _Ready | CallFinished:
        """Find a call's tool and validate its arguments, looking through `use_tool`."""
        try:
            while True:
                arguments = parse(arguments)
                tool = await self.catalog.get(which) if isinstance(which, str) else which
                arguments = tool.checker.check(arguments)
                if not tool.forwards:
                    break
                which, arguments = arguments["name"], arguments.get("arguments")
            context = CallContext(self, call_id, arguments)
            read_only = tool.is_read_only(arguments, context)
            overlaps = read_only and tool.may_overlap(arguments, context)
            return _Ready(tool, arguments, context, read_only, overlaps)
        except ToolError as error:
            self._errors[call_id] = error.text
            return failed_call(call_id, _name_of(which), arguments, results.explain(error))

    def _has_hook_to_apply(self, call_id: str) -> bool:
        return self._before_call is not None or (call_id, BEFORE_CALL) in self.journal.noted

    async def _apply_before_call(self, ready: _Ready) -> _Ready | CallFinished:
        """Let `before_call` refuse or change a call, before the user is asked about it.

        Its decision is journaled, so that the call that a resume runs is the one that was approved.
        """
        tool, arguments, context, read_only, _ = ready
        call_id, name = context.id, tool.spec.name
        if (call_id, BEFORE_CALL) not in self.journal.noted and self._before_call:
            try:
                call = self._info(call_id, name, arguments, read_only)
                changed = await run_before(self._before_call, call)
            except CallRefused as refusal:
                self._errors[call_id] = refusal.text
                return refused_call(call_id, name, arguments, refusal)
            self.journal.add(Checkpoint(call_id, BEFORE_CALL, changed))
            if changed is not None:
                self.journal.add(Checkpoint(call_id, REQUESTED, arguments))
        if (changed := self.journal.noted[call_id, BEFORE_CALL].value) is None:
            return ready
        return await self._resolve(call_id, tool, changed)

    async def _apply_after_call(self, outcome: CallFinished, read_only: bool) -> CallFinished:
        """Let `after_call` replace the result of a call that has run.

        If the hook fails, the outcome is set aside for a resume: the call must not run again,
        and the model must not read a result that the hook was meant to change.
        """
        if self._after_call:
            call = self._info(outcome.id, outcome.name, outcome.arguments, read_only)
            try:
                outcome = await run_after(self._after_call, call, outcome)
            except HookFailed:
                held = msgspec.to_builtins((outcome, read_only))
                await self._save(Checkpoint(outcome.id, AFTER_CALL, held))
                raise
        return self._with_long_result_saved(outcome, read_only)

    def _info(self, call_id: str, name: str, arguments: Any, read_only: bool) -> CallInfo:
        return CallInfo(call_id, name, arguments, self.journal.conversation, self.deps, read_only)

    async def _execute(self, ready: _Ready) -> None:
        tool, arguments, context, read_only, _ = ready
        repeatable = read_only or tool.composite
        outcome = CallFinished(context.id, tool.spec.name, arguments)
        has_started = False
        began = time.perf_counter()
        try:
            await self._authorize(ready)
            started = CallStarted(context.id, tool.spec.name, arguments)
            if not repeatable:
                await self._save(started, durable=True)
            elif self._reply_unsaved:
                await self._save()
            self.emit(started)
            has_started = True
            began = time.perf_counter()
            result = await _within_timeout(ready)
            outcome = replace(outcome, result=result, answer=context.answer)
        except Exception as failure:
            if results.ends_the_run(failure, composite=tool.composite):
                raise
            self._errors[context.id] = message_of(failure)
            outcome = with_failure(outcome, failure, sent=context.sent, repeatable=repeatable)
        seconds = round(time.perf_counter() - began, 4)
        made = tuple(context.artifacts)
        outcome = replace(outcome, artifacts=made, version=context.version, seconds=seconds)
        if has_started and self._after_call:
            outcome = await self._apply_after_call(outcome, read_only)
        else:
            outcome = self._with_long_result_saved(outcome, read_only)
        await self._record(outcome)

    async def _authorize(self, ready: _Ready) -> None:
        tool, arguments, context, _, _ = ready
        journal = self.journal
        call = tool.spec.name, arguments
        # A model that tries again may spell the same call differently.
        repeats = journal.unsettled and (
            journal.repeated_by(*call) or journal.resembles_call_in_doubt(*call)
        )
        if repeats or (context.id, IN_DOUBT) in journal.noted:
            await context.confirm(tool.spec.name, "repeat_call")
            self._approved_repeats.add(context.id)
        await tool.authorize(arguments, context)

    def _with_long_result_saved(self, outcome: CallFinished, read_only: bool) -> CallFinished:
        """Put a result that is too long to show to the model in a file.

        A plan gets its calls' whole results, and a direct caller prints them.
        """
        if call_ids.is_inner(outcome.id) or self.journal.asked.direct:
            return outcome
        try:
            if len(as_text(outcome.result)) <= MAX_SHOWN:
                return outcome
            path = results.save_whole(outcome.result, self.output_folder(outcome.id))
        except (OSError, ValueError, TypeError, RecursionError) as failure:
            outcome = replace(outcome, result=None, answer=None)
            return with_failure(outcome, failure, sent=True, repeatable=read_only)
        return replace(outcome, artifacts=(*outcome.artifacts, path))

    async def _record(self, finished: CallFinished) -> None:
        if finished.error is not None:
            finished = error_text.for_user(
                finished, self._errors.pop(finished.id, ""), self.journal
            )
        await self._save(finished)
        self.emit(finished)

    def _save(self, *entries: Entry, durable: bool = False) -> Awaitable[None]:
        self._reply_unsaved = False
        return self.journal.save(*entries, durable=durable)

    async def _upcoming_questions(self, calls: Sequence[Call]) -> list[Question]:
        """Collect the questions of calls that have not had their turn, so one resume answers all.

        A call that `before_call` has yet to see is left out: the hook may change or refuse it.
        """
        journal = self.journal
        questions: list[Question] = []
        for call_id, which, arguments in calls:
            if call_id in journal.finished or call_id in journal.started:
                continue
            if (call_id, AFTER_CALL) in journal.noted or self._has_hook_to_apply(call_id):
                continue
            if isinstance(ready := await self._resolve(call_id, which, arguments), _Ready):
                try:
                    with suppress(ToolError):
                        await self._authorize(ready)
                except Paused as pause:
                    questions += pause.questions
        return questions


async def _within_timeout(ready: _Ready) -> Any:
    tool, arguments, context, _, _ = ready
    try:
        async with asyncio.timeout(tool.timeout) as limit:
            return await tool.run(arguments, context)
    except TimeoutError:
        if not limit.expired():
            raise
        raise CutOff(Text("Timed out after {timeout:g} seconds.", timeout=tool.timeout)) from None


def _name_of(which: str | Tool) -> str:
    return which if isinstance(which, str) else which.spec.name
