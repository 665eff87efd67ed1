"""`Runtime`: the one place where runs are started and resumed."""

import copy
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from habilis.api.home import HomeHandle
from habilis.errors import UsageError
from habilis.filesystem import secure_home
from habilis.gate import Hooks
from habilis.gate.hooks import AfterCall, BeforeCall
from habilis.models import Model
from habilis.runner.assembly import AgentConfig, RunConfig, assemble, forge_tools
from habilis.runner.local import CallRunner, ModelRunner
from habilis.runner.request import (
    RUN_LIMITS,
    Events,
    FilePath,
    RequestRunner,
    RunRequest,
    attachments,
    resolve_paths,
    result_of,
)
from habilis.runner.resources import ModelChoice, Models, Resources
from habilis.settings import Settings, load_settings
from habilis.store import Journal, SqliteDatabase
from habilis.store.journal import is_valid_id, no_such
from habilis.store.lease import current_lease
from habilis.text import Text
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.api.conversations import Conversations
    from habilis.library import Toolset
    from habilis.team.client import QueueRunner
    from habilis.team.postgres import PostgresDatabase

__all__ = ["Events", "Runtime", "Setting", "result_of"]

Setting = str | float | os.PathLike[str] | None


class Runtime:
    """Starts and resumes the runs of one home, in this process or on a team's workers.

    It takes `Agent`'s models, hooks and settings, and connects to a model only when a run needs
    one. `agent` has the instructions and tools for runs with a prompt. Runtimes of one home share
    its connection and its sandbox processes.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        /,
        *,
        model: str | Model | None = None,
        writer_model: str | Model | None = None,
        examiner_model: str | Model | None = None,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        store: bool = True,
        agent: AgentConfig | None = None,
        **given: Setting,
    ) -> None:
        if settings is None:
            names = {"model": model, "writer_model": writer_model, "examiner_model": examiner_model}
            given |= {key: name for key, name in names.items() if isinstance(name, str)}
            settings = load_settings(**given)
        elif given:
            raise UsageError(
                Text("Give a runtime either loaded settings or single ones, not both.")
            )
        user_home = Path(settings.home)
        if not store:
            settings = _without_user_storage(settings, given)
        self._handle = HomeHandle(Path(settings.home), settings.database_url)
        if settings.home != str(user_home):
            self._handle.temporary.append(Path(settings.home))
        toolsets = self._handle.home.toolsets
        self._stores, self._agent = store, agent or AgentConfig()
        self._configs: dict[str, RunConfig] = {}  # By toolset.
        self._bots: dict[Path, RunConfig] = {}
        self._edited: dict[Path, float] = {}  # When each bot's manifest had last changed.
        self.resources = Resources(
            settings,
            toolsets,
            toolsets.database if store else SqliteDatabase(None),
            Models(ModelChoice(model, writer_model, examiner_model, api_key, options), settings),
            Hooks(before_call, after_call),
            user_home,
        )
        self.settings, self.database = settings, toolsets.database
        self.home, self.outputs = self.resources.home, self.resources.outputs

    def in_toolset(self, toolset: str) -> Self:
        """Return a view of this runtime whose new runs use another toolset."""
        if toolset == self.settings.toolset:
            return self
        view = copy.copy(self)
        view.resources = self.resources.in_toolset(toolset)
        view.settings = view.resources.settings
        for cached in ("queue", "conversations"):
            view.__dict__.pop(cached, None)
        return view

    @cached_property
    def conversations(self) -> "Conversations":
        """The past conversations, to list, read or delete."""
        from habilis.api.conversations import Conversations  # A run needs none of it.

        return Conversations(self.resources)

    @property
    def location(self) -> str:
        """Where the database is, with no password in it."""
        return self.database.location

    @property
    def toolset(self) -> "Toolset":
        return self.resources.toolset

    async def start(self, request: RunRequest) -> Events:
        """Run a prompt or a tool, and yield the run's events. The last is `RunFinished`."""
        if request.prompt is None and request.tool is None:
            raise UsageError(
                Text("A request needs a prompt or a tool. To carry on a run, use resume.")
            )
        self._handle.open()
        self._keep_out_of_user_home(request)
        if request.conversation:
            journal = await self._load(request.conversation, queued=bool(request.queue))
        else:
            journal = self._new_journal(request)
        if request.bot is None and request.tool is None and journal.bot_state:
            request = replace(request, bot=journal.bot_state.first)
        runner = self._runner(request, self.resources, is_call=request.tool is not None)
        async with aclosing(runner.start(request, journal)) as events:
            async for event in events:
                yield event

    async def resume(self, request: RunRequest) -> Events:
        """Resume a run that paused, failed or was killed, and yield its events.

        It runs as it began: in its own toolset, with its own instructions, with its own bot
        unless the request names another, with no model if it had none, and queued if it was.
        """
        conversation = request.conversation
        if not conversation or request.prompt is not None or request.tool is not None:
            raise UsageError(Text("To resume a run, give its conversation, and no prompt or tool."))
        self._handle.open()
        self._keep_out_of_user_home(request)
        if request.queue is None:
            request = replace(request, queue=await self.was_queued(conversation))
        journal = await self._load(conversation, queued=bool(request.queue))
        asked, resources = journal.asked, self.resources
        if not current_lease.get():  # A worker serves its operator's toolset alone.
            resources = resources.in_toolset(asked.toolset)
        if request.overrides is not None:  # An agent's defaults give way to the run's own.
            kept = {*asked.overrides} - {*request.overrides}
            request = replace(request, **dict.fromkeys(kept & set(RUN_LIMITS)))
        if not request.bot and journal.bot_state:
            request = replace(request, bot=journal.bot_state.first)
        if not (request.queue or request.bot or request.instructions):
            request = replace(request, instructions=asked.instructions)
        runner = self._runner(request, resources, is_call=asked.direct is not None)
        async with aclosing(runner.resume(request, journal)) as events:
            async for event in events:
                yield event

    def check(self, request: RunRequest) -> None:
        """Raise UsageError if a request's grants, or its wish to be queued, cannot be met."""
        resolve_paths(request.allow)
        if request.queue:
            self.queue.check(request)

    def prepare(self) -> Model:
        """Assemble the agent ahead of its first run, and return its model.

        Raises UsageError if no model is set.
        """
        return self.run_config().prefix.model

    def run_config(self, bot: FilePath | None = None) -> RunConfig:
        """Return the model, prompt and tools of the plain agent or of a bot.

        A bot is loaded once, which runs its module. Raises UsageError if no model is set.
        """
        return self._bot_config(bot) if bot else self._plain_config(self.resources)

    def reload_edited_bots(self) -> None:
        """Make the next run of each bot whose manifest has changed read it again."""
        for path in list(self._bots):
            if self._edited[path] != _edited(path):
                del self._bots[path]

    def build_tools(self) -> list[ToolSpec]:
        """Describe `make_tool` and `fix_tool`. Raises UsageError if they have no model."""
        return [tool.spec for tool in forge_tools(self.resources)]

    def attachable(self, files: Sequence[FilePath]) -> list[str]:
        """Return the real paths of files, or raise UsageError for one that cannot be attached."""
        return list(attachments(files, self.home))

    @property
    def postgres(self) -> "PostgresDatabase":
        """The team's database. Raises UsageError if there is none."""
        if self._handle.home.postgres is None:
            raise UsageError(Text("A queue needs PostgreSQL. Set HABILIS_DATABASE_URL."))
        if not self._stores:
            raise UsageError(
                Text("A queued run is stored in the team's database. Leave out store=False.")
            )
        return self._handle.home.postgres

    @cached_property
    def queue(self) -> "QueueRunner":
        """The team's queue of runs. Raises UsageError without PostgreSQL."""
        database = self.postgres
        from habilis.team.client import QueueRunner  # It needs the postgres extra.

        return QueueRunner(database, self.settings)

    async def was_queued(self, conversation: str) -> bool:
        """Whether a run of the conversation went to the workers, so that a resume would too."""
        has_queue = self._stores and self._handle.home.postgres is not None
        return has_queue and await self.queue.was_queued(conversation)

    async def close(self) -> None:
        """Release MCP servers, sandbox processes and connections that nothing else is using.

        With `store=False`, this also discards the conversations and their files.
        """
        for config in (*self._configs.values(), *self._bots.values()):
            config.release()
        self._configs.clear()
        self._bots.clear()
        if not self._stores:
            await self.resources.journals.close()
        await self._handle.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    def _keep_out_of_user_home(self, request: RunRequest) -> None:
        """Refuse paths into the user's home where it is not this runtime's, which guards itself."""
        if (closed := self.resources.user_home) == self.home:
            return
        secure_home(self.home)  # `close` may have removed it.
        allow = resolve_paths(request.allow)
        for path in map(Path, (*attachments(request.files, self.home), *allow.read, *allow.write)):
            if path.is_relative_to(closed) or (closed.is_relative_to(path) and closed.exists()):
                raise UsageError(
                    Text(
                        "With store=False, {path} cannot be attached or granted: it would open "
                        "Habilis's own state in {closed} to tools. Name another folder, or give "
                        "home=.",
                        path=path,
                        closed=closed,
                    )
                )

    def _new_journal(self, request: RunRequest) -> Journal:
        if request.new_id is not None and not is_valid_id(request.new_id):
            raise UsageError(Text("A conversation's id has 1 to 64 letters, digits, _ or -."))
        journal = Journal(self.resources.journals, request.new_id, is_row=request.is_row)
        if not self._stores:
            self._handle.temporary.append(self.outputs / journal.conversation)
        return journal

    async def _load(self, conversation: str, *, queued: bool) -> Journal:
        """Load a journal. A queued conversation's is empty until a worker has taken it."""
        if journal := await Journal.find(self.resources.journals, conversation):
            return journal
        if not queued:
            raise no_such(conversation)
        return Journal(self.resources.journals, conversation)

    def _runner(self, request: RunRequest, resources: Resources, *, is_call: bool) -> RequestRunner:
        if request.queue:
            return self.queue
        if is_call:
            return CallRunner(resources)
        if not (request.model or request.instructions):
            config = self._bot_config(request.bot) if request.bot else self._plain_config(resources)
            return ModelRunner(config)
        if request.bot:
            raise UsageError(
                Text(
                    "A bot's model and instructions cannot change for one run. Give them to "
                    "Agent.from_bot."
                )
            )
        self._plain_config(resources)  # It keeps the MCP servers running between such runs.
        instructions = "\n\n".join(filter(None, [self._agent.instructions, request.instructions]))
        agent = replace(self._agent, instructions=instructions)
        return ModelRunner(assemble(agent, resources, resources.models.resolve(request.model)))

    def _plain_config(self, resources: Resources) -> RunConfig:
        if (toolset := resources.settings.toolset) not in self._configs:
            self._configs[toolset] = assemble(self._agent, resources)
        return self._configs[toolset]

    def _bot_config(self, bot: FilePath) -> RunConfig:
        from habilis.bots.agent import load_bot  # Most runs have no bot.
        from habilis.bots.discovery import find_bot

        path = find_bot(bot, self.resources.user_home)
        if path not in self._bots:
            self._edited[path] = _edited(path)
            self._bots[path] = load_bot(path, self._agent, self.resources)
        return self._bots[path]


def _without_user_storage(settings: Settings, given: Mapping[str, Setting]) -> Settings:
    """Replace the home and the database with temporary ones, unless the program named them."""
    home = settings.home if given.get("home") else tempfile.mkdtemp(prefix="habilis-")
    url = settings.database_url if given.get("database_url") else None
    return replace(settings, home=os.path.realpath(home), database_url=url)


def _edited(manifest: Path) -> float:
    return os.path.getmtime(manifest) if os.path.isfile(manifest) else 0
