"""Putting a question to the user, or pausing until they can be asked."""

import inspect
from collections.abc import Awaitable, Callable

from habilis.entries import Approval, Question
from habilis.errors import HabilisError
from habilis.text import Text

Approver = Callable[[Question], Approval | bool | Awaitable[Approval | bool]]


class Paused(Exception):
    """Unwinds a run that needs the user. It is no HabilisError, so that no tool catches it."""

    def __init__(self, *questions: Question) -> None:
        self.questions = questions


async def ask(approver: Approver, question: Question) -> Approval:
    """Return the approver's answer. Its failure ends the run, and is never the tool's."""
    try:
        given = approver(question)
        return as_answer(await given if inspect.isawaitable(given) else given)
    except Exception as error:
        raise HabilisError(
            Text(
                "The question about {tool} went unanswered, because `approve` raised {kind}: "
                "{error}",
                tool=question.tool,
                kind=type(error).__name__,
                error=error,
            )
        ) from error


def as_answer(answer: object) -> Approval:
    """Read an approver's answer. Anything but a clear yes is a no."""
    if answer == "always":
        return "always"
    return "yes" if answer is True or answer == "yes" else "no"
