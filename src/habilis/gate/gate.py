"""Runs calls in order, each at most once, on behalf of one run."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from habilis.entries import Approval, ApprovalAnswered, CallFinished, CallStarted, Entry, Question
from habilis.errors import CutOff, HabilisError, ModelError, Rejected, ToolError, UsageError
from habilis.events import Event
from habilis.gate import approval, results
from habilis.gate.approval import Approver, Paused
from habilis.gate.arguments import parse
from habilis.gate.budget import Budget
from habilis.gate.context import CallContext
from habilis.gate.results import MAY_HAVE_RUN, UNKNOWN, Diverged, error_kind, failed_call
from habilis.gate.retry import IN_DOUBT
from habilis.gate.tool import USE_TOOL, Catalog, Tool, show_call
from habilis.store import Journal
from habilis.store.journal import is_same_call
from habilis.transcript import Reply

# Its id, the tool or its name, and arguments as JSON text or a value.
Call = tuple[str, str | Tool, Any]
MAX_OVERLAP = 16


class _Ready(NamedTuple):
    tool: Tool
    arguments: dict[str, Any]
    context: CallContext
    read_only: bool
    overlaps: bool


class Gate:
    def __init__(
        self,
        catalog: Catalog,
        journal: Journal,
        outputs: Path,
        budget: Budget,
        approver: Approver | None,
        stream: bool,
        live: bool = True,
    ) -> None:
        """Unless `live`, a round's events come when it ends, which spares a task for each."""
        self.catalog = catalog
        self.journal = journal
        self.budget = budget
        self.stream = stream
        self.home = outputs.parent
        self.inner_calls: Counter[str] = Counter()  # By the outermost call.
        self.live = live
        self._outputs = outputs
        self._reply_unsaved = False
        self._approver = approver
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._one_question = asyncio.Lock()

    @property
    def attended(self) -> bool:
        """Whether a question gets its answer now, rather than pausing the run."""
        return self._approver is not None

    @property
    def is_asking(self) -> bool:
        return self._one_question.locked()

    def output_folder(self, call_id: str) -> Path:
        return self._outputs / self.journal.conversation / call_id

    def emit(self, event: Event) -> None:
        self._events.put_nowait(event)

    def accept(self, reply: Reply) -> None:
        """Journal a reply with calls. It is committed before the first runs, with its record."""
        self.journal.add(reply)
        self._reply_unsaved = True

    async def watch(self, work: Coroutine[Any, Any, object]) -> AsyncGenerator[Event, None]:
        """Do `work` and yield what its calls emit meanwhile."""
        if not self.live:
            await work
            while not self._events.empty() and (event := self._events.get_nowait()):
                yield event
            return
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
        """Raises Paused with the questions of every call that is known to need an answer.

        With `until_failure`, calls that wait on a failed one neither run nor have an outcome.
        """
        try:
            await self._run_in_order(calls, until_failure)
        except Paused as pause:
            questions = {
                each.call: each for each in (*pause.questions, *await self._preview(calls))
            }
            raise Paused(*questions.values()) from None
        finished = self.journal.finished
        return [finished[call_id] for call_id, _, _ in calls if call_id in finished]

    async def harmless_tool(self, name: str, arguments: Any) -> str | None:
        """The tool that a call would run, if the call is valid, changes nothing and stays here."""
        ready = await self._resolve("", name, arguments)
        if isinstance(ready, _Ready) and ready.read_only and ready.tool.is_local:
            return ready.tool.spec.name
        return None

    async def check_replay(self, call: Call) -> None:
        """Raises Diverged if the journal holds another call under this one's id."""
        before = self.journal.finished.get(call[0]) or self.journal.started.get(call[0])
        if before is None or is_same_call(before, _name_of(call[1]), call[2]):
            return
        now = await self._resolve(*call)  # The journal has its arguments as they were mended.
        name = now.tool.spec.name if isinstance(now, _Ready) else now.name
        if not is_same_call(before, name, now.arguments):
            shown = show_call(before.name, before.arguments), show_call(name, now.arguments)
            raise Diverged(*(results.clip(each, 300) for each in shown))

    async def decide(self, question: Question) -> Approval:
        key = question.call, question.topic
        if key not in self.journal.decided:
            if self._approver is None:
                raise Paused(question)
            async with self._one_question:
                if self._reply_unsaved:
                    await self._save()
                if self.live:  # The person first sees what led to the question.
                    await self._events.join()
                await self._save(
                    ApprovalAnswered(*key, await approval.ask(self._approver, question))
                )
        return approval.as_answer(self.journal.decided[key])

    async def _run_in_order(self, calls: Sequence[Call], until_failure: bool) -> None:
        finished = self.journal.finished
        neighbours: list[_Ready] = []
        for call in calls:
            ready = None if call[0] in finished else await self._prepare(*call)
            if isinstance(ready, CallFinished):
                await self._record(ready)
            elif ready and ready.overlaps and len(calls) > 1:
                neighbours.append(ready)
                continue
            elif ready:
                if neighbours:
                    await self._overlap(neighbours)
                    errors = [finished[each.context.id].error for each in neighbours]
                    if until_failure and any(error is not None for error in errors):
                        return
                    neighbours = []
                await self._execute(ready)
            if until_failure and finished[call[0]].error is not None:
                break
        if neighbours:
            await self._overlap(neighbours)

    async def _overlap(self, neighbours: list[_Ready]) -> None:
        places = asyncio.Semaphore(MAX_OVERLAP)

        async def execute(ready: _Ready) -> None:
            async with places:
                await self._execute(ready)

        for outcome in await asyncio.gather(*map(execute, neighbours), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _prepare(self, call_id: str, which: str | Tool, given: Any) -> _Ready | CallFinished:
        if started := self.journal.started.get(call_id):
            return replace(
                failed_call(call_id, started.name, started.arguments, UNKNOWN), in_doubt=True
            )
        return await self._resolve(call_id, which, given)

    async def _resolve(
        self, call_id: str, which: str | Tool, arguments: Any
    ) -> _Ready | CallFinished:
        try:
            while True:
                arguments = parse(arguments)
                tool = await self.catalog.get(which) if isinstance(which, str) else which
                arguments = tool.checker.check(arguments)
                if _name_of(which) != USE_TOOL:
                    break
                which, arguments = arguments["name"], arguments.get("arguments")
            context = CallContext(self, call_id)
            read_only = tool.is_read_only(arguments, context)
            overlaps = read_only and tool.may_overlap(arguments, context)
            return _Ready(tool, arguments, context, read_only, overlaps)
        except ToolError as error:
            return failed_call(call_id, _name_of(which), arguments, _explain(error))

    async def _execute(self, ready: _Ready) -> None:
        tool, arguments, context, read_only, _ = ready
        repeatable = read_only or tool.composite
        began = time.perf_counter()
        outcome = CallFinished(context.id, tool.spec.name, arguments)
        try:
            await self._authorize(ready)
            started = CallStarted(context.id, tool.spec.name, arguments)
            if not repeatable:
                await self._save(started, durable=True)
            elif self._reply_unsaved:
                await self._save()
            self.emit(started)
            began = time.perf_counter()
            result = await self._within_timeout(ready)
            outcome = replace(outcome, result=result, answer=context.answer)
        except Exception as failure:
            if _ends_the_run(failure, tool):
                raise
            outcome = _failed(outcome, failure, sent=context.sent, repeatable=repeatable)
        seconds = round(time.perf_counter() - began, 4)
        made = tuple(context.artifacts)
        await self._record(
            replace(outcome, artifacts=made, version=context.version, seconds=seconds)
        )

    async def _authorize(self, ready: _Ready) -> None:
        tool, arguments, context, *_ = ready
        call = tool.spec.name, arguments
        # A model that tries again may spell the same call differently.
        repeats = self.journal.repeated_by(*call) or self.journal.resembles_call_in_doubt(*call)
        if repeats or (context.id, IN_DOUBT) in self.journal.noted:
            why = "An earlier try did not finish, and may have taken effect. Check that first."
            await context.confirm_call(tool.spec.name, arguments, why)
        await tool.authorize(arguments, context)

    async def _within_timeout(self, ready: _Ready) -> Any:
        tool, arguments, context, *_ = ready
        try:
            async with asyncio.timeout(tool.timeout) as limit:
                result = await tool.run(arguments, context)
        except TimeoutError:
            if not limit.expired():
                raise
            raise CutOff(f"Timed out after {tool.timeout:g} seconds.") from None
        context.sent = True  # It has run, whatever fails from here on.
        # A composite gets its calls' whole results, and a direct caller prints them.
        shown_to_model = "." not in context.id and not self.journal.asked.direct
        if len(results.as_text(result)) > results.MAX_SHOWN and shown_to_model:
            context.artifacts.append(results.save_whole(result, self.output_folder(context.id)))
        return result

    async def _record(self, finished: CallFinished) -> None:
        await self._save(finished)
        self.emit(finished)

    def _save(self, *entries: Entry, durable: bool = False) -> Awaitable[None]:
        self._reply_unsaved = False
        return self.journal.save(*entries, durable=durable)

    async def _preview(self, calls: Sequence[Call]) -> list[Question]:
        """The questions of calls that have not had their turn, so that one resume answers all."""
        questions: list[Question] = []
        for call in calls:
            if call[0] not in self.journal.finished:
                ready = await self._prepare(*call)
                try:
                    if isinstance(ready, _Ready):
                        with suppress(ToolError):
                            await self._authorize(ready)
                except Paused as pause:
                    questions += pause.questions
        return questions


def _name_of(which: str | Tool) -> str:
    return which if isinstance(which, str) else which.spec.name


def _failed(
    call: CallFinished, failure: Exception, *, sent: bool, repeatable: bool
) -> CallFinished:
    """Record a failure. Only a server's own refusal settles what became of a request."""
    call = replace(call, error=(error := _explain(failure)), error_kind=error_kind(failure))
    if repeatable:
        return call
    if isinstance(failure, CutOff) or (sent and not isinstance(failure, Rejected)):
        call = replace(call, error=f"{error.removesuffix('.')}. {MAY_HAVE_RUN}", in_doubt=True)
    return replace(call, sent=sent)


def _ends_the_run(failure: Exception, tool: Tool) -> bool:
    """The model can act on a tool's failure, but not on a spent budget or a full disk."""
    if isinstance(failure, ModelError | UsageError):
        return tool.composite  # From a user's function, it is about an agent of their own.
    return isinstance(failure, Paused | HabilisError) and not isinstance(failure, ToolError)


def _explain(error: Exception) -> str:
    text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    return results.clip(text, results.MAX_ERROR).encode(errors="replace").decode()
