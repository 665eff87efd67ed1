"""The chat's loop: read a line, from the user or from a pipe, and act on it."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from habilis.cli.chat import commands
from habilis.cli.chat.mentions import PathFinder
from habilis.cli.chat.state import Chat
from habilis.cli.questions import attended
from habilis.cli.terminal import fail
from habilis.constants import MAX_PROMPT
from habilis.errors import HabilisError, UsageError
from habilis.text import Text

MAX_LINE_BYTES = 4 * MAX_PROMPT


async def converse(chat: Chat) -> int:
    """Chat until the user leaves or the input ends, and return the exit code."""
    await (_with_user if attended() else _with_pipe)(chat)
    if chat.conversation:
        again = shlex.join(["habilis", "--continue", chat.conversation, *chat.flags])
        chat.tell(f"To come back to this: {again}")
    return 0 if attended() else chat.exit_code


async def _with_user(chat: Chat) -> None:
    from habilis.cli.chat.prompt import Prompt

    prompt = Prompt(chat, await chat.agent.conversations.recent_prompts())
    chat.tell(f"Habilis, with {chat.agent.model.name}. /help lists commands; Ctrl-D leaves.")
    if chat.conversation:
        chat.tell(f"Continuing conversation {chat.conversation}. /history shows it.")
    chat.greet()
    while not chat.over and (typed := await prompt.read()):
        turn = asyncio.create_task(_act(chat, typed.text, typed.paths))
        with prompt.holding_keys(), _on_interrupt(_stopper(turn)):
            await asyncio.wait([turn])
        if turn.cancelled():
            chat.tell("! Stopped. /retry carries on, or ask for something else.")
        else:
            turn.result()


async def _with_pipe(chat: Chat) -> None:
    """Answer piped lines. One may be anyone's text, so it attaches and approves nothing."""
    while sys.stdin and not chat.over:
        with _on_interrupt(signal.default_int_handler):
            data = sys.stdin.buffer.readline(MAX_LINE_BYTES)
        if not data:
            return
        if len(data) == MAX_LINE_BYTES:
            raise UsageError(
                Text(
                    "A piped line is over {max_prompt:,} characters. Use --file.",
                    max_prompt=MAX_PROMPT,
                )
            )
        line = data.decode("utf-8-sig", "surrogateescape").strip()
        for path in PathFinder().find(line):
            chat.tell(f"! Piped input does not attach {path}. Pass it with --file.")
        await _act(chat, line, ())


async def _act(chat: Chat, line: str, paths: Sequence[str]) -> None:
    try:
        command = commands.parse(line)
        if command and (command[0] in commands.table(chat) or not _is_path(command[0], paths)):
            await commands.run(chat, *command)
        elif line:
            _attach(chat, paths)
            await chat.say(line)
    except HabilisError as error:
        chat.exit_code = fail(error)


def _is_path(name: str, paths: Sequence[str]) -> bool:
    """Whether what has a command's form is a dragged folder, such as /tmp."""
    return any(f"/{name}".startswith(path) for path in paths)


def _attach(chat: Chat, paths: Sequence[str]) -> None:
    for path in paths:
        try:
            chat.attach([path])
        except UsageError as error:  # The request may only be about the file, and still make sense.
            chat.tell(f"! {error}")


def _stopper(turn: asyncio.Task[None]) -> Callable[..., object]:
    def stop() -> None:
        if not turn.cancelling():  # A second Ctrl-C must not cut the tidying up short.
            turn.cancel()

    return lambda *_: turn.get_loop().call_soon_threadsafe(stop)


@contextmanager
def _on_interrupt(handler: Callable[..., Any]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
