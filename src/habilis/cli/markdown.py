"""A model's Markdown as rich renders it, less rich's ways of dropping or acting on text."""

from collections.abc import Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table

from habilis.cli.terminal import safe

MAX_NESTING = 14  # Deeper, the margins may leave no room for the text.
MAX_CHARACTERS, MAX_TOKENS = 50_000, 20_000  # More would take rich many seconds to lay out.
# Rich shows nothing for HTML, such as `List<String>`, or for a link's definition.
_parser = MarkdownIt("js-default").disable("reference")
_blocks = MarkdownIt("js-default").disable(["reference", "inline", "text_join"])


class _Code(markdown.CodeBlock):
    """With no margin, so that it can be copied, and in the terminal's own colours."""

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
