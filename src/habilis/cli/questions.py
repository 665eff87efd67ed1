"""Asking the user at the terminal."""

import signal
import sys
import unicodedata
from contextlib import nullcontext

from habilis.api import Approver
from habilis.cli.display import showing
from habilis.cli.terminal import note
from habilis.entries import Approval, Question

_WORDS = {"yes": "y", "はい": "y", "no": "n", "いいえ": "n", "always": "a", "view": "v"}
_ANSWERS: dict[str, Approval] = {"y": "yes", "n": "no", "a": "always"}


def attended() -> bool:
    """Whether the user is at the terminal. Piped input is data, and never answers for them."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def approver() -> Approver | None:
    return ask if attended() else None


async def ask(question: Question) -> Approval:
    choices = ["[y]es", "[n]o"]
    if question.offers_always:
        choices.append("[a]lways for this tool")
    if question.detail:
        choices.append("[v]iew the code")
    keys = [choice[1] for choice in choices]
    display = showing.get()
    with display.aside() if display else nullcontext():
        note(f"\n{question.text}")
        while True:
            # An IME sends full-width letters.
            typed = unicodedata.normalize("NFKC", await _read_line(f"{', '.join(choices)}? "))
            word = typed.strip().lower()
            if (key := _WORDS.get(word, word)) not in keys:
                note(f"Type one of {', '.join(keys)}, then Enter.")
            elif key == "v":
                note(f"\n{question.detail}\n{question.text}")
            else:
                return _ANSWERS[key]


async def _read_line(message: str) -> str:
    """Read an answer up to Enter, so that a letter of the next request cannot approve anything."""
    import termios

    from prompt_toolkit import PromptSession
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    bindings = KeyBindings()
    # As a signal, Ctrl-C stops the run in the same way as at any other moment.
    bindings.add("c-c")(lambda _: signal.raise_signal(signal.SIGINT))
    session: PromptSession[str] = PromptSession(
        key_bindings=bindings, output=create_output(sys.stderr)
    )
    # What was typed before the question appeared is not an answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(session.input)
    try:
        return await session.prompt_async(message, handle_sigint=False)
    except EOFError:
        return "n"
