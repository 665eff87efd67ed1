"""The writer or the examiner: a model with a conversation of its own."""

import re
from typing import NamedTuple

from habilis.errors import NotAdmitted
from habilis.forge.builders import BuildFailed
from habilis.gate import CallContext
from habilis.models import Model
from habilis.prompts import prompt
from habilis.text import Text
from habilis.transcript import Message, Reply

_OPENING = re.compile(r"^(`{3,})[^`\n]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(`{3,})[ \t]*\r?$", re.MULTILINE)
_FENCED = re.compile(r"^(`{3,})[^`\n]*\n(.*?)^\1[ \t]*\r?$", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"^[^\w\n]*(QUESTION|GIVE UP|DISPUTE)\b[\s:*]*(.*)", re.MULTILINE | re.DOTALL)
_TAGGED = re.compile(r"^<(requirement|outdated)>(.*?)</\1>", re.MULTILINE | re.DOTALL)


class RoleReply(NamedTuple):
    """A parsed reply: a file, or a dispute's reason, or neither if it could not be used.

    In a repair, the examiner also sends the `requirement` rewritten and names `outdated` tests.
    An `unfinished` reply opens a file and never closes it, as at the model's output limit.
    """

    file: str = ""
    dispute: str = ""
    requirement: str = ""
    outdated: str = ""
    unfinished: bool = False


class RoleSession:
    """Talks with the writer or the examiner.

    A reply may hold several blocks. Their file is one that defines a name like `defines`.
    """

    def __init__(self, role: str, model: Model, context: CallContext, defines: str) -> None:
        self._role, self._model, self._call = role, model, context
        self._context = model.open(prompt(role), [])
        self._definition = re.compile(rf"\bdef {defines}\(")
        self._turns = 0

    async def ask(self, text: str) -> RoleReply:
        """Send a message and parse the reply.

        Raises NotAdmitted if the model gives up, or has a question for the user.
        """
        self._context.append(Message(text))
        key = f"{self._role}.{self._turns}"
        reply = await self._call.consult(key, self._model, self._context, role=self._role)
        self._context.append(reply if reply.text else Reply("(no text)"))
        self._turns += 1
        # Only what precedes the file is searched, since its data may hold the same tags.
        text = reply.text
        tagged = {}
        while (match := _TAGGED.search(text)) and "```" not in text[: match.start()]:
            text = text[match.end() :]
            tagged[match[1]] = match[2].strip()
        prose, files = prose_and_blocks(text)
        word = _WORD.search(prose)
        if word and word[1] == "DISPUTE":
            return RoleReply(dispute=word[2].strip() or "No reason given.")
        if files or not word:
            file = max([*filter(self._definition.search, files)] or files, key=len, default="")
            return RoleReply(file, **tagged, unfinished=not files and bool(_OPENING.search(prose)))
        reason = word[2].strip()[:1500]
        if word[1] == "QUESTION":
            raise NotAdmitted(
                Text(
                    "The {role} has a question. Try again, and give the answer: {reason}",
                    role=self._role,
                    reason=reason,
                ).to_model(f"Ask the person this, then try again with their answer: {reason}")
            )
        raise BuildFailed(Text("The {role} gave up: {reason}", role=self._role, reason=reason))


def prose_and_blocks(text: str) -> tuple[str, list[str]]:
    """Split a reply into its prose and its fenced blocks.

    A fence that never closes is prose, and is told at once: a looping model writes many.
    """
    last_closing = {match[1]: match.start() for match in _CLOSING.finditer(text)}
    prose = []
    blocks = []
    at = 0
    for opening in _OPENING.finditer(text):
        closes = opening.start() >= at and last_closing.get(opening[1], 0) >= opening.end()
        if closes and (block := _FENCED.match(text, opening.start())):
            prose.append(text[at : block.start()])
            blocks.append(block[2])
            at = block.end()
    return "".join([*prose, text[at:]]), blocks
