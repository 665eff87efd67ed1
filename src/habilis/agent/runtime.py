"""What all runs in one home share, and the runs that need no model."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

import msgspec

from habilis.agent.request import File, checked, resolved
from habilis.constants import BUILDERS, OUTPUTS
from habilis.entries import Allow, Answer, Asked, Decided, Resumed
from habilis.errors import UsageError
from habilis.events import Event, Result, RunFinished
from habilis.gate import Approver, Budget, Catalog, Gate, Tool
from habilis.gate.approval import as_answer
from habilis.gate.retry import notes_for_retry, retries_on_resume
from habilis.loop import Loop, close_unanswered
from habilis.settings import Settings
from habilis.store import Journal, open_database
from habilis.transcript import Reply, ToolCall, Usage

if TYPE_CHECKING:
    from habilis.library import Library, Version

Events = AsyncGenerator[Event, None]
_IN_USE: WeakValueDictionary[Settings, "Runtime"] = WeakValueDictionary()


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.home = Path(settings.home)
        self.outputs = self.home / OUTPUTS
        self.database = open_database(self.home, settings.database_url)

    @classmethod
    def of(cls, settings: Settings) -> "Runtime":
        """Agents with the same settings share a connection and warm sandbox workers."""
        return _IN_USE.get(settings) or _IN_USE.setdefault(settings, cls(settings))

    def in_toolset(self, toolset: str) -> "Runtime":
        if toolset == self.settings.toolset:
            return self
        return self.of(msgspec.structs.replace(self.settings, toolset=toolset))

    @cached_property
    def library(self) -> "Library":
        from habilis.library import Library

        return Library(self.database, self.settings, _routine_tool)

    async def call(
        self,
        name: str,
        arguments: Any,
        *,
        by_person: bool,
        allow: Allow | None = None,
        approve: Approver | None = None,
        files: Sequence[File] = (),
        conversation: str | None = None,
    ) -> Events:
        """One journaled call of a library tool, or of `add_tool`, with no model.

        `by_person` says that the person typed the arguments, which is their approval of them.
        """
        if conversation:
            close_unanswered(journal := await Journal.load(self.database, conversation))
        else:
            journal = Journal(self.database)
        attached = checked(name, files, None, self.settings).files if files else ()
        direct: Literal["person", "program"] = "person" if by_person else "program"
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        await journal.save(
            Asked("", attached, resolved(allow), direct, self.settings.toolset),
            Reply(calls=(ToolCall("call", name, text),), usage=Usage()),
        )
        async with aclosing(self.play_direct(journal, approve)) as events:
            async for event in events:
                yield event

    async def resume_call(
        self,
        journal: Journal,
        answers: Mapping[str, Answer],
        allow: Allow | None,
        approve: Approver | None = None,
    ) -> Events:
        await take_over(journal, answers, Resumed(resolved(allow)))
        async with aclosing(self.play_direct(journal, approve)) as events:
            async for event in events:
                yield event

    def play_direct(self, journal: Journal, approve: Approver | None) -> Events:
        from habilis.agent.outfit import configured_forge
        from habilis.library.adding import AddTool

        forging = any(call.name in BUILDERS for _, call in journal.unanswered)
        listed = configured_forge(self) if forging else [AddTool(self.library)]
        catalog = Catalog(listed, [self.library])
        gate = Gate(catalog, journal, self.outputs, Budget(), approve, stream=False)
        return Loop(gate, None).events()


def _routine_tool(library: "Library", version: "Version") -> Tool:
    from habilis.plans.routines import RoutineTool

    return RoutineTool(library, version)


async def take_over(journal: Journal, answers: Mapping[str, Answer], resumed: Resumed) -> None:
    """Ready a journal's latest run to go on, with answers to its questions by call id."""
    waiting = {each.call: each for each in (journal.ended.questions if journal.ended else ())}
    if unknown := answers.keys() - waiting.keys():
        raise UsageError(
            f"No question waits for {', '.join(sorted(unknown))}. "
            f"Waiting: {', '.join(waiting) or 'none'}."
        )
    if not (journal.ended and journal.ended.status == "done"):
        decisions = (
            Decided(call, waiting[call].topic, as_answer(said)) for call, said in answers.items()
        )
        retries = retries_on_resume(journal)
        journal.add(resumed, *decisions)
        if retries:
            _retry_call(journal)
        await journal.save()


def _retry_call(journal: Journal) -> None:
    """With no model to make it again, a failed call gets a new run that takes over its work."""
    failed = journal.calls[-1]
    request = next(each for each in reversed(journal.entries) if isinstance(each, Reply))
    journal.add(msgspec.structs.replace(journal.asked, allow=journal.allow), request)
    journal.add(*notes_for_retry(journal, failed.id, journal.unanswered[0][0]))


async def result_of(events: Events) -> Result:
    async with aclosing(events):
        async for event in events:  # noqa: B007
            pass
    assert isinstance(event, RunFinished)
    return event.result
