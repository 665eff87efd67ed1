"""`ask_model`: a tool-less model call, for the step of a plan that code cannot do."""

import asyncio
import hashlib
from pathlib import Path
from typing import Any

import msgspec

from habilis.arguments import ArgumentValidator
from habilis.errors import ContextOverflow, Refusal, ToolError, UsageError
from habilis.gate import CallContext
from habilis.gate.results import Diverged
from habilis.models import Model
from habilis.prompts import prompt as read_prompt
from habilis.text import Text, model_text
from habilis.transcript import Message, Reply, media_in
from habilis.values import json_in

MAX_ASKS = 100
MAX_CHARACTERS = 200_000
_CONSTRAINTS = {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}


class AskModel:
    """Answers one plan's `ask_model` calls, and journals them for a replay."""

    def __init__(self, context: CallContext, model: Model) -> None:
        self._context = context
        self._model = model
        self._count = 0

    async def ask(self, prompt: str, file: str | None, schema: Any) -> Any:
        """Return the reply as text, or as a value that fits the schema. Raises ToolError."""
        self._count += 1
        if self._count > MAX_ASKS:
            raise ToolError(Text("A plan may ask the model {max_asks} times.", max_asks=MAX_ASKS))
        key = f"ask {self._count}"
        digest = hashlib.sha256(msgspec.json.encode([prompt, file, schema])).hexdigest()
        if await self._context.note(key, lambda: digest) != digest:
            raise Diverged(Text("ask the model one thing"), Text("ask it another"))
        outcome: tuple[Any, str | None]
        # A failure is noted too, since the plan may have caught it and taken another path.
        if (self._context.id, f"{key} gave") not in self._context.journal.noted:
            try:
                outcome = await self._consult(key, prompt, file, schema), None
            except (ToolError, ContextOverflow, Refusal) as failure:
                outcome = None, f"ask_model failed: {model_text(failure.text)}"
        value, error = await self._context.note(f"{key} gave", lambda: outcome)
        if error:
            raise ToolError(error)
        return value

    async def _consult(self, key: str, prompt: str, file: str | None, schema: Any) -> Any:
        checker = None if schema is None else _checker(schema)
        if len(prompt) > MAX_CHARACTERS:
            raise ToolError(
                Text(
                    "The prompt is over {max_characters:,} characters.",
                    max_characters=MAX_CHARACTERS,
                )
            )
        if checker:
            shape = msgspec.json.encode(schema).decode()
            prompt += f"\n\nReply with only JSON that fits this schema: {shape}"
        message = Message(prompt)
        files = []
        if file:
            message, path = await asyncio.to_thread(self._with_file, prompt, file)
            files = [str(path)]
        conversation = self._model.open(read_prompt("ask_model"), [])
        for attempt in range(2):
            conversation.append(message)
            reply = await self._context.consult(
                f"{key}.{attempt}",
                self._model,
                conversation,
                role="plan",
                characters=len(message.text),
                files=files,
            )
            if reply.cut_off:
                raise ToolError(Text("The reply was cut off. Ask for less at a time."))
            try:
                return checker.check(json_in(reply.text)) if checker else reply.text
            except (ToolError, ValueError) as error:
                problem = str(error).removeprefix("Invalid arguments. ")
            conversation.append(reply if reply.text else Reply("(no text)"))
            message = Message(f"That does not fit: {problem}. Reply again with only the JSON.")
        raise ToolError(Text("The reply does not fit the schema: {problem}", problem=problem))

    def _with_file(self, prompt: str, named: str) -> tuple[Message, Path]:
        from habilis.library.file_access import PathPolicy

        journal = self._context.journal
        granted = journal.allow.read + journal.allow.write
        place = PathPolicy(self._context.gate.home, journal.files, granted).place(named)
        if place.new or not (path := place.path).is_file():
            raise ToolError(Text("{named} is not an attached or granted file.", named=named))
        try:
            if media := media_in(path):
                return Message(prompt, (media,)), path
            return Message(f"{prompt}\n\n<file>\n{_text(path)}\n</file>"), path
        except (OSError, UsageError, ValueError) as error:
            raise ToolError(
                Text("Cannot read {named}: {error}", named=named, error=error)
            ) from error


def _text(path: Path) -> str:
    from habilis.tables import preview

    if path.stat().st_size > MAX_CHARACTERS:
        raise ToolError(
            Text(
                "{file} is over {max_characters:,} bytes. Read it with a tool.",
                file=path.name,
                max_characters=MAX_CHARACTERS,
            )
        )
    text = preview(path, MAX_CHARACTERS)
    if "\n" not in text:
        raise ToolError(
            Text("{file} is not text, an image or a PDF. Read it with a tool.", file=path.name)
        )
    return text.replace("</file>", "<∕file>")


def _checker(schema: Any) -> ArgumentValidator:
    if not (isinstance(schema, dict) and schema.keys() & _CONSTRAINTS):
        raise ToolError(
            Text('schema must be a JSON Schema: {{"type": "object", "properties": {{...}}}}.')
        )
    return ArgumentValidator(schema)
