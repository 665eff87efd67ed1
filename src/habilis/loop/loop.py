"""One run, from the journal as it stands to an answer, a pause or a failure."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from typing import Any

from msgspec.structs import replace

from habilis import call_ids
from habilis.entries import INTERRUPTED, CallFinished, DiscardedReply, Reason, RunEnded
from habilis.errors import (
    BudgetExceeded,
    ContextOverflow,
    EmptyReply,
    HabilisError,
    MalformedCall,
    ModelError,
    OutOfTime,
    OutputMismatch,
    StoreError,
)
from habilis.events import (
    Event,
    ModelReplied,
    Notice,
    Result,
    Retrying,
    RunFinished,
    RunStarted,
    TextDelta,
)
from habilis.gate import Catalog, Gate, Paused
from habilis.gate.hooks import HookFailed
from habilis.gate.results import UNKNOWN, failed_call, for_model
from habilis.gate.retry import can_resume
from habilis.loop import figures, tracing
from habilis.loop.context_window import ContextWindow, PromptConfig
from habilis.loop.written_calls import WrittenCalls
from habilis.models.protocol import ToolChoice
from habilis.prompts import prompt
from habilis.store import Journal
from habilis.text import Text
from habilis.transcript import Item, Message, Reply, ToolCall, ToolResult, Usage

MAX_CORRECTIONS = 2
CUT_OFF = "The reply was cut off during this call, so it was not run. Send a shorter one."


class Loop:
    """Takes a run to its end, by repeating three steps.

    1. Calls that the journal holds unanswered go through the gate.
    2. If the latest message is a reply with no calls, that is the answer.
    3. Otherwise the model is asked, and its reply is journaled.

    A new run and a resumed one differ only in what the journal already holds. Without a
    `config` there is no model, and the run ends with its calls. `read_output` turns the answer
    into a value, or raises ValueError.

    A subclass overrides the hooks `pending_notices`, `required_tool`, `recover`, `after_round`
    and `accepts_answer`, and acts through `switch_to`, `say` and `correct`.
    """

    def __init__(
        self,
        gate: Gate,
        config: PromptConfig | None,
        max_rounds: int = 0,
        read_output: Callable[[str], Any] | None = None,
    ) -> None:
        self.gate = gate
        self.journal = gate.journal
        self.max_rounds = max_rounds
        self._read_output = read_output
        self._config = config
        self._window = ContextWindow(config, gate.journal, gate.catalog) if config else None
        self._corrections = 0
        self._asked_for_real_call = False
        self._output: Any = None

    def events(self) -> AsyncGenerator[Event, None]:
        """Run, and yield events that end with RunFinished. After that, a failure is raised."""
        if not tracing.is_wanted():
            return self._events()
        self.gate.live = True
        return tracing.traced(self._events(), self.journal)

    def pending_notices(self) -> Sequence[Notice]:
        """Hook: return what the user should be told before the next request to the model."""
        return ()

    def required_tool(self) -> str | None:
        """Hook: name the tool that the model must call in its next reply."""
        return None

    def recover(self, error: ModelError) -> bool:
        """Hook: deal with a failed request to the model, and return True to send it again."""
        return False

    async def after_round(self, calls: Collection[str]) -> None:
        """Hook: act once the calls with these ids have their results."""

    def accepts_answer(self, reply: Reply) -> bool:
        """Hook: tell whether a reply may end the run. If not, `correct` the model first."""
        return True

    def switch_to(self, config: PromptConfig, catalog: Catalog) -> None:
        """Go on with another model, system prompt and set of tools."""
        self.gate.catalog = catalog
        self._config = config
        self._window = ContextWindow(config, self.journal, catalog)

    def say(self, text: str) -> None:
        """Add a reply in the model's place, at no cost."""
        self.journal.add(Reply(text, usage=Usage()))
        if self.gate.stream:
            self.gate.emit(TextDelta(text))

    def correct(self, error: HabilisError, advice: str) -> None:
        """Tell the model what to do differently, or raise `error` if it has had its chances."""
        self._corrections += 1
        if self._corrections > MAX_CORRECTIONS:
            raise error
        self.journal.add(Message(advice))

    async def _events(self) -> AsyncGenerator[Event, None]:
        journal = self.journal
        failure: HabilisError | None = None
        steps = self._steps()
        if self.gate.budget.seconds is not None:
            steps = self._in_time(steps, self.gate.budget.seconds)
        try:
            yield RunStarted(journal.conversation)
            async with aclosing(steps):
                async for event in steps:
                    yield event
        except Paused as pause:
            await journal.save(RunEnded("paused", questions=pause.questions))
        except HabilisError as error:
            error.conversation = journal.conversation
            failure = error
            with suppress(StoreError):
                await journal.save(RunEnded("failed", error=str(error), reason=_reason(error)))
        except (asyncio.CancelledError, GeneratorExit):
            with suppress(StoreError):
                if journal.ended is None:
                    await journal.save(RunEnded("failed", error=INTERRUPTED, reason="interrupted"))
            raise
        yield RunFinished(build_result(journal, self._output))
        if failure:
            raise failure.original() if isinstance(failure, HookFailed) else failure

    async def _steps(self) -> AsyncGenerator[Event, None]:
        journal, gate = self.journal, self.gate
        while journal.ended is None:
            if journal.unanswered and not gate.live:
                await self._run_round()
                for event in gate.take_events():
                    yield event
                continue
            if journal.unanswered:
                step = gate.watch(self._run_round())
            elif self._window is None:
                await journal.save(_direct_ending(journal.calls[-1]))
                return
            elif isinstance(last := _last_item(journal), Reply):
                await self._conclude(last)
                continue
            else:
                step = self._ask()
            async with aclosing(step):
                async for event in step:
                    yield event

    async def _ask(self) -> AsyncGenerator[Event, None]:
        """Send the model one request, and journal its reply."""
        for notice in self.pending_notices():
            yield notice
        use_tools: ToolChoice = self.required_tool() or True
        assert self._config and self._window
        journal, window, model = self.journal, self._window, self._config.model.name
        self.gate.budget.check(journal.usage, model)
        if journal.rounds >= self.max_rounds:
            use_tools = False
            journal.add(Message(prompt("round_limit")))
        began = time.perf_counter()
        pieces = (await window.context()).reply(stream=self.gate.stream, use_tools=use_tools)
        # An answer that is to be a typed value is never read as a call.
        written = WrittenCalls(self.gate, {} if self._read_output else window.tools)
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    if isinstance(piece, TextDelta):
                        if shown := written.screen(piece.text):
                            yield piece if shown is piece.text else TextDelta(shown)
                    elif isinstance(piece, Usage):
                        await self._discard(Reply(usage=piece))
                        yield ModelReplied(model, piece, time.perf_counter() - began)
                        began = time.perf_counter()
                    elif not isinstance(piece, Reply):
                        if isinstance(piece, Retrying):
                            written.restart()
                        yield piece
        except ContextOverflow:
            if not await window.compact():
                raise
            yield Notice("The conversation outgrew the model's context and was shortened.")
        except MalformedCall as error:
            self.correct(error, f"Your tool call was rejected: {error}")
        except EmptyReply as error:
            self.correct(error, "Your reply was empty. Call a tool, or answer in words.")
        except ModelError as error:
            withdrew = error.status == 400 and await window.withdraw_offered()
            if not (withdrew or self.recover(error)):
                raise
        else:
            assert isinstance(piece, Reply)
            accepted = await self._accept(piece, written)
            rest = (
                accepted and accepted.text and written.release() + accepted.text[len(piece.text) :]
            )
            if rest and self.gate.stream:
                yield TextDelta(rest)
            if accepted is None:
                yield Retrying("the model wrote a tool call as text, so it is asked again", 0)
            yield ModelReplied(model, piece.usage, time.perf_counter() - began)

    async def _accept(self, reply: Reply, written: WrittenCalls) -> Reply | None:
        """Journal and return a reply, with its written calls made real. None if it is refused."""
        calls, alone = written.find(reply)
        if alone and (real := await written.as_real(reply, calls)):
            reply = real
        elif calls and (alone or not self._asked_for_real_call):
            await self._discard(reply)
            if self._asked_for_real_call:
                raise MalformedCall(
                    Text("The model writes tool calls as text. Try a stronger one.")
                )
            self._asked_for_real_call = True
            self.journal.add(Message(prompt("written_call")))
            return None
        if reply.calls:
            self.gate.accept(reply)
        else:
            if not self._read_output and (results := figures.left_out(reply, self.journal)):
                reply = replace(reply, text=f"{reply.text}\n\n{results}")
            await self.journal.save(reply)
        return reply

    async def _discard(self, reply: Reply) -> None:
        assert self._config
        model = self._config.model
        await self.journal.save(
            DiscardedReply(model.name, model.endpoint, reply.usage, text=reply.text)
        )

    async def _run_round(self) -> None:
        calls = [call_id for call_id, _ in self.journal.unanswered]
        if self._config and self.journal.rounds > self.max_rounds:  # tool_choice was ignored.
            close_unanswered(self.journal)
            self.say("The round limit was reached before the work was finished.")
        else:
            await self._run_calls()
        await self.after_round(calls)

    async def _run_calls(self) -> None:
        journal, gate = self.journal, self.gate
        waiting = list(journal.unanswered)
        calls = [(call_id, call.name, call.arguments) for call_id, call in waiting]
        last = _last_item(journal)
        if isinstance(last, Reply) and last.cut_off and calls[-1][0] not in journal.finished:
            # Its arguments may well parse, with some of them missing.
            refused = failed_call(*calls[-1], CUT_OFF)
            journal.add(refused)
            gate.emit(refused)
        small_model = isinstance(last, Reply) and last.small_model
        for refused in figures.refuse_miscopies(calls, journal, small_model):
            gate.emit(refused)
        finished = await gate.run(calls)
        all_well = self._config and all(outcome.error is None for outcome in finished)
        answers = [call.answer for call in finished if all_well and call.answer is not None]
        if small_model and all_well and not (answers or self._read_output):
            answers = figures.as_answers(finished)
        for (_, call), outcome in zip(waiting, finished, strict=True):
            if answers and outcome.result == outcome.answer is not None:
                outcome = replace(outcome, result="Answered.")  # The text follows as a reply.
            journal.add(_result(journal, call, outcome, gate.catalog.has_plans))
        if answers:
            self.say("\n".join(answers))

    async def _conclude(self, reply: Reply) -> None:
        """End the run with a reply as its answer, unless the model has to try again."""
        if not self.accepts_answer(reply):
            return
        if self._read_output:
            try:
                self._output = self._read_output(reply.text)
            except ValueError as error:
                mismatch = OutputMismatch(
                    Text("The answer does not fit the requested type: {error}", error=error)
                )
                self.correct(mismatch, f"{mismatch}. Reply again with only the JSON.")
                return
        at_limit = self.journal.rounds >= self.max_rounds and bool(reply.usage.model_calls)
        cut_short = reply.cut_off or at_limit or self.journal.rounds > self.max_rounds
        unaided = figures.is_unaided(self.journal)
        await self.journal.save(RunEnded("done", reply.text, cut_short=cut_short, unaided=unaided))

    async def _in_time(
        self, steps: AsyncGenerator[Event, None], seconds: float
    ) -> AsyncGenerator[Event, None]:
        """Yield the steps until the time is up.

        The timeout must not span a yield, where it would cancel the consumer instead.
        """
        deadline = asyncio.get_running_loop().time() + seconds
        async with aclosing(steps):
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        event = await anext(steps, None)
                except TimeoutError:
                    raise self.gate.budget.out_of_time() from None
                if event is None:
                    return
                yield event


def build_result(journal: Journal, output: Any = None) -> Result:
    """Build the result of the journal's latest run."""
    ended = journal.ended or RunEnded("failed", error="The run has not reached an end.")
    return Result(
        ended.status,
        ended.answer,
        journal.conversation,
        ended.error,
        sorted(journal.calls, key=lambda call: call_ids.positions(call.id)),
        sum((usage for _, usage in journal.usage), Usage()),
        ended.questions,
        ended.cut_short,
        output,
        ended.unaided,
        ended.reason,
        can_resume(journal),
        journal.unanswered_requests,
    )


def close_unanswered(journal: Journal) -> None:
    """Give each waiting call a result without running it, so that the history stays valid."""
    for call_id, call in list(journal.unanswered):
        if outcome := journal.finished.get(call_id):
            journal.add(_result(journal, call, outcome, has_plans=False))
            continue
        inner = [
            f"{made.name} ({'finished' if made.id in journal.finished else 'outcome unknown'})"
            for made in journal.started.values()
            if call_ids.is_under(made.id, call_id)
        ]
        text = f"Stopped after calling: {', '.join(inner)}." if inner else "This call was not run."
        journal.add(ToolResult(call.id, UNKNOWN if call_id in journal.started else text, True))


def _result(journal: Journal, call: ToolCall, outcome: CallFinished, has_plans: bool) -> ToolResult:
    files = []
    if journal.files:
        inner = (made for made in journal.calls if call_ids.is_under(made.id, outcome.id))
        files = [path for made in (*inner, outcome) for path in made.artifacts]
    return ToolResult(call.id, for_model(outcome, files, has_plans), outcome.error is not None)


def _direct_ending(call: CallFinished) -> RunEnded:
    if call.error is None:
        return RunEnded("done", call.answer or "")
    return RunEnded("failed", error=call.error, reason="call")


def _reason(error: HabilisError) -> Reason:
    if isinstance(error, BudgetExceeded):
        return "timeout" if isinstance(error, OutOfTime) else "budget"
    return "model" if isinstance(error, ModelError) else "error"


def _last_item(journal: Journal) -> Item:
    """Return the latest entry that the model reads."""
    for entry in reversed(journal.entries):
        if isinstance(entry, Item):
            return entry
    raise StoreError(
        Text(
            "Conversation {conversation} is damaged: it holds no message.",
            conversation=journal.conversation,
        )
    )
