"""A run's events as lines on the terminal, ending in the runtime's own account."""

import shlex
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import msgspec

from habilis.agent.runtime import Events
from habilis.cli.terminal import note, out
from habilis.entries import CallFinished, CallStarted
from habilis.errors import HabilisError, UsageError
from habilis.events import (
    Event,
    ModelReplied,
    Notice,
    Progress,
    Result,
    Retrying,
    RunFinished,
    TextDelta,
)
from habilis.gate.results import as_text, clip
from habilis.gate.tool import show_call

BUILDERS = ("make_tool", "fix_tool")
LINE = 160


class Display:
    def __init__(self) -> None:
        self._mid_line = False
        self._last_streamed = ""
        self._new_reply = True
        self._built: set[str] = set()

    def show(self, event: Event) -> None:
        match event:
            case TextDelta(text):
                self._last_streamed = text if self._new_reply else self._last_streamed + text
                self._new_reply = False
                self.write_text(text)
            case ModelReplied() | Retrying():
                self.end_text()
                self._new_reply = True
                if isinstance(event, Retrying):
                    self.line(f"! {event.reason}; trying again in {event.wait_seconds:.1f} s")
            case Notice(text):
                self.line(f"! {text}")
            case Progress(_, tool, text):
                self.line(f"  {tool}: {text}")
            case CallStarted():
                self._started(event)
            case CallFinished():
                self._finished(event)
            case RunFinished(result):
                if result.answer and result.answer.strip() not in self._last_streamed:
                    self.write_text(result.answer)
                self.end_text()

    def write_text(self, text: str) -> None:
        out(text, end="")
        self._mid_line = not text.endswith("\n")

    def end_text(self) -> None:
        if self._mid_line:
            out("")
            self._mid_line = False

    def line(self, text: str) -> None:
        self.end_text()
        note(text)

    def _started(self, call: CallStarted) -> None:
        if call.name in BUILDERS:
            self._built.add(call.arguments["name"])
            self.line(f"→ {call.name} {call.arguments['name']}")
        else:
            self.line(f"→ {_one_line(show_call(call.name, call.arguments))}")

    def _finished(self, call: CallFinished) -> None:
        if call.error is not None:
            self.line(f"✗ {call.name}: {_one_line(call.error, 3 * LINE)}")
        elif call.name not in BUILDERS:
            reused = call.version and call.name not in self._built
            origin = f" (reused, version {call.version})" if reused else ""
            self.line(f"✓ {call.name}{origin}: {_one_line(as_text(call.result))}")


async def follow(events: Events, display: Display | None) -> tuple[Result, int | None]:
    """The result, and an exit code if the run ended in an error that calls for its own."""
    result = None
    try:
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
    assert result
    return result, None


def account(result: Result) -> str:
    usage, failed = result.usage, [call.name for call in result.calls if call.error is not None]
    failures = f"{len(failed)} failed" + (
        f" ({', '.join(dict.fromkeys(failed))})" if failed else ""
    )
    parts = [
        result.status + (", cut short" if result.cut_short else ""),
        f"{_count(len(result.calls), 'tool call')}, {failures}",
        _count(usage.model_calls, "model call"),
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
        f"conversation {result.conversation}",
    ]
    return f"— {' · '.join(parts)}"


def what_next(result: Result, flags: Sequence[str]) -> list[str]:
    """The files that were made, and how to go on with a run that is not done."""
    lines = [f"Saved {path}" for path in result.artifacts]
    resume = shlex.join(["habilis", "resume", result.conversation, *flags])
    if result.error:
        lines.append(f"habilis: {result.error}")
    for question in result.questions:
        always = ", --always" * question.offers_always
        lines += [question.text, f"  {resume} --approve {question.call}   (or --deny{always})"]
    if any(question.detail for question in result.questions):
        lines.append("To read the code first, resume at a terminal with no answer.")
    if result.error and not (result.calls and result.calls[0].error == result.error):
        lines.append(f"To carry on: {resume}")
    return lines


def as_json(result: Result) -> dict[str, Any]:
    fields = ("id", "name", "arguments", "result", "error", "artifacts")
    return {
        "status": result.status,
        "answer": result.answer,
        "conversation": result.conversation,
        "error": result.error,
        "calls": [{field: getattr(call, field) for field in fields} for call in result.calls],
        "usage": msgspec.structs.asdict(result.usage),
        "questions": [msgspec.structs.asdict(question) for question in result.questions],
        "cut_short": result.cut_short,
    }


def _one_line(text: str, length: int = LINE) -> str:
    return " ".join(clip(text, length).split())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
