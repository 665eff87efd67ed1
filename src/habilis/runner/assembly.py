"""Assembling a model, instructions and tools into the configuration of a run."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from msgspec import Struct

from habilis.constants import LOOPBACK, MAX_LISTED
from habilis.entries import BotActivated
from habilis.events import Notice
from habilis.gate import Catalog, Gate, Source, Tool
from habilis.loop import Loop, PromptConfig
from habilis.models import Model
from habilis.prompts import prompt
from habilis.runner.resources import Resources
from habilis.store import Journal
from habilis.tools.discovery import FindTools, UseTool

if TYPE_CHECKING:
    from habilis.tools.mcp import ServerConfig

# The usual `mcpServers` object, as a mapping, JSON text or a file; or servers already read.
McpServers: TypeAlias = "Mapping[str, Any] | str | os.PathLike[str] | list[ServerConfig]"
ReadOutput = Callable[[str], Any] | None


class AgentConfig(Struct, frozen=True):
    """The instructions and tools that a program gives an agent.

    With `mcp_servers` None, the servers come from the settings. With `plans` None, there are
    plans unless a bot's manifest rules them out.
    """

    instructions: str = ""
    tools: Sequence[Tool] = ()
    sources: Sequence[Source] = ()
    mcp_servers: "McpServers | None" = None
    library: bool = True
    plans: bool | None = None


class RunConfig(Struct, eq=False):
    """The model, prompt and tools of one run."""

    catalog: Catalog
    prefix: PromptConfig
    resources: Resources

    @property
    def state_entries(self) -> tuple[BotActivated, ...]:
        """What the journal must hold for another process to arrive at the same configuration."""
        return ()

    def for_conversation(self, journal: Journal, *, resuming: bool = False) -> "RunConfig":
        """Return the configuration with which to continue. Only a bot's ever differs."""
        return self

    def release(self) -> None:
        """Let go of the sources that hold processes, which have a `release` method."""
        for source in self.catalog.sources:
            if release := getattr(source, "release", None):
                release()

    def format_prompt(self, prompt: str) -> str:
        """Return the user's words as the model is to read them."""
        return prompt

    def loop(self, gate: Gate, max_rounds: int, read_output: ReadOutput) -> Loop:
        return Loop(gate, self.prefix, max_rounds, read_output)


def assemble(agent: AgentConfig, resources: Resources, model: Model | None = None) -> RunConfig:
    """Build an agent's prompt and catalog. `model` takes the place of the configured one."""
    model = model or resources.models.configured
    system, sources = [prompt("agent")], agent.sources
    builtins: list[Tool] = []
    if agent.library:
        builtins += forge_tools(resources, model)
        if _is_local_ollama(model):  # Mutation testing would take the model's cores.
            resources.toolset.scorer.in_background = False
        system.append(prompt("library"))
        sources = [*sources, resources.toolset]
    if configs := server_configs(agent.mcp_servers, resources):
        from habilis.tools.mcp import McpTools

        # Servers come last, so that none can take another tool's name.
        sources = [*sources, McpTools(configs, resources.toolsets.database, sources)]
    if agent.plans is not False and (agent.tools or sources):
        from habilis.plans import RunPlan

        builtins.append(RunPlan(model, resources.toolset if agent.library else None))
    catalog = _catalog(agent.tools, builtins, sources)
    prefix = PromptConfig(
        model,
        "\n\n".join(filter(None, [agent.instructions, " ".join(system)])),
        [tool.spec for tool in catalog.listed.values()],
    )
    return RunConfig(catalog, prefix, resources)


def forge_tools(resources: Resources, model: Model | None = None) -> list[Tool]:
    """Return `make_tool` and `fix_tool`. Raises UsageError if they have no model."""
    from habilis.forge import BuildModels, FixTool, MakeTool

    builders = BuildModels(resources.models.writer(model), resources.models.examiner(model))
    return [MakeTool(resources.toolset, builders), FixTool(resources.toolset, builders)]


def server_configs(given: "McpServers | None", resources: Resources) -> "list[ServerConfig]":
    """Load the given MCP server configs, or with None those in the settings.

    Paths in the settings never resolve from the working folder, which may be a stranger's.
    """
    if isinstance(given, list):
        return given
    if not (written := resources.settings.mcp_servers if given is None else given):
        return []
    from habilis.tools.mcp import from_user

    if given is None:
        return from_user(written, files_in=resources.user_home, run_in=Path.home())
    return from_user(written, files_in=Path.cwd(), run_in=Path.cwd())


def notices(catalog: Catalog) -> list[Notice]:
    """Report the problems of those sources that can fail, which have a `problems` method."""
    sources = catalog.sources
    return [Notice(text) for source in sources for text in getattr(source, "problems", list)()]


def _is_local_ollama(model: Model) -> bool:
    return model.name.startswith("ollama:") and urlsplit(model.endpoint).hostname in LOOPBACK


def _catalog(own: Sequence[Tool], builtins: Sequence[Tool], sources: Sequence[Source]) -> Catalog:
    """Build the catalog, with `find_tools` and `use_tool` if there is something to search."""
    if not sources and len(own) + len(builtins) <= MAX_LISTED:
        return Catalog([*own, *builtins])
    builtins = [FindTools(), UseTool(), *builtins]
    room = MAX_LISTED - len(builtins)
    if own[room:]:
        from habilis.tools.memory_source import MemorySource

        Catalog([*own, *builtins])  # Refuses a name that is used twice.
        sources = [MemorySource(own[room:]), *sources]
    return Catalog([*own[:room], *builtins], sources)
