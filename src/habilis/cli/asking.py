"""Asking the person at the terminal."""

import sys

from habilis.cli.terminal import note
from habilis.entries import Answer, Question
from habilis.gate import Approver

_ANSWERS: dict[str, Answer] = {"y": "yes", "n": "no", "a": "always"}


def approver() -> Approver | None:
    """None when unattended. Piped input is data, and is never taken for the person."""
    return ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None


async def ask(question: Question) -> Answer:
    choices = ["[y]es", "[n]o"]
    choices += ["[a]lways for this tool"] * question.offers_always
    choices += ["[v]iew the details"] * bool(question.detail)
    note(f"\n{question.text}")
    while True:
        key = await _read_key(f"{', '.join(choices)}? ", "".join(each[1] for each in choices))
        if key != "v":
            return _ANSWERS[key]
        note(f"\n{question.detail}\n{question.text}")


async def _read_key(message: str, keys: str) -> str:
    import termios

    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.output import create_output

    bindings = KeyBindings()

    @bindings.add("<any>")
    @bindings.add("enter")
    def _(event: KeyPressEvent) -> None:
        import unicodedata

        key = unicodedata.normalize("NFKC", event.data).lower()  # An IME sends full-width letters.
        if len(key) == 1 and key in keys:
            event.current_buffer.text = key
            event.app.exit(result=key)

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed ahead is not an answer.
    session: PromptSession[str] = PromptSession(
        key_bindings=bindings, output=create_output(sys.stderr)
    )
    try:
        return await session.prompt_async(message)
    except EOFError:
        return "n"
