"""Following a run for a command, and turning its end into output and an exit code."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from habilis.agent import reports
from habilis.agent.resuming import resume_command
from habilis.agent.runtime import Events
from habilis.cli import display
from habilis.cli.options import Home, as_flags
from habilis.cli.terminal import EXIT_CODES, note, out, print_json
from habilis.events import Event, Notice, Progress, Result, RunStarted
from habilis.gate.results import as_text


class _Quiet(display.Display):
    """Shows only some kinds of event, for a direct call, whose result is the output."""

    def __init__(self, *kinds: type) -> None:
        super().__init__()
        self._kinds = kinds

    def show(self, event: Event) -> None:
        if isinstance(event, self._kinds):
            super().show(event)


async def report_run(events: Events, as_json: bool, settings: Home) -> int:
    started: list[str] = []
    try:
        shown = None if as_json else display.for_output()
        result, code = await display.follow(on_start(events, started.append), shown)
    except asyncio.CancelledError:
        if started:
            resume = resume_command(started[0], as_flags(settings))
            note(f"\nInterrupted. To carry on: {resume}")
        raise
    if as_json:
        print_json(reports.as_json(result))
    else:
        account = f"{display.account(result)} · conversation {result.conversation}"
        note("\n".join([*display.what_next(result, as_flags(settings)), account]))
    return code or EXIT_CODES[result.status]


async def report_call(events: Events, as_json: bool, settings: Home) -> int:
    shown = _Quiet(Notice) if as_json else _Quiet(Notice, Progress)
    result, code = await display.follow(events, shown)
    value = _value(result)
    if as_json:
        whole = reports.as_json(result)
        kept = {key: whole[key] for key in ("status", "conversation", "questions")}
        print_json({"result": value, "error": result.error, "artifacts": result.artifacts} | kept)
    else:
        if result.status == "done":
            out(as_text(value))
        for line in display.what_next(result, as_flags(settings)):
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
