"""The agent: a model, instructions and tools, and the ways to run them."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import astuple, replace

from habilis.api import assembly, request
from habilis.api.assembly import RunConfig
from habilis.api.blocking import block_on
from habilis.api.request import Output
from habilis.api.runtime import Events, Resumption, Runtime, prepare_resume, result_of
from habilis.constants import DEFAULT_ROUNDS
from habilis.entries import Allow, Approval, RunResumed
from habilis.errors import UsageError
from habilis.events import Result
from habilis.gate import Approver, Budget, Gate, Source, Tool
from habilis.loop import PromptConfig, close_unanswered
from habilis.models import Model
from habilis.prompts import prompt as read_prompt
from habilis.settings import load_settings
from habilis.store import Journal
from habilis.tools import as_tool
from habilis.tools.discovery import announce

if TYPE_CHECKING:
    from habilis.bots.agent import BotAgent


class RunOptions(TypedDict, total=False):
    """`conversation` continues an earlier one. `output` is a type for `Result.output`."""

    conversation: str | None
    files: Sequence[request.File]
    output: Any


class Agent:
    """Holds no conversation itself, so one agent can serve many runs at once.

    Without `approve`, a run that needs the person pauses. `options` are extra fields for the
    model's requests. `mcp_servers` takes the place of the configured ones. Other keywords are
    settings, such as `base_url` and `home`. Without `max_rounds`, a new run has 25 and a resumed
    one keeps its own.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        instructions: str = "",
        tools: Iterable[Callable[..., Any] | Tool] = (),
        sources: Sequence[Source] = (),
        mcp_servers: "assembly.McpServers | None" = None,
        library: bool = True,
        plans: bool = True,
        max_rounds: int | None = None,
        budget: Budget | None = None,
        allow: Allow | None = None,
        approve: Approver | None = None,
        writer_model: str | Model | None = None,
        examiner_model: str | Model | None = None,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        **settings: str | float | os.PathLike[str] | None,
    ) -> None:
        if max_rounds is not None and max_rounds < 0:
            raise UsageError("max_rounds cannot be negative.")
        self.max_rounds, self.budget = max_rounds, budget or Budget()
        self.allow, self.approve = allow, approve
        own = [*map(as_tool, tools)]
        self._variants: dict[tuple[str, str | None], Agent] = {}
        self._arguments: dict[str, Any] = {
            "model": model,
            "instructions": instructions,
            "tools": own,
            "sources": sources,
            "mcp_servers": mcp_servers,
            "library": library,
            "plans": plans,
            "writer_model": writer_model,
            "examiner_model": examiner_model,
            "api_key": api_key,
            "options": options,
            **settings,
        }
        chosen = load_settings(model=model if isinstance(model, str) else None, **settings)
        self.runtime = Runtime.of(chosen)
        connector = assembly.Connector(
            None if isinstance(model, str) else model, chosen, api_key, options
        )
        self.model = connector.model
        system, builtins = [read_prompt("agent")], []
        if library:
            writer = connector.colleague(writer_model or chosen.writer_model)
            examiner = connector.colleague(examiner_model or chosen.examiner_model)
            builtins += assembly.forge_tools(self.runtime, writer, examiner)
            if assembly.runs_here(self.model):  # Mutation testing would take the model's cores.
                self.runtime.toolset.scorer.in_background = False
            system.append(read_prompt("library"))
            sources = [*sources, self.runtime.toolset]
        sources = assembly.with_servers(sources, mcp_servers, self.runtime)
        if plans and (library or own or sources):
            from habilis.plans import RunPlan

            builtins.append(RunPlan(self.model, self.runtime.toolset if library else None))
        self.catalog = assembly.catalog(own, builtins, sources)
        self.prefix = PromptConfig(
            self.model,
            "\n\n".join(filter(None, [instructions, " ".join(system)])),
            [tool.spec for tool in self.catalog.listed.values()],
        )

    @staticmethod
    def from_bot(bot: str | os.PathLike[str], **options: Any) -> "BotAgent":
        """The agent for a manifest's path, or for the name of an installed or shipped bot.

        `options` are those of `Agent`. The manifest's `module`, if it has one, is run.
        """
        from habilis.bots.agent import BotAgent

        return BotAgent(bot, **options)

    async def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """The result is done or paused. A failure raises a HabilisError."""
        return await result_of(self._begin(prompt, options, deltas=False, live=False))

    def run_sync(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        return block_on(self.run(prompt, **options))

    def stream(self, prompt: str, *, deltas: bool = True, **options: Unpack[RunOptions]) -> Events:
        """The run's events, ending in RunFinished. Without `deltas`, replies are not streamed."""
        return self._begin(prompt, options, deltas, live=True)

    async def _begin(self, prompt: str, options: RunOptions, deltas: bool, live: bool) -> Events:
        output = Output(options["output"]) if options.get("output") else None
        if conversation := options.get("conversation"):
            journal = await Journal.load(self.runtime.database, conversation)
            close_unanswered(journal)
        else:
            journal = Journal(self.runtime.database)
        role = self.role_in(journal)
        asked = request.validate_request(
            prompt, options.get("files", ()), self.allow, role.settings
        )
        rounds = DEFAULT_ROUNDS if self.max_rounds is None else self.max_rounds
        asked = replace(asked, max_rounds=rounds, budget=astuple(self.budget))
        journal.add(asked, *role.notes)
        found = await role.catalog.search(prompt, journal)
        if not conversation:
            journal.add(role.prefix.opening(await role.catalog.describe(o.name for o in found)))
        offers = await announce(journal, role.catalog, found)
        worded = replace(asked, text=role.worded(prompt))
        closing = output.instruction if output else ""
        await journal.save(await request.message(worded, offers, closing, role.catalog.has_plans))
        async with aclosing(self._play(role, journal, deltas, output, live)) as events:
            yield await anext(events)
            for notice in assembly.notices(role.catalog):
                if not live:  # The caller reads no events.
                    logging.getLogger("habilis").warning("%s", notice.text)
                yield notice
            async for event in events:
                yield event

    async def resume(
        self,
        conversation: str,
        answers: Mapping[str, Approval] | None = None,
        *,
        output: Any = None,
    ) -> Result:
        """Carry on a run that paused, failed or was killed. `answers` are by `Question.call`.

        It goes on in its own toolset, with its own bot, or with no model if it had none.
        """
        return await result_of(self.resuming(conversation, answers, output=output, deltas=False))

    async def resuming(
        self,
        conversation: str,
        answers: Mapping[str, Approval] | None = None,
        *,
        output: Any = None,
        deltas: bool = True,
    ) -> Events:
        """`resume`, as events."""
        run = await Resumption.load(self.runtime, conversation, queue=False)
        events = run.events(
            answers or {},
            lambda: self._variant_for(run),
            allow=self.allow,
            approve=self.approve,
            output=output,
            deltas=deltas,
        )
        async with aclosing(events):
            async for event in events:
                yield event

    async def carry_on(
        self, journal: Journal, answers: Mapping[str, Approval], output: Any, deltas: bool
    ) -> Events:
        """Go on with a run that `Resumption` has found to be this agent's."""
        role = self.role_in(journal, resuming=True)
        if not role.prefix.matches(journal.opened):
            for _, call in journal.unanswered:
                if not await role.catalog.find(call.name):
                    raise UsageError(
                        f"This run waits on {call.name}, which this agent does not have. "
                        "Resume it from the program that started it."
                    )
        journal.add(*(note for note in role.notes if note.seat != journal.seat))
        resumed = RunResumed(
            request.resolve_paths(self.allow), self.max_rounds, astuple(self.budget)
        )
        await prepare_resume(journal, answers, resumed)
        async with aclosing(self._play(role, journal, deltas, output and Output(output))) as events:
            async for event in events:
                yield event

    def role_in(self, journal: Journal, resuming: bool = False) -> RunConfig:
        """The instructions and tools with which this agent would go on with that conversation."""
        return RunConfig(self.catalog, self.prefix, self.runtime.settings)

    def _variant_for(self, run: Resumption) -> "Agent":
        """Return this agent, or one like it with the run's toolset and bot."""
        role = self.role_in(run.journal, resuming=True)
        has_toolset = run.toolset in (self.runtime.settings.toolset, role.settings.toolset)
        has_bot = bool(role.notes) or run.bot is None  # A bot that was named overrides the run's.
        if has_toolset and has_bot:
            return self
        if (key := (run.toolset, run.bot)) not in self._variants:
            self._variants[key] = self._rebuilt(*key)
        variant = copy.copy(self._variants[key])
        variant.max_rounds, variant.budget = self.max_rounds, self.budget
        variant.allow, variant.approve = self.allow, self.approve
        return variant

    def _rebuilt(self, toolset: str, bot: str | None) -> "Agent":
        arguments: dict[str, Any] = {**self._arguments, "toolset": toolset}
        return Agent.from_bot(bot, **arguments) if bot else Agent(**arguments)

    def _play(
        self,
        role: RunConfig,
        journal: Journal,
        deltas: bool,
        output: Output | None,
        live: bool = True,
    ) -> Events:
        budget = Budget(*journal.budget)
        gate = Gate(
            role.catalog,
            journal,
            self.runtime.outputs,
            budget,
            self.approve,
            stream=deltas,
            live=live,
        )
        return role.loop(gate, journal.max_rounds, output.read if output else None).events()
