"""A model's Markdown as rich renders it, less rich's ways of dropping or acting on text."""

import asyncio
import sys
import time
from collections.abc import Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segments
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from habilis.cli.display import Display
from habilis.cli.terminal import safe
from habilis.entries import CallFinished, CallStarted
from habilis.events import Event

MAX_NESTING = 14  # Deeper, the margins may leave no room for the text.
MAX_CHARACTERS, MAX_TOKENS = 50_000, 20_000  # More would take rich many seconds to lay out.
# Rich shows nothing for HTML, such as `List<String>`, or for a link's definition.
_parser = MarkdownIt("js-default").disable("reference")
_blocks = MarkdownIt("js-default").disable(["reference", "inline", "text_join"])

FRAME_SECONDS = 0.08
FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
DRAFT_CHARACTERS = 3000
_STYLES = {"✗": "red", "!": "yellow"}
_ERASE, _UP = "\r\x1b[2K", "\x1b[A"


class _Code(markdown.CodeBlock):
    """A code block in the terminal's own colours, with no margin, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Table(markdown.TableElement):
    """Japanese has no spaces to wrap at, and rich would cut such a cell short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Item(markdown.ListItem):
    """Rich would number a ranking with ties afresh, and show nothing for the answer "27."."""

    written, empty = 0, True

    @classmethod
    def create(cls, _: markdown.Markdown, token: Token) -> "_Item":
        item = cls()
        item.written = int(token.info or 0)
        return item

    def on_child_close(
        self, context: markdown.MarkdownContext, child: markdown.MarkdownElement
    ) -> bool:
        self.empty = False
        return super().on_child_close(context, child)

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> RenderResult:
        if self.empty:
            self.elements.append("")
        return super().render_number(console, options, self.written, max(self.written, last_number))


class Markdown(markdown.Markdown):
    """Markdown as the terminal shows it."""

    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "list_item_open": _Item,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _parser.parse(text) if len(text) <= MAX_CHARACTERS else []
        too_large = len(text) > MAX_CHARACTERS or len(self.parsed) > MAX_TOKENS
        if too_large or any(block.level > MAX_NESTING for block in self.parsed):
            self.parsed = [Token("code_block", "code", 0, content=text)]
        for block in self.parsed:
            _keep_literal(block.children or ())


def finished_length(text: str) -> int:
    """How much of a growing text is whole blocks, which nothing that follows can change."""
    lines = text.split("\n")[:-1]
    starts = [t.map[0] for t in _blocks.parse("\n".join(lines)) if t.level == 0 and t.map]
    return sum(len(line) + 1 for line in lines[: starts[-1]]) if len(starts) > 1 else 0


def _keep_literal(tokens: Sequence[Token]) -> None:
    arithmetic: list[bool] = []
    for at, token in enumerate(tokens):
        token.content = safe(token.content)  # An entity such as &#x202e; has now been decoded.
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type == "image":  # Shown as its address, like a link.
            _as_text(token, f"{token.content} ({token.attrs['src']})")
        elif token.markup in ("*", "**"):  # Emphasis would turn 2*3*4 into 234.
            if token.nesting == 1:
                before = tokens[at - 1].content[-1:] if at else ""
                arithmetic.append(before == ")" or (before.isascii() and before.isalnum()))
            if token.nesting and (arithmetic[-1] if token.nesting == 1 else arithmetic.pop()):
                _as_text(token, token.markup)


def _as_text(token: Token, text: str) -> None:
    token.type, token.tag, token.nesting, token.children, token.content = "text", "", 0, None, text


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
        """Return the rows of the blocks that are now finished. The rest becomes the draft."""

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
    """Return the end of a long block, under the lines that say what kind of block it is."""
    if len(text) <= DRAFT_CHARACTERS and text.count("\n") <= lines + 2:
        return text
    opening = text[:500].lstrip().splitlines(keepends=True)
    kept = {"`": 1, "~": 1, "|": 2}.get("".join(opening)[:1], 0)
    return "".join(opening[:kept] + text[-DRAFT_CHARACTERS:].splitlines(keepends=True)[-lines:])
