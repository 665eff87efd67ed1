"""Flags that several commands share, in groups."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Option
from habilis.constants import DEFAULT_ROUNDS
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.api import Agent, Budget, RunRequest, Runtime
    from habilis.entries import Allow

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Queue = Annotated[bool, Option("--queue", help="Queue the work for `habilis worker`.")]
Names = list[str] | None
BotName = Annotated[
    str | None, Option(metavar="PATH|NAME", help="A manifest, or an installed or shipped bot.")
]


@dataclass
class Home:
    """Flags that say where the state is. Each field is a setting of the same name."""

    home: Annotated[str | None, Option(metavar="PATH", help="Folder for all state.")] = None
    toolset: Annotated[str | None, Option(metavar="NAME", help="Use that set of tools.")] = None
    database_url: Annotated[str | None, Option(metavar="URL", help="A team's PostgreSQL.")] = None

    def runtime(self) -> "Runtime":
        from habilis.api import Runtime

        return Runtime(**dataclasses.asdict(self))


@dataclass
class ToolLimits(Home):
    """Flags that limit one call of a generated tool."""

    tool_seconds: Annotated[float | None, Option(help="Time for one call of a tool.")] = None
    tool_memory_mb: Annotated[int | None, Option(help="Memory for one call.")] = None
    tool_disk_mb: Annotated[int | None, Option(help="Files read or made by one call.")] = None
    tool_result_mb: Annotated[int | None, Option(help="Size of one call's result.")] = None


@dataclass
class ModelOptions(ToolLimits):
    """Flags that choose the models."""

    model: Annotated[str | None, Option(help="Such as openai:NAME or anthropic:NAME.")] = None
    base_url: Annotated[str | None, Option(help="The model's endpoint, ending in /v1.")] = None
    writer_model: Annotated[str | None, Option(help="The model that writes tools.")] = None
    examiner_model: Annotated[str | None, Option(help="The model that writes their tests.")] = None

    def check_for_queue(self) -> None:
        """Raise UsageError if a model is named, which only a worker can do for a queued run."""
        if self.model or self.base_url or self.writer_model or self.examiner_model:
            raise UsageError(
                Text("A queued run uses the worker's models. Give those flags to the worker.")
            )


@dataclass
class Permissions:
    """The `--allow-*` flags."""

    allow_host: Annotated[
        Names, Option(metavar="HOST[:PORT]", help="Let tools connect to that host.")
    ] = None
    allow_internal_host: Annotated[
        Names, Option(metavar="HOST[:PORT]", help="Let tools connect to that private host.")
    ] = None
    allow_package: Annotated[Names, Option(metavar="NAME", help="Let tools use that package.")] = (
        None
    )
    allow_secret: Annotated[Names, Option(metavar="NAME", help="Let tools read that secret.")] = (
        None
    )
    allow_read: Annotated[
        Names, Option(metavar="PATH", help="Let tools read that file or folder.")
    ] = None
    allow_write: Annotated[Names, Option(metavar="PATH", help="Let tools write there.")] = None

    def allow(self) -> "Allow":
        from habilis.entries import Allow

        return Allow(
            hosts=tuple(self.allow_host or ()),
            internal_hosts=tuple(self.allow_internal_host or ()),
            packages=tuple(self.allow_package or ()),
            secrets=tuple(self.allow_secret or ()),
            read=tuple(self.allow_read or ()),
            write=tuple(self.allow_write or ()),
        )


@dataclass
class RunLimits:
    """Flags that limit one run."""

    max_rounds: Annotated[
        int | None, Option(min=0, help=f"Rounds of tool calls: {DEFAULT_ROUNDS}.")
    ] = None
    budget_tokens: Annotated[int | None, Option(min=1, help="Stop at this many tokens.")] = None
    budget_dollars: Annotated[float | None, Option(min=0, help="Stop at this cost.")] = None
    budget_seconds: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None

    def budget(self) -> "Budget":
        from habilis.api import Budget

        return Budget(
            tokens=self.budget_tokens, dollars=self.budget_dollars, seconds=self.budget_seconds
        )


def request_from(
    permissions: Permissions,
    limits: RunLimits,
    bot: str | None = None,
    *,
    queue: bool | None = None,
) -> "RunRequest":
    """Return what the flags say about a run. Questions are asked if the user is at the terminal."""
    from habilis.api import RunRequest
    from habilis.cli.questions import approver

    return RunRequest(
        allow=permissions.allow(),
        budget=limits.budget(),
        max_rounds=limits.max_rounds,
        approve=approver(),
        bot=bot,
        queue=queue,
    )


def agent_from(
    models: ModelOptions, permissions: Permissions, limits: RunLimits, bot: str | None = None
) -> "Agent":
    """Return the agent that the flags describe."""
    from habilis.api import Agent
    from habilis.cli.questions import approver

    return Agent(
        bot=bot,
        max_rounds=limits.max_rounds,
        budget=limits.budget(),
        allow=permissions.allow(),
        approve=approver(),
        **dataclasses.asdict(models),
    )


def as_flags(models: Home) -> list[str]:
    """Return the settings that were given as flags, for a command that the user is told to run."""
    given = {name: value for name, value in dataclasses.asdict(models).items() if value is not None}
    if models.database_url:  # Without its password.
        given["database_url"] = models.runtime().location
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
