"""A host's calls as direct runs, each with a journal of its own."""

import hashlib
import logging
from typing import Any

import msgspec

from habilis.agent import outfit
from habilis.agent.request import resolved
from habilis.agent.runtime import Runtime
from habilis.entries import Allow, Asked
from habilis.errors import UsageError
from habilis.gate import Tool
from habilis.store import Journal
from habilis.transcript import Reply, ToolCall, Usage

MAX_REMEMBERED = 1000


class Calls:
    def __init__(self, runtime: Runtime, allow: Allow | None) -> None:
        self._runtime, self._allow = runtime, resolved(allow)
        self.forge = {tool.spec.name: tool for tool in _forge_tools(runtime)}
        self._made: dict[str, str] = {}  # Each file that a call made, by its path as JSON.
        self._left: dict[bytes, str] = {}  # The conversation of each call left to the person.

    async def begin(self, call: ToolCall) -> Journal:
        files = tuple(path for quoted, path in self._made.items() if quoted in call.arguments)
        journal = Journal(self._runtime.database)
        await journal.save(
            Asked("", files, self._allow, "program", self._runtime.settings.toolset),
            Reply(calls=(call,), usage=Usage()),
        )
        return journal

    async def load(self, conversation: str) -> Journal:
        return await Journal.load(self._runtime.database, conversation)

    def leave_to_person(self, journal: Journal) -> None:
        _remember(self._left, _identity(call_of(journal)), journal.conversation)

    async def take_back(self, call: ToolCall) -> Journal | None:
        """The run in which this very call was left to the person, who may have finished it."""
        conversation = self._left.pop(_identity(call), None) if self._left else None
        return await self.load(conversation) if conversation else None

    def note_made(self, files: list[str]) -> None:
        """A later call may be handed these, as it may within one conversation."""
        for path in files:
            _remember(self._made, msgspec.json.encode(path).decode(), path)


def call_of(journal: Journal) -> ToolCall:
    return next(entry for entry in journal.entries if isinstance(entry, Reply)).calls[0]


def _identity(call: ToolCall) -> bytes:
    """A model that makes a call again may put the keys in another order."""
    same = msgspec.json.encode([call.name, msgspec.json.decode(call.arguments)], order="sorted")
    return hashlib.sha256(same).digest()


def _forge_tools(runtime: Runtime) -> list[Tool]:
    try:
        return outfit.configured_forge(runtime)
    except UsageError as error:
        if runtime.settings.model:
            logging.getLogger(__name__).warning("make_tool and fix_tool are off: %s", error)
        return []


def _remember(memory: dict[Any, str], key: Any, value: str) -> None:
    memory[key] = value
    if len(memory) > MAX_REMEMBERED:
        del memory[next(iter(memory))]
