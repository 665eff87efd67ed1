"""The one place where the server gets its agents."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request

from habilis.api import Agent, Runtime
from habilis.api.conversations import UPLOADS, link_upload
from habilis.api.request import resolve_paths
from habilis.api.runtime import Events, Resumption
from habilis.bots import discovery
from habilis.bots.state import first_bot
from habilis.entries import Allow, Approval
from habilis.errors import UsageError
from habilis.library.file_access import map_paths
from habilis.store import Journal
from habilis.transcript import ToolSpec
from habilis.web.runs import LiveRun, LiveRuns, turns_in
from habilis.web.uploads import Uploads
from habilis.worker import QueuedAgent

Runner = Agent | QueuedAgent
PLAIN = "habilis"
KEPT_AGENTS = 64


class Agents:
    """`options` are those of `Agent`. None has an approver, so a question pauses its run."""

    def __init__(self, home: Path, options: Mapping[str, Any], queue: bool) -> None:
        self._home, self._options, self._queue = home, options, queue
        self._assembled = lru_cache(KEPT_AGENTS)(self._assemble)

    def named(self, name: str) -> Runner:
        return self.at(self._manifest(name))

    def local(self, name: str) -> Agent:
        """Return an agent that runs in this process, even if runs go to a queue."""
        manifest = self._manifest(name)
        agent = self._assembled(manifest, None, False, _edited(manifest))
        assert isinstance(agent, Agent)
        return agent

    def at(self, manifest: str | None, toolset: str | None = None, queue: bool = False) -> Runner:
        return self._assembled(manifest, toolset, queue or self._queue, _edited(manifest))

    def _manifest(self, name: str) -> str | None:
        """A request names a bot, never a path: a manifest can run a module."""
        if name == PLAIN:
            return None
        known = discovery.known_bots(self._home)
        if path := known.get(discovery.normal(name)):
            return str(discovery.real(path))
        raise HTTPException(404, f"No bot is named {name!r}. Use: {', '.join([PLAIN, *known])}.")

    def _assemble(
        self, manifest: str | None, toolset: str | None, queue: bool, edited: float
    ) -> Runner:
        options = {**self._options, "toolset": toolset} if toolset else self._options
        if queue:
            return QueuedAgent(bot=manifest, **options)
        return Agent.from_bot(manifest, **options) if manifest else Agent(**options)


def _edited(manifest: str | None) -> float:
    return os.path.getmtime(manifest) if manifest and os.path.isfile(manifest) else 0


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    """`topic` is the question's own, so that a stale page cannot answer one it never showed."""

    call: str
    topic: str
    answer: Approval


class ServerState:
    """`options` are those of `Agent`. With `queue`, workers play the runs that need a model."""

    def __init__(self, runtime: Runtime, options: Mapping[str, Any], queue: bool = False) -> None:
        self.runtime = runtime
        self.allow: Allow = resolve_paths(options.get("allow"))
        self.agents = Agents(runtime.home, options, queue)
        self.runs = LiveRuns(runtime.database)
        self.uploads = Uploads(runtime.outputs / UPLOADS)
        if queue:
            self.agents.named(PLAIN)  # Refuses settings that no queue can use.

    async def journal(self, conversation: str) -> Journal:
        """An empty one for a new conversation that waits for a worker."""
        try:
            return await Journal.load(self.runtime.database, conversation)
        except UsageError as error:
            if self.runs.latest(conversation):
                return Journal(self.runtime.database, conversation)
            raise HTTPException(404, str(error)) from None

    async def ask(
        self, prompt: str, bot: str | None, conversation: str | None, uploads: Sequence[str]
    ) -> LiveRun:
        """Without a `bot`, a conversation stays with the one that it has."""
        files = [*map(self.uploads.require, uploads)]
        with self.runs.holding(conversation):
            journal = await self.journal(conversation) if conversation else None
            manifest = first_bot(journal) if journal and bot is None else None
            agent = self.agents.at(manifest) if manifest else self.agents.named(bot or PLAIN)
            events = agent.stream(prompt, files=files, conversation=conversation)
            run = await self._start(events, files, agent)
        run.request, run.turn = prompt, turns_in(journal) + 1 if journal else 1
        return run

    async def resume(self, conversation: str, decisions: Sequence[Decision]) -> LiveRun:
        with self.runs.holding(conversation):
            answers = _answers(await self.journal(conversation), decisions)
            run = await Resumption.load(self.runtime, conversation)
            assemble = partial(self.agents.at, run.bot, run.toolset, run.queued)
            events = run.events(answers, assemble, allow=self.allow)
            is_local_call = run.is_direct and not run.queued
            return await self._start(events, (), None if is_local_call else assemble())

    async def call(self, tool: ToolSpec, arguments: dict[str, Any], by_person: bool) -> LiveRun:
        """A path argument is an upload's id, a new file's name, or inside a granted folder."""
        files: list[Path] = []

        def uploaded(named: str) -> str:
            if path := self.uploads.find(named):
                files.append(path)
            return str(path or named)

        arguments = map_paths(arguments, tool.parameters, uploaded)
        # With no folder to read, what the person types may be any path. This one opens nothing.
        allow = replace(self.allow, read=self.allow.read or (str(self.runtime.outputs),))
        events = self.runtime.call(
            tool.name, arguments, by_person=by_person, allow=allow, files=files
        )
        return await self._start(events, files)

    async def _start(
        self, events: Events, files: Sequence[Path] = (), agent: Runner | None = None
    ) -> LiveRun:
        run = await self.runs.start(events)
        if isinstance(agent, QueuedAgent):
            run.stop = agent.stop
        for file in files:
            link_upload(file, run.conversation)
        return run


def site_of(request: Request) -> ServerState:
    site: ServerState = request.app.state.site
    return site


def _answers(journal: Journal, decisions: Sequence[Decision]) -> dict[str, Approval]:
    waiting = {(q.call, q.topic) for q in (journal.ended.questions if journal.ended else ())}
    if stale := [each.call for each in decisions if (each.call, each.topic) not in waiting]:
        raise HTTPException(409, f"That question for {stale[0]} is not waiting. Look again.")
    answers = {each.call: each.answer for each in decisions}
    if len(answers) < len(decisions):
        raise UsageError("A question is answered twice.")
    return answers
