"""What runs draw on: the settings, the databases, the toolsets and the models."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from habilis import models
from habilis.constants import OUTPUTS
from habilis.errors import UsageError
from habilis.gate import Hooks
from habilis.models import Model
from habilis.settings import Settings, checked_settings, environment
from habilis.store import Database
from habilis.text import Text, joined, message_of

if TYPE_CHECKING:
    from habilis.library import Toolset, Version
    from habilis.library.toolset import ReplayableTool


class ModelChoice(msgspec.Struct, frozen=True):
    """The models that a program has given. Those that are None come from the settings."""

    model: str | Model | None = None
    writer: str | Model | None = None
    examiner: str | Model | None = None
    api_key: str | None = None
    options: Mapping[str, Any] | None = None


class Models:
    """Connects an agent's model, its writer and its examiner, each on first use."""

    def __init__(self, choice: ModelChoice, settings: Settings) -> None:
        self.choice, self._settings = choice, settings

    @cached_property
    def configured(self) -> Model:
        """The agent's own model. Raises UsageError if none is set."""
        choice = self.choice
        if not isinstance(choice.model, str | None):
            return choice.model
        return self._at_own_endpoint(choice.model or self._settings.model, choice.options or {})

    def writer(self, model: Model | None = None) -> Model:
        """Return the writer. Unless one is set it is the run's `model`, or else the agent's."""
        return self.resolve(self.choice.writer or self._settings.writer_model or model)

    def examiner(self, model: Model | None = None) -> Model:
        """Return the examiner, in the same way as the writer."""
        return self.resolve(self.choice.examiner or self._settings.examiner_model or model)

    def resolve(self, given: str | Model | None) -> Model:
        """Return a further model. It gets the agent's endpoint and key only at its provider.

        Where no agent's model is named, they belong to the writer's provider, or the examiner's.
        """
        if not isinstance(given, str):
            return given or self.configured
        provider = self._own_provider(given)
        if given.partition(":")[0] == provider:
            return self._at_own_endpoint(given, {})
        try:
            return models.connect(given, environ=self._environ)
        except UsageError as error:
            if not (self._settings.base_url or self.choice.api_key):
                raise
            only = Text(
                "The base URL and the key that you gave apply only to {provider}: models.",
                provider=provider,
            )
            raise UsageError(joined(" ", [message_of(error), only])) from None

    def _own_provider(self, asked: str) -> str:
        choice, settings = self.choice, self._settings
        if choice.model or settings.model:
            return self.configured.name.partition(":")[0]
        with suppress(UsageError):  # A key in the environment names a default model.
            return self.configured.name.partition(":")[0]
        names = choice.writer, settings.writer_model, choice.examiner, settings.examiner_model
        return next(name for name in (*names, asked) if isinstance(name, str)).partition(":")[0]

    def _at_own_endpoint(self, name: str | None, options: Mapping[str, Any]) -> Model:
        try:
            usual = msgspec.json.decode(self._settings.model_options or "{}", type=dict[str, Any])
        except ValueError as error:
            raise UsageError(
                Text("The setting model_options must be a JSON object: {error}", error=error)
            ) from None
        return models.connect(
            name,
            base_url=self._settings.base_url,
            api_key=self.choice.api_key,
            options={**usual, **options},
            environ=self._environ,
        )

    @cached_property
    def _environ(self) -> Mapping[str, str]:
        return environment(models.KEY_VARIABLES)


class Toolsets:
    """The toolsets of one database. Each is opened on first use, and keeps a warm sandbox."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._open: dict[object, Toolset] = {}

    def get(self, settings: Settings) -> "Toolset":
        """Return the toolset that the settings name, with their limits."""
        key = (
            settings.toolset,
            settings.tool_seconds,
            settings.tool_memory_mb,
            settings.tool_disk_mb,
            settings.tool_result_mb,
        )
        if key not in self._open:
            from habilis.library import Toolset

            self._open.setdefault(key, Toolset(self.database, settings, _routine_tool))
        return self._open[key]

    async def close(self) -> None:
        """End their processes and background work. Later use starts them again."""
        for toolset in list(self._open.values()):
            await toolset.close()


def _routine_tool(toolset: "Toolset", version: "Version") -> "ReplayableTool":
    from habilis.plans.routines import RoutineTool

    return RoutineTool(toolset, version)


class Resources(msgspec.Struct, frozen=True, dict=True):
    """All that a run needs besides its request.

    `journals` is the toolsets' own database, unless conversations are kept in memory.
    `user_home` has the user's configuration and bots, even where `home` is a temporary folder.
    """

    settings: Settings
    toolsets: Toolsets
    journals: Database
    models: Models
    hooks: Hooks
    user_home: Path

    @cached_property
    def home(self) -> Path:
        return Path(self.settings.home)

    @cached_property
    def outputs(self) -> Path:
        return self.home / OUTPUTS

    @cached_property
    def toolset(self) -> "Toolset":
        return self.toolsets.get(self.settings)

    def in_toolset(self, toolset: str) -> "Resources":
        """Return the same resources with another toolset."""
        if toolset == self.settings.toolset:
            return self
        chosen = msgspec.structs.asdict(self.settings) | {"toolset": toolset}
        return msgspec.structs.replace(self, settings=checked_settings(chosen))
