"""Putting a question to the person, or pausing until they can be asked."""

import inspect
from collections.abc import Awaitable, Callable

from habilis.entries import Answer, Question

Approver = Callable[[Question], Answer | bool | Awaitable[Answer | bool]]


class Paused(Exception):
    """Unwinds a run that needs the person. Not a HabilisError, so no tool mistakes it for one."""

    def __init__(self, *questions: Question) -> None:
        self.questions = questions


async def ask(approver: Approver, question: Question) -> Answer:
    given = approver(question)
    return as_answer(await given if inspect.isawaitable(given) else given)


def as_answer(answer: object) -> Answer:
    """Anything but a clear yes is a no."""
    if answer == "always":
        return "always"
    return "yes" if answer is True or answer == "yes" else "no"
