"""What all runs in one home share, and the runs that need no model."""

import shlex
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from habilis.api.request import File, resolve_paths, validate_request
from habilis.constants import BUILDERS, OUTPUTS
from habilis.entries import Allow, Approval, ApprovalAnswered, RunRequested, RunResumed
from habilis.errors import UsageError
from habilis.events import Event, Result, RunFinished
from habilis.gate import Approver, Budget, Catalog, Gate, Tool
from habilis.gate.approval import as_answer
from habilis.gate.retry import notes_for_retry, retries_on_resume
from habilis.loop import Loop, close_unanswered
from habilis.settings import Settings
from habilis.store import Journal, open_database
from habilis.store.journal import no_such
from habilis.store.lease import current_lease
from habilis.transcript import Reply, ToolCall, Usage

if TYPE_CHECKING:
    from habilis.library import Toolset, Version


Events = AsyncGenerator[Event, None]
_IN_USE: WeakValueDictionary[Settings, "Runtime"] = WeakValueDictionary()

_MODELS = ("model", "base_url", "writer_model", "examiner_model")
_LIMITS = ("tool_seconds", "tool_memory_mb", "tool_disk_mb", "tool_result_mb")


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
    def toolset(self) -> "Toolset":
        from habilis.library import Toolset

        return Toolset(self.database, self.settings, _routine_tool)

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
        attached = validate_request(name, files, None, self.settings).files if files else ()
        direct: Literal["person", "program"] = "person" if by_person else "program"
        text = arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
        await journal.save(
            RunRequested("", attached, resolve_paths(allow), direct, self.settings.toolset),
            Reply(calls=(ToolCall("call", name, text),), usage=Usage()),
        )
        async with aclosing(self.play_direct(journal, approve)) as events:
            async for event in events:
                yield event

    async def resume_call(
        self,
        journal: Journal,
        answers: Mapping[str, Approval],
        allow: Allow | None,
        approve: Approver | None = None,
    ) -> Events:
        await prepare_resume(journal, answers, RunResumed(resolve_paths(allow)))
        async with aclosing(self.play_direct(journal, approve)) as events:
            async for event in events:
                yield event

    def play_direct(self, journal: Journal, approve: Approver | None) -> Events:
        from habilis.api.assembly import configured_forge
        from habilis.library.adding import AddTool

        forging = any(call.name in BUILDERS for _, call in journal.unanswered)
        listed = configured_forge(self) if forging else [AddTool(self.toolset)]
        catalog = Catalog(listed, [self.toolset])
        gate = Gate(catalog, journal, self.outputs, Budget(), approve, stream=False)
        return Loop(gate, None).events()


def _routine_tool(library: "Toolset", version: "Version") -> Tool:
    from habilis.plans.routines import RoutineTool

    return RoutineTool(library, version)


async def prepare_resume(
    journal: Journal, answers: Mapping[str, Approval], resumed: RunResumed
) -> None:
    """Ready a journal's latest run to go on, with answers to its questions by call id."""
    waiting = {each.call: each for each in (journal.ended.questions if journal.ended else ())}
    if unknown := answers.keys() - waiting.keys():
        raise UsageError(
            f"No question waits for {', '.join(sorted(unknown))}. "
            f"Waiting: {', '.join(waiting) or 'none'}."
        )
    if not (journal.ended and journal.ended.status == "done"):
        decisions = (
            ApprovalAnswered(call, waiting[call].topic, as_answer(said))
            for call, said in answers.items()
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


class Runner(Protocol):
    """An agent, here or behind a queue."""

    def carry_on(
        self, journal: Journal, answers: Mapping[str, Approval], output: Any, deltas: bool
    ) -> Events: ...


@dataclass(frozen=True)
class Resumption:
    """A run that is to go on, and what it needs for that.

    `runtime` is in the run's own toolset. A `queued` run goes on with the workers, and its
    `journal` is empty until one has taken it.
    """

    journal: Journal
    runtime: Runtime
    queued: bool

    @classmethod
    async def load(
        cls, runtime: Runtime, conversation: str, *, queue: bool | None = None
    ) -> "Resumption":
        """Unless `queue` says where it is to go on, a run that was queued stays so."""
        queued = await _was_queued(runtime, conversation) if queue is None else queue
        journal = await Journal.find(runtime.database, conversation)
        if journal is None and not queued:
            raise no_such(conversation)
        if journal and not current_lease.get():  # A worker serves its operator's toolset alone.
            runtime = runtime.in_toolset(journal.asked.toolset)
        return cls(journal or Journal(runtime.database, conversation), runtime, queued)

    @property
    def toolset(self) -> str:
        return self.runtime.settings.toolset

    @property
    def bot(self) -> str | None:
        """The manifest of the bot that the run was begun with."""
        return self.journal.seat.first if self.journal.seat else None

    @property
    def is_direct(self) -> bool:
        """Whether it is one call with no model."""
        return self.journal.asked.direct is not None

    def events(
        self,
        answers: Mapping[str, Approval],
        assemble: Callable[[], Runner],
        *,
        allow: Allow | None = None,
        approve: Approver | None = None,
        output: Any = None,
        deltas: bool = True,
    ) -> Events:
        """Carry the run on. `assemble` makes an agent for `toolset`, `bot` and `queued`.

        A direct call in this process needs none, and takes `allow` and `approve` instead.
        """
        if self.is_direct and not self.queued:
            return self.runtime.resume_call(self.journal, answers, allow, approve)
        return assemble().carry_on(self.journal, answers, output, deltas)


def resume_command(conversation: str, flags: Sequence[str]) -> str:
    return shlex.join(["habilis", "resume", conversation, *flags])


def server_flags(runtime: Runtime, *, with_models: bool) -> list[str]:
    """Return a server's settings as flags, for a terminal that has not got its environment.

    Others may read them, so the database's password is left out, and a URL that may hold a key.
    """
    settings, usual = runtime.settings, Settings("")
    if {"@", "?"} & set(settings.base_url or ""):
        settings = replace(settings, base_url=None)
    if settings.database_url:
        settings = replace(settings, database_url=runtime.database.location)
    return [
        f"--{name.replace('_', '-')}={getattr(settings, name)}"
        for name in ("home", "database_url", *_LIMITS, *(_MODELS if with_models else ()))
        if getattr(settings, name) != getattr(usual, name)
    ]


async def _was_queued(runtime: Runtime, conversation: str) -> bool:
    sql = "SELECT 1 FROM runs WHERE conversation = ? LIMIT 1"
    return bool(runtime.settings.database_url and await runtime.database.read(sql, (conversation,)))


def as_json(result: Result) -> dict[str, Any]:
    fields = ("id", "name", "arguments", "result", "error", "error_kind", "in_doubt", "artifacts")
    return {
        "status": result.status,
        "answer": result.answer,
        "conversation": result.conversation,
        "error": result.error,
        "reason": result.reason,
        "calls": [{field: getattr(call, field) for field in fields} for call in result.calls],
        "usage": msgspec.structs.asdict(result.usage),
        "unanswered_requests": result.unanswered_requests,
        "questions": [question.as_json() for question in result.questions],
        "cut_short": result.cut_short,
        "unaided": result.unaided,
    }
