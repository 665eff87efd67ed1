"""A run's events as lines on the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from habilis.cli.terminal import note, out
from habilis.constants import BUILDERS
from habilis.entries import CallFinished, CallStarted
from habilis.events import (
    Event,
    ModelReplied,
    Notice,
    Progress,
    Retrying,
    RunFinished,
    TextDelta,
)
from habilis.values import as_text, clip, show_call

LINE = 160
# A failed call is shown as one line, not as a traceback amid the answer.
logging.getLogger("habilis.tools").addHandler(logging.NullHandler())


class Display:
    """Shows events as plain text, fit for a pipe. `Screen` draws the same on a terminal."""

    def __init__(self) -> None:
        self._mid_line = False
        self._streamed: list[str] = []
        self._new_reply = True
        self._built: set[str] = set()
        self._held: list[Event] | None = None

    def show(self, event: Event) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        match event:
            case TextDelta(text):
                if self._new_reply:
                    self._streamed, self._new_reply = [], False
                self._streamed.append(text)
                self.write_text(text)
            case ModelReplied() | Retrying():
                self.end_text()
                self._new_reply = True
                if isinstance(event, Retrying):
                    wait = event.wait_seconds
                    self.line(
                        f"! {event.reason}{f'; trying again in {wait:.1f} s' if wait else ''}"
                    )
            case Notice(text):
                for line in text.splitlines():
                    self.line(f"! {line}")
            case Progress(_, tool, text):
                self.line(f"  {tool}: {text}")
            case CallStarted():
                self._started(event)
            case CallFinished():
                self._finished(event)
            case RunFinished(result):
                if result.answer.strip() not in "".join(self._streamed):
                    self.write_text(result.answer)
                self.end_text()

    def start(self) -> None:
        """Take the terminal until `stop`."""

    def stop(self) -> None:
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
        self.write_line(text.replace("\n", " "))

    def write_line(self, text: str) -> None:
        note(text)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Give up the terminal. What other calls report meanwhile is shown afterwards."""
        self.stop()
        held: list[Event] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            self.start()
            for event in held:
                self.show(event)

    def _started(self, call: CallStarted) -> None:
        if call.name in BUILDERS:
            self._built.add(call.arguments["name"])
            self.line(f"→ {call.name} {call.arguments['name']}")
        elif call.name == "run_plan":  # Its calls follow, and `habilis log` has its code.
            self.line("→ run_plan")
        else:
            self.line(f"→ {one_line(show_call(call.name, call.arguments))}")

    def _finished(self, call: CallFinished) -> None:
        if call.error is not None:
            self.line(f"✗ {call.name}: {one_line(call.error, 3 * LINE)}")
        elif call.name not in BUILDERS and call.answer is None:
            reused = call.version and call.name not in self._built
            origin = f" (reused, version {call.version})" if reused else ""
            self.line(f"✓ {call.name}{origin}: {one_line(as_text(call.result))}")


# The display of the run that this task belongs to, for a question to set aside.
showing: ContextVar[Display | None] = ContextVar("showing", default=None)


def one_line(text: str, length: int = LINE) -> str:
    return " ".join(clip(text, length).split())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
