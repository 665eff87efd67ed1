"""Choosing an agent's models and built-in tools."""

from collections.abc import Mapping, Sequence
from typing import Any

from habilis import models
from habilis.agent.runtime import Runtime
from habilis.gate import Catalog, Source, Tool
from habilis.models import Model
from habilis.settings import Settings, environment
from habilis.tools.finding import FindTools, UseTool

# Chat Completions takes no more in one request, built-ins included.
MAX_LISTED = 128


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
        self.model = model or models.connect(
            settings.model,
            base_url=self._base_url,
            api_key=api_key,
            options=options,
            environ=self._environ,
        )

    def colleague(self, given: str | Model | None) -> Model:
        if not isinstance(given, str):
            return given or self.model
        if given.partition(":")[0] != self.model.name.partition(":")[0]:
            return models.connect(given, environ=self._environ)
        return models.connect(
            given, base_url=self._base_url, api_key=self._api_key, environ=self._environ
        )


def forge_tools(runtime: Runtime, writer: Model, examiner: Model) -> list[Tool]:
    from habilis.forge import FixTool, MakeTool, Staff

    staff = Staff(writer, examiner)
    return [MakeTool(runtime.library, staff), FixTool(runtime.library, staff)]


def catalog(own: Sequence[Tool], builtins: Sequence[Tool], sources: Sequence[Source]) -> Catalog:
    """`find_tools` and `use_tool` come along whenever there is something to search."""
    if not sources and len(own) + len(builtins) <= MAX_LISTED:
        return Catalog([*own, *builtins])
    builtins = [FindTools(), UseTool(), *builtins]
    room = MAX_LISTED - len(builtins)
    if own[room:]:
        from habilis.tools.shelf import Shelf

        Catalog([*own, *builtins])  # Refuses a name that is used twice.
        sources = [Shelf(own[room:]), *sources]
    return Catalog([*own[:room], *builtins], sources)
