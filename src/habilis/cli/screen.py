"""A run at a terminal: Markdown as it streams, and a spinner while there is nothing to show."""

import asyncio
import sys
import time

from rich.console import Console, RenderableType
from rich.segment import Segments
from rich.text import Text

from habilis.cli.display import Display
from habilis.cli.terminal import safe
from habilis.entries import CallFinished, CallStarted
from habilis.events import Event

FRAME_SECONDS = 0.08
FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
DRAFT_CHARACTERS = 3000
_STYLES = {"✗": "red", "!": "yellow"}
_ERASE, _UP = "\r\x1b[2K", "\x1b[A"


class Screen(Display):
    """Finished blocks are printed once. Below them, a draft of the last one is redrawn.

    The draft is always shorter than the screen, as rows that scroll off cannot be erased.
    """

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._pieces: list[str] = []
        self._drafted = self._parsed = 0  # Lengths of the unfinished text when each was last done.
        self._draft: list[str] = []
        self._rows_drawn = 0
        self._follows_block = False
        self._running: dict[str, str] = {}
        self._began = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None

    def show(self, event: Event) -> None:
        if isinstance(event, CallStarted):
            self._running[event.id] = event.name
        elif isinstance(event, CallFinished):
            self._running.pop(event.id, None)
        super().show(event)

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._tick)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self.end_text()
        self._draw([])

    def write_text(self, text: str) -> None:
        self._pieces.append(safe(text))

    def end_text(self) -> None:
        text = "".join(self._pieces)
        self._pieces, self._draft, self._drafted, self._parsed = [], [], 0, 0
        if text.strip():
            self._draw(self._markdown(text))
            self._follows_block = True

    def write_line(self, text: str) -> None:
        self._follows_block = False
        line = Text(safe(text), _STYLES.get(text[:1], "dim"))
        self._draw([self._unwrapped(line)])

    def _tick(self) -> None:
        self.start()
        text = "".join(self._pieces)
        self._draw(self._advance(text) if len(text) != self._drafted else [])

    def _advance(self, text: str) -> list[str]:
        """The rows of the blocks that are now finished. The rest becomes the draft."""
        from habilis.cli.markdown import finished_length

        rows = []
        # One long block is parsed ever more rarely, which keeps the total work linear.
        if len(text) < DRAFT_CHARACTERS or len(text) > self._parsed * 1.1:
            if length := finished_length(text):
                rows, text = self._markdown(text[:length]), text[length:]
                self._follows_block = True
            self._parsed = len(text)
        self._pieces, self._drafted = [text], len(text)
        self._draft = self._markdown(_ending(text, self._console.height))
        return rows

    def _markdown(self, text: str) -> list[str]:
        from habilis.cli.markdown import Markdown

        rows = self._rows(Markdown(text)) or self._rows(Text(text))  # Such as the answer "+".
        return [""] * self._follows_block + rows

    def _rows(self, renderable: RenderableType) -> list[str]:
        lines = [
            Text.assemble(*((part.text, part.style or "") for part in line))
            for line in self._console.render_lines(renderable, pad=False)
        ]
        for line in lines:
            line.rstrip()
        filled = [at for at, line in enumerate(lines) if line]
        return [*map(self._unwrapped, lines[filled[0] : filled[-1] + 1])] if filled else []

    def _unwrapped(self, line: Text) -> str:
        with self._console.capture() as capture:
            self._console.print(Segments(line.render(self._console)), crop=False, style=line.style)
        return capture.get()

    def _draw(self, finished: list[str]) -> None:
        room = max(self._console.height - 3, 0)
        live = [*self._draft[max(len(self._draft) - room, 0) :], self._spinner()]
        live = live if self._timer else []
        erase = _ERASE + (_UP + _ERASE) * self._rows_drawn
        sys.stdout.write(erase + "".join(f"{row}\n" for row in (*finished, *live)))
        sys.stdout.flush()
        self._rows_drawn = len(live)

    def _spinner(self) -> str:
        seconds = time.monotonic() - self._began
        frame = FRAMES[int(seconds / FRAME_SECONDS) % len(FRAMES)]
        doing = ", ".join(dict.fromkeys(self._running.values()))
        doing = doing or ("replying" if self._draft else "waiting for the model")
        line = Text(f"{frame} {safe(doing)} · {seconds:.0f} s · Ctrl-C stops", "dim")
        line.truncate(self._console.width - 1, overflow="ellipsis")
        return self._unwrapped(line)


def _ending(text: str, lines: int) -> str:
    """The end of a long block, under the lines that say what kind of block it is."""
    if len(text) <= DRAFT_CHARACTERS and text.count("\n") <= lines + 2:
        return text
    opening = text[:500].lstrip().splitlines(keepends=True)
    kept = {"`": 1, "~": 1, "|": 2}.get("".join(opening)[:1], 0)
    return "".join(opening[:kept] + text[-DRAFT_CHARACTERS:].splitlines(keepends=True)[-lines:])
