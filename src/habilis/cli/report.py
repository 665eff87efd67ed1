"""Following a run at the terminal, and reporting how it came out."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing

from habilis.api import Events, reports
from habilis.api.reports import resume_command
from habilis.cli.display import Display, count, one_line, showing
from habilis.cli.options import Home, as_flags
from habilis.cli.terminal import EXIT_CODES, note, out, print_json
from habilis.errors import HabilisError, UsageError
from habilis.events import (
    Event,
    Notice,
    Progress,
    Result,
    RunFinished,
    RunStarted,
)
from habilis.values import as_text


def for_output() -> Display:
    if sys.stdout.isatty() and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from habilis.cli.screen import Screen  # It loads rich.

        return Screen()
    return Display()


async def follow(events: Events, display: Display | None) -> tuple[Result, int | None]:
    """Show a run's events. Return its result, and an exit code if its error calls for its own."""
    result = None
    token = showing.set(display)
    try:
        if display:
            display.start()
        async with aclosing(events):
            async for event in events:
                if display:
                    display.show(event)
                if isinstance(event, RunFinished):
                    result = event.result
    except HabilisError as error:
        if result is None:
            raise
        return result, 2 if isinstance(error, UsageError) else None
    finally:
        showing.reset(token)
        if display:
            display.stop()
    assert result
    return result, None


def summary_line(result: Result) -> str:
    """Sum up a run from the runtime's own records, whatever the model's answer claims."""
    usage, failed = result.usage, [call.name for call in result.calls if call.error is not None]
    failures = f"{len(failed)} failed" + (
        f" ({one_line(', '.join(dict.fromkeys(failed)))})" if failed else ""
    )
    parts = [
        result.status + (", cut short" if result.cut_short else ""),
        f"{count(len(result.calls), 'tool call')}, {failures}",
        count(usage.model_calls, "model call"),
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
        *unanswered(result.unanswered_requests),
    ]
    if result.unaided:
        parts.append("no tool ran, so any figures are the model's own")
    return f"— {' · '.join(parts)}"


def unanswered(requests: int) -> list[str]:
    """Return the part of a summary that tells of requests with no reply, if there were any."""
    return [f"{count(requests, 'request')} with no reply, at unknown cost"] if requests else []


def what_next(result: Result, flags: Sequence[str], retry: str | None = None) -> list[str]:
    """List the files that were made, and say how to continue a run that is not done."""
    lines = [
        f"{'Saved' if call.error is None else 'A failed call left'} {path}".replace("\n", "\\n")
        for call in result.calls
        for path in call.artifacts
    ]
    resume = resume_command(result.conversation, flags)
    if result.error:
        lines.append(f"habilis: {result.error}")
    for question in result.questions:
        always = ", --always" if question.offers_always else ""
        lines += [question.text, f"  {resume} --approve {question.call}   (or --deny{always})"]
    if any(question.detail for question in result.questions):
        lines.append("To read the code first, resume at a terminal with no answer.")
    if result.error and result.can_resume:
        lines.append(f"To carry on: {retry or resume}")
    return lines


class _Quiet(Display):
    """Shows only some kinds of event, on standard error, where the output is JSON or a value."""

    def __init__(self, *kinds: type) -> None:
        super().__init__()
        self._kinds = kinds

    def show(self, event: Event) -> None:
        if isinstance(event, self._kinds):
            super().show(event)


async def report_run(events: Events, as_json: bool, settings: Home) -> int:
    """Show a run and its outcome, and return the exit code."""
    started: list[str] = []
    try:
        shown = _Quiet(Notice) if as_json else for_output()  # JSON has no place for notices.
        result, code = await follow(on_start(events, started.append), shown)
    except asyncio.CancelledError:
        if started:
            resume = resume_command(started[0], as_flags(settings))
            note(f"\nInterrupted. To carry on: {resume}")
        raise
    if as_json:
        print_json(reports.as_json(result))
    else:
        summary = f"{summary_line(result)} · conversation {result.conversation}"
        note("\n".join([*what_next(result, as_flags(settings)), summary]))
    return code or EXIT_CODES[result.status]


async def report_call(events: Events, as_json: bool, settings: Home) -> int:
    """Print a direct call's value, and return the exit code."""
    result, code = await follow(events, _Quiet(Notice, Progress))
    value = _value(result)
    if as_json:
        whole = reports.as_json(result)
        kept = {key: whole[key] for key in ("status", "conversation", "questions")}
        print_json({"result": value, "error": result.error, "artifacts": result.artifacts} | kept)
    else:
        if result.status == "done":
            out(as_text(value))
        for line in what_next(result, as_flags(settings)):
            note(line)
    return code or EXIT_CODES[result.status]


def _value(result: Result) -> object:
    return result.calls[0].result if result.status == "done" else None


async def on_start(events: Events, tell: Callable[[str], None]) -> Events:
    """Tell the conversation's id at once, since an interrupted run has no result to give it."""
    async with aclosing(events):
        async for event in events:
            if isinstance(event, RunStarted):
                tell(event.conversation)
            yield event
