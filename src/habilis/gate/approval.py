"""Putting a question to the user, or pausing until they can be asked."""

import inspect
from collections.abc import Awaitable, Callable, Mapping

from habilis.entries import Approval, Question
from habilis.errors import HabilisError, UsageError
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


def check_answers(answers: Mapping[str, Approval | bool]) -> None:
    """Raise UsageError for an answer that is unclear, since a question is answered only once."""
    if not isinstance(answers, Mapping):
        raise UsageError(Text("Give the answers in a dict, by each question's `call`."))
    for call, answer in answers.items():
        if not isinstance(answer, bool) and answer not in ("yes", "no", "always"):
            raise UsageError(
                Text(
                    'The answer {answer} to {call} is not understood. Give "yes", "no" or '
                    '"always", or True or False.',
                    answer=repr(answer),
                    call=call,
                )
            )


def as_answer(answer: object) -> Approval:
    """Read an approver's answer. Anything but a clear yes is a no."""
    if answer == "always":
        return "always"
    return "yes" if answer is True or answer == "yes" else "no"
