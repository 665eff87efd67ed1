"""The line editor: history, completion, pastes, and a preview of what will be attached."""

import sys
import termios
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style

from habilis.cli.chat import commands
from habilis.cli.chat.mentions import PathFinder
from habilis.cli.chat.state import Chat
from habilis.cli.terminal import safe

_STYLE = Style.from_dict({"prompt": "bold ansicyan", "bottom-toolbar": "noreverse ansiyellow"})


class Typed(NamedTuple):
    """A request, and the paths of the files that it names."""

    text: str
    paths: list[str]


class Prompt:
    """The history is read from the journal, so a deleted conversation leaves none behind."""

    def __init__(self, chat: Chat, earlier: Sequence[str]) -> None:
        self._chat = chat
        self._finder = PathFinder()
        self._pastes: list[str] = []
        self._pasted_lines: set[str] = set()
        self._session: PromptSession[str] = PromptSession(
            lambda: [("class:prompt", safe(f"{chat.bot.manifest.you if chat.bot else ''}> "))],
            history=InMemoryHistory([*reversed(dict.fromkeys(reversed(earlier)))]),
            completer=_Completer(chat),
            key_bindings=self._bindings(),
            bottom_toolbar=self._preview,
            prompt_continuation="  ",
            reserve_space_for_menu=4,
            enable_suspend=True,
            style=_STYLE,
            output=create_output(sys.stderr),
        )

    async def read(self) -> Typed | None:
        """Read the next request, or return None once the user leaves."""
        print(file=sys.stderr)
        while True:
            self._finder = PathFinder()
            try:
                text = await self._session.prompt_async()
            except EOFError:
                return None
            except KeyboardInterrupt:
                if not self._session.default_buffer.text:
                    self._chat.tell("Ctrl-D or exit leaves.")
            else:
                if text.strip():
                    return Typed(text.strip(), self._paths(text, PathFinder()))

    @contextmanager
    def holding_keys(self) -> Iterator[None]:
        """Keep what is typed or pasted during a run, unseen, for the next prompt."""
        before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        quiet[3] &= ~(termios.ECHO | termios.ICANON)
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        output = self._session.output
        output.enable_bracketed_paste()
        output.flush()
        try:
            yield
        finally:
            output.disable_bracketed_paste()
            output.flush()
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)

    def _paths(self, text: str, finder: PathFinder) -> list[str]:
        """Pasted lines are someone else's words: a traceback does not hand over its files."""
        for paste in self._pastes:
            text = text.replace(paste, "\n")
        lines = text.splitlines()
        if len(lines) > 1:  # A paste that has been edited, or that the terminal did not mark.
            lines = [line for line in lines if line not in self._pasted_lines]
        return finder.find("\n".join(lines))

    def _preview(self) -> str:
        text = self._session.default_buffer.text.strip()
        command = commands.parse(text)
        if command and command[0] in commands.table(self._chat):
            return ""
        paths = self._paths(text, self._finder)
        return safe(f"Will attach: {', '.join(paths)}") if paths else ""

    def _bindings(self) -> KeyBindings:
        bindings = KeyBindings()

        @bindings.add(Keys.BracketedPaste)
        def paste(event: KeyPressEvent) -> None:
            text = event.data.replace("\r\n", "\n").replace("\r", "\n")
            if "\n" in text.strip() and not self._finder.is_only_paths(text):
                self._pastes.append(text.strip())
                self._pasted_lines.update(text.splitlines())
            event.current_buffer.insert_text(text)

        @bindings.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @bindings.add("c-j")  # Enter arrives as this when it was typed during a run.
        def send(event: KeyPressEvent) -> None:
            event.current_buffer.validate_and_handle()

        @bindings.add("enter")
        def enter(event: KeyPressEvent) -> None:
            """Send the line, unless more keys came with the Enter, as in an unmarked paste."""
            buffer = event.current_buffer
            waiting = event.key_processor.input_queue
            if all(key.key == Keys.CPRResponse for key in waiting) or commands.parse(buffer.text):
                buffer.validate_and_handle()
                return
            next_line = takewhile(lambda key: key.key != Keys.Enter, waiting)
            self._pasted_lines.add("".join(key.data for key in next_line))
            buffer.insert_text("\n")

        return bindings


class _Completer(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        found = [
            Completion(f"/{name}", -len(typed), display_meta=safe(command.summary))
            for name, command in commands.table(self._chat).items()
            if typed and f"/{name}".startswith(typed)
        ]
        if found or not event.completion_requested:
            return found
        word = Document(document.get_word_before_cursor(WORD=True))
        return PathCompleter(expanduser=True).get_completions(word, event)
