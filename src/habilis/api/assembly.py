"""Choosing an agent's models and built-in tools."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

import msgspec

from habilis import models
from habilis.api.runtime import Runtime
from habilis.constants import MAX_LISTED
from habilis.entries import BotActivated
from habilis.errors import UsageError
from habilis.events import Notice
from habilis.gate import Catalog, Gate, Source, Tool
from habilis.loop import Loop, PromptConfig
from habilis.models import Model
from habilis.settings import Settings, environment
from habilis.tools.discovery import FindTools, UseTool

if TYPE_CHECKING:
    from habilis.tools.mcp import ServerConfig


# The usual `mcpServers` object, as a mapping, JSON text or a file; or servers already read.
McpServers: TypeAlias = "Mapping[str, Any] | str | os.PathLike[str] | list[ServerConfig]"

ReadOutput = Callable[[str], Any] | None


class Connector:
    """The writer and the examiner share the model's endpoint only if they share its provider."""

    def __init__(
        self,
        model: Model | None,
        settings: Settings,
        api_key: str | None,
        options: Mapping[str, Any] | None,
    ) -> None:
        self._base_url, self._api_key = settings.base_url, api_key
        self._environ = environment(models.KEY_VARIABLES)
        try:
            self._options = msgspec.json.decode(settings.model_options or "{}", type=dict[str, Any])
        except ValueError as error:
            raise UsageError(f"The setting model_options must be a JSON object: {error}") from None
        self.model = model or models.connect(
            settings.model,
            base_url=self._base_url,
            api_key=api_key,
            options={**self._options, **(options or {})},
            environ=self._environ,
        )

    def colleague(self, given: str | Model | None) -> Model:
        if not isinstance(given, str):
            return given or self.model
        if given.partition(":")[0] != self.model.name.partition(":")[0]:
            return models.connect(given, environ=self._environ)
        return models.connect(
            given,
            base_url=self._base_url,
            api_key=self._api_key,
            options=self._options,
            environ=self._environ,
        )


def runs_here(model: Model) -> bool:
    """Whether the model is Ollama's, on this machine."""
    host = urlsplit(model.endpoint).hostname
    return model.name.startswith("ollama:") and host in ("localhost", "127.0.0.1", "::1")


def forge_tools(runtime: Runtime, writer: Model, examiner: Model) -> list[Tool]:
    from habilis.forge import BuildModels, FixTool, MakeTool

    staff = BuildModels(writer, examiner)
    return [MakeTool(runtime.toolset, staff), FixTool(runtime.toolset, staff)]


def configured_forge(runtime: Runtime) -> list[Tool]:
    """With the models that the settings name. Raises UsageError if there are none."""
    settings = runtime.settings
    connector = Connector(None, settings, None, None)
    staff = map(connector.colleague, (settings.writer_model, settings.examiner_model))
    return forge_tools(runtime, *staff)


def server_configs(given: "McpServers | None", settings: Settings) -> "list[ServerConfig]":
    """Those of the settings owe nothing to the working folder, which may be a stranger's."""
    if isinstance(given, list):
        return given
    if not (written := settings.mcp_servers if given is None else given):
        return []
    from habilis.tools.mcp import from_person

    if given is None:
        return from_person(written, files_in=Path(settings.home), run_in=Path.home())
    return from_person(written, files_in=Path.cwd(), run_in=Path.cwd())


def with_servers(
    sources: Sequence[Source], given: "McpServers | None", runtime: Runtime
) -> Sequence[Source]:
    """They come last, so that no server can take another tool's name."""
    if not (configs := server_configs(given, runtime.settings)):
        return sources
    from habilis.tools.mcp import McpTools

    return [*sources, McpTools(configs, runtime.database, sources)]


def notices(catalog: Catalog) -> list[Notice]:
    """From the sources that can be out of order, which have a `problems` method."""
    return [Notice(text) for each in catalog.sources for text in getattr(each, "problems", list)()]


def catalog(own: Sequence[Tool], builtins: Sequence[Tool], sources: Sequence[Source]) -> Catalog:
    """`find_tools` and `use_tool` come along whenever there is something to search."""
    if not sources and len(own) + len(builtins) <= MAX_LISTED:
        return Catalog([*own, *builtins])
    builtins = [FindTools(), UseTool(), *builtins]
    room = MAX_LISTED - len(builtins)
    if own[room:]:
        from habilis.tools.memory_source import MemorySource

        Catalog([*own, *builtins])  # Refuses a name that is used twice.
        sources = [MemorySource(own[room:]), *sources]
    return Catalog([*own[:room], *builtins], sources)


@dataclass
class RunConfig:
    """A plain agent's is always the same. A bot's depends on the conversation."""

    catalog: Catalog
    prefix: PromptConfig
    settings: Settings

    @property
    def notes(self) -> tuple[BotActivated, ...]:
        """What the journal must hold for another process to take up the same role."""
        return ()

    def worded(self, request: str) -> str:
        """The person's words as the model is to read them."""
        return request

    def loop(self, gate: Gate, max_rounds: int, read_output: ReadOutput) -> Loop:
        return Loop(gate, self.prefix, max_rounds, read_output)
