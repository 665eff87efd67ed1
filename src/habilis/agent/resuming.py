"""Carrying a run on. Every way in leaves it to this module to decide where, and with what."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec.structs import replace

from habilis.agent.runtime import Events, Runtime
from habilis.entries import Allow, Answer
from habilis.gate import Approver
from habilis.settings import Settings
from habilis.store import Journal
from habilis.store.journal import no_such
from habilis.store.lease import current_lease

_MODELS = ("model", "base_url", "writer_model", "examiner_model")
_LIMITS = ("tool_seconds", "tool_memory_mb", "tool_disk_mb", "tool_result_mb")


class Runner(Protocol):
    """An agent, here or behind a queue."""

    def carry_on(
        self, journal: Journal, answers: Mapping[str, Answer], output: Any, deltas: bool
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
        answers: Mapping[str, Answer],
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
