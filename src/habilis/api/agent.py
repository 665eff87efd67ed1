"""`Agent`: a model, instructions and tools, and the methods that run them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, overload

from msgspec import Struct
from msgspec.structs import replace

from habilis.api.blocking import block_on
from habilis.api.runtime import Runtime, Setting
from habilis.entries import Allow, Approval
from habilis.events import OutputT, Result
from habilis.gate import Approver, Budget, Catalog, Source, Tool
from habilis.gate.hooks import AfterCall, BeforeCall
from habilis.loop import PromptConfig
from habilis.models import Model
from habilis.runner.assembly import AgentConfig, RunConfig
from habilis.runner.request import RUN_LIMITS, Events, FilePath, RunRequest, result_of
from habilis.store import Journal
from habilis.tools import as_tool
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.api.conversations import Conversations
    from habilis.api.library import Library
    from habilis.bots.manifest import Bot
    from habilis.runner.assembly import McpServers


class ResumeOptions(TypedDict, total=False):
    """Options for one run. Each takes the place of the agent's own, but `instructions` add."""

    allow: Allow | None
    budget: Budget | None
    max_rounds: int | None
    approve: Approver | None
    deps: Any
    model: str | Model | None
    instructions: str


class RunOptions(ResumeOptions, total=False):
    """Options for a new run. `conversation` continues an earlier one."""

    conversation: str | None
    files: Sequence[FilePath]


_RUN_OPTIONS, _RESUME_OPTIONS = RunOptions.__optional_keys__, ResumeOptions.__optional_keys__


class AgentDescription(Struct, frozen=True):
    """What an agent sends its model. `toolset` is None if it has no library.

    `bot` is the one that has the conversation now, which a hand-over may have changed.
    """

    model: str
    system: str
    tools: list[ToolSpec]
    toolset: str | None
    bot: "Bot | None"


class BaseAgent:
    """The ways to run that `Agent` and `QueuedAgent` share. Each builds a `RunRequest`."""

    def __init__(self, runtime: Runtime, defaults: RunRequest) -> None:
        self.runtime, self._defaults = runtime, defaults
        self.max_rounds, self.budget = defaults.max_rounds, defaults.budget or Budget()
        self.allow, self.approve = defaults.allow, defaults.approve

    @property
    def conversations(self) -> "Conversations":
        """The past conversations, to list, read or delete."""
        return self.runtime.conversations

    @property
    def defaults(self) -> RunRequest:
        """What a request of this agent's holds before its prompt and its own options."""
        return replace(
            self._defaults,
            max_rounds=self.max_rounds,
            budget=self.budget,
            allow=self.allow,
            approve=self.approve,
        )

    @overload
    async def run(
        self, prompt: str, *, output: type[OutputT], **options: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    @overload
    async def run(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Result: ...
    async def run(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Answer a prompt. The result is done or paused, and a failure raises a HabilisError.

        `output` is a type for `Result.output`.
        """
        request = self._request(options, _RUN_OPTIONS, output, deltas=False, live=False)
        return await result_of(self.runtime.start(replace(request, prompt=prompt)))

    @overload
    def run_sync(
        self, prompt: str, *, output: type[OutputT], **options: Unpack[RunOptions]
    ) -> Result[OutputT]: ...
    @overload
    def run_sync(
        self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Result: ...
    def run_sync(self, prompt: str, *, output: Any = None, **options: Unpack[RunOptions]) -> Result:
        """Do `run` from ordinary code, or from a notebook."""
        return block_on(self.run(prompt, output=output, **options))

    def stream(
        self, prompt: str, *, output: Any = None, deltas: bool = True, **options: Unpack[RunOptions]
    ) -> Events:
        """Answer a prompt, and yield the run's events. The last is `RunFinished`.

        Without `deltas`, the model's replies are not streamed.
        """
        request = self._request(options, _RUN_OPTIONS, output, deltas=deltas, live=True)
        return self.runtime.start(replace(request, prompt=prompt))

    @overload
    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: type[OutputT],
        **options: Unpack[ResumeOptions],
    ) -> Result[OutputT]: ...
    @overload
    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Result: ...
    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Result:
        """Resume a run that paused, failed or was killed. `answers` are by `Question.call`.

        It runs in its own toolset, with its own bot, or with no model if it had none.
        """
        request = self._request(options, _RESUME_OPTIONS, output, deltas=False, live=False)
        return await result_of(self._resume(request, conversation, answers))

    @overload
    def resume_sync(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: type[OutputT],
        **options: Unpack[ResumeOptions],
    ) -> Result[OutputT]: ...
    @overload
    def resume_sync(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Result: ...
    def resume_sync(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: Any = None,
        **options: Unpack[ResumeOptions],
    ) -> Result:
        """Do `resume` from ordinary code, or from a notebook."""
        return block_on(self.resume(conversation, answers, output=output, **options))

    def resuming(
        self,
        conversation: str,
        answers: Mapping[str, Approval | bool] | None = None,
        *,
        output: Any = None,
        deltas: bool = True,
        **options: Unpack[ResumeOptions],
    ) -> Events:
        """Do `resume`, and yield the run's events as `stream` does."""
        request = self._request(options, _RESUME_OPTIONS, output, deltas=deltas, live=True)
        return self._resume(request, conversation, answers)

    async def close(self) -> None:
        """Release MCP servers, sandbox processes and connections that no other agent is using."""
        await self.runtime.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        block_on(self.close())

    def _resume(
        self, request: RunRequest, conversation: str, answers: Mapping[str, Approval | bool] | None
    ) -> Events:
        return self.runtime.resume(
            replace(request, conversation=conversation, answers=answers or {})
        )

    def _request(
        self,
        options: ResumeOptions,
        known: frozenset[str],
        output: Any,
        *,
        deltas: bool,
        live: bool,
    ) -> RunRequest:
        if unknown := options.keys() - known:
            raise TypeError(
                f"A run has no option {min(unknown)!r}. It has: {', '.join(sorted(known))}."
            )
        given = {name: value for name, value in options.items() if value is not None}
        overrides = tuple(name for name in RUN_LIMITS if name in given)
        return replace(
            self.defaults, **given, output=output, deltas=deltas, live=live, overrides=overrides
        )


class Agent(BaseAgent):
    """Answers prompts with a model and tools, and makes the tools that it lacks.

    It holds no conversation itself, so one agent can serve many runs at once. `max_rounds`,
    `budget`, `allow`, `approve` and `deps` are defaults for its runs. Without `approve`, a run
    that needs the user pauses. `options` are extra fields for the model's requests, and
    `mcp_servers` takes the place of the configured ones. With `store=False`, conversations are
    kept in memory only. Other keywords are settings, such as `base_url` and `home`.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        instructions: str = "",
        tools: Iterable[Callable[..., Any] | Tool] = (),
        sources: Sequence[Source] = (),
        mcp_servers: "McpServers | None" = None,
        library: bool = True,
        plans: bool | None = None,
        bot: str | os.PathLike[str] | None = None,
        store: bool = True,
        max_rounds: int | None = None,
        budget: Budget | None = None,
        allow: Allow | None = None,
        approve: Approver | None = None,
        deps: Any = None,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        writer_model: str | Model | None = None,
        examiner_model: str | Model | None = None,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: Setting,
    ) -> None:
        defaults = RunRequest(
            max_rounds=max_rounds, budget=budget, allow=allow, approve=approve, deps=deps
        )
        own = [*map(as_tool, tools)]
        runtime = Runtime(
            model=model,
            writer_model=writer_model,
            examiner_model=examiner_model,
            api_key=api_key,
            options=options,
            before_call=before_call,
            after_call=after_call,
            store=store,
            agent=AgentConfig(instructions, own, sources, mcp_servers, library, plans),
            **settings,
        )
        config = runtime.run_config(bot)  # Now, so that a mistake is reported here.
        self.model = runtime.resources.models.configured
        self.bot = _bot_of(config) if bot else None
        super().__init__(
            runtime.in_toolset(config.resources.settings.toolset),
            replace(defaults, bot=str(self.bot.path) if self.bot else "", queue=False),
        )

    @classmethod
    def from_bot(cls, bot: str | os.PathLike[str], **options: Any) -> Self:
        """Return the agent for a manifest's path, or for the name of an installed or shipped bot.

        `options` are those of `Agent`. The manifest's `module`, if it has one, is run.
        """
        return cls(bot=bot, **options)

    @property
    def library(self) -> "Library":
        """The agent's stored tools, with its writer, examiner, permissions and budget."""
        from habilis.api.library import Library  # Most runs never need it.

        return Library.of(
            self.runtime,
            allow=self.allow,
            approve=self.approve,
            budget=self.budget,
            deps=self._defaults.deps,
        )

    @property
    def catalog(self) -> Catalog:
        """The tools that the agent lists, and the sources that it searches."""
        return self.runtime.run_config(self._defaults.bot).catalog

    @property
    def prefix(self) -> PromptConfig:
        """The model, system prompt and tool schemas with which a conversation opens."""
        return self.runtime.run_config(self._defaults.bot).prefix

    async def describe(self, conversation: str | None = None) -> AgentDescription:
        """Say with which model, prompt and tools the agent would continue a conversation."""
        journals = self.runtime.resources.journals
        journal = await Journal.load(journals, conversation) if conversation else Journal(journals)
        config = self.runtime.run_config(self._defaults.bot).for_conversation(journal)
        has_library = config.resources.toolset in config.catalog.sources
        return AgentDescription(
            config.prefix.model.name,
            config.prefix.system,
            list(config.prefix.tools),
            config.resources.settings.toolset if has_library else None,
            _bot_of(config) if self.bot else None,
        )


def _bot_of(config: RunConfig) -> "Bot | None":
    from habilis.bots.run_config import BotRunConfig  # Most agents have no bot.

    return config.bot if isinstance(config, BotRunConfig) else None
