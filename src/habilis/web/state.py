"""What the server's routes share: its runtime, its live runs and its uploads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request

from habilis.api import RunRequest, Runtime
from habilis.api.conversations import UPLOADS, Conversation
from habilis.arguments import map_paths
from habilis.bots import discovery
from habilis.entries import Approval
from habilis.errors import UsageError
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.web.runs import LiveRun, LiveRuns
from habilis.web.uploads import Uploads

PLAIN = "habilis"  # The name of the agent that has no bot.


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    """An answer to a question. It names the `topic`, so a stale page cannot answer another one."""

    call: str
    topic: str
    answer: Approval


class ServerState:
    """Turns the server's requests into runs. `defaults` has their permissions and limits.

    None has an approver, so a question pauses its run. With `defaults.queue`, workers take the
    runs that need a model.
    """

    def __init__(self, runtime: Runtime, defaults: RunRequest) -> None:
        self.runtime, self.defaults = runtime, defaults
        self.runs = LiveRuns(runtime.conversations)
        self.uploads = Uploads(runtime.outputs / UPLOADS)
        runtime.check(defaults)

    def manifest(self, name: str) -> str:
        """Return the path of a known bot, or "" for the plain agent.

        A request names a bot and never a path, since a manifest can run a module.
        """
        if name == PLAIN:
            return ""
        self.runtime.reload_edited_bots()
        known = discovery.known_bots(self.runtime.home)
        if path := known.get(discovery.normalize_name(name)):
            return str(discovery.resolve_links(path))
        raise HTTPException(404, f"No bot is named {name!r}. Use: {', '.join([PLAIN, *known])}.")

    async def conversation(self, id: str) -> Conversation:
        """Read a conversation, which is empty while its first run waits for a worker."""
        try:
            return await self.runtime.conversations.get(id)
        except UsageError as error:
            if self.runs.latest(id):
                return self.runtime.conversations.empty(id)
            raise HTTPException(404, str(error)) from None

    async def ask(
        self, prompt: str, bot: str | None, conversation: str | None, uploads: Sequence[str]
    ) -> LiveRun:
        """Start a run. Without a `bot`, a conversation stays with the one that it has."""
        files = [*map(self.uploads.require, uploads)]
        with self.runs.holding(conversation):
            earlier = (await self.conversation(conversation)).run_count if conversation else 0
            request = replace(
                self.defaults,
                prompt=prompt,
                files=files,
                conversation=conversation,
                bot=None if bot is None else self.manifest(bot or PLAIN),
            )
            run = await self._start(request)
        run.request, run.turn = prompt, earlier + 1
        return run

    async def resume(self, conversation: str, decisions: Sequence[Decision]) -> LiveRun:
        """Continue a run, with the answers to its questions."""
        with self.runs.holding(conversation):
            paused = await self.conversation(conversation)
            queue = bool(self.defaults.queue and not paused.direct_call)
            request = replace(
                self.defaults,
                conversation=conversation,
                answers=_answers(paused, decisions),
                queue=queue or await self.runtime.was_queued(conversation),
            )
            return await self._start(request)

    async def call(self, tool: ToolSpec, arguments: dict[str, Any], by_user: bool) -> LiveRun:
        """Call a tool. A path is an upload's id, a new file's name, or inside a granted folder."""
        files: list[Path] = []

        def uploaded(named: str) -> str:
            if path := self.uploads.find(named):
                files.append(path)
            return str(path or named)

        request = RunRequest(
            tool=tool.name,
            arguments=map_paths(arguments, tool.parameters, uploaded),
            by_user=by_user,
            granted_paths_only=True,
            allow=self.defaults.allow,
            files=files,
        )
        return await self._start(request)

    async def _start(self, request: RunRequest) -> LiveRun:
        runtime = self.runtime
        runtime.reload_edited_bots()
        is_new = request.prompt is not None or request.tool is not None
        run = await self.runs.start((runtime.start if is_new else runtime.resume)(request))
        if request.queue:
            run.stop = runtime.queue.stop
        for file in request.files:
            runtime.conversations.link_upload(Path(file), run.conversation)
        return run


def site_of(request: Request) -> ServerState:
    site: ServerState = request.app.state.site
    return site


def _answers(paused: Conversation, decisions: Sequence[Decision]) -> dict[str, Approval]:
    waiting = {(question.call, question.topic) for question in paused.questions}
    if stale := [given.call for given in decisions if (given.call, given.topic) not in waiting]:
        raise HTTPException(409, f"That question for {stale[0]} is not waiting. Look again.")
    answers = {decision.call: decision.answer for decision in decisions}
    if len(answers) < len(decisions):
        raise UsageError(Text("A question is answered twice."))
    return answers
