"""Putting a paused call's questions to the user: as a form in the host, or as a command."""

from collections.abc import Mapping, Sequence
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext

from habilis.entries import Approval, Question
from habilis.values import clip

MAX_CODE = 20_000


def shows_forms(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    declared = capabilities.elicitation if capabilities else None
    # A bare `elicitation: {}` is from before there were modes, and means forms.
    return declared is not None and (declared.form is not None or declared.url is None)


def form_for(question: Question) -> types.ElicitRequestFormParams:
    """Build a question's form. Its field has no default, so accepting it unseen allows nothing."""
    text = f"{question.text}\n\n{clip(question.detail, MAX_CODE)}".strip()
    choices = ["no", "yes", "always"] if question.offers_always else ["no", "yes"]
    field = {"type": "string", "title": "Allow this?", "enum": choices}
    return types.ElicitRequestFormParams(
        message=_visible(text),
        requested_schema={"type": "object", "properties": {"allow": field}, "required": ["allow"]},
    )


def form_key(question: Question) -> str:
    return f"{question.call}-{question.topic}"


def answers_in(replies: Mapping[str, Any], questions: Sequence[Question]) -> dict[str, Approval]:
    """Read the answers by call. A form that was dismissed, or has no choice, answers nothing."""
    answers: dict[str, Approval] = {}
    for question in questions:
        match replies.get(form_key(question)):
            case types.ElicitResult(action="accept", content={"allow": "yes"}):
                answers[question.call] = "yes"
            case types.ElicitResult(action="accept", content={"allow": "always"}):
                answers[question.call] = "always" if question.offers_always else "yes"
            case types.ElicitResult(action="decline") | types.ElicitResult(content={"allow": "no"}):
                answers[question.call] = "no"
    return answers


def at_the_terminal(questions: Sequence[Question], resume: str) -> str:
    lines = ["This call waits for the person's permission."]
    for question in questions:
        lines += [_visible(question.text), f"  {resume} --approve {question.call}"]
    lines.append(
        "Show the person this and ask them to run the command in a terminal, or to refuse with "
        "--deny. Only they may: do not run it yourself. Then make the same call again for its "
        "result."
    )
    return "\n".join(lines)


def _visible(text: str) -> str:
    """Escape control codes and marks that reorder text, which could hide what is being allowed."""
    return "".join(c if c.isprintable() or c in "\n\t\u3000" else ascii(c)[1:-1] for c in text)
