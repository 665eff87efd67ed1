"""Flags that several commands share, in groups."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Option
from habilis.constants import DEFAULT_ROUNDS
from habilis.errors import UsageError

if TYPE_CHECKING:
    from habilis.api import Agent, Runtime
    from habilis.entries import Allow
    from habilis.gate import Budget
    from habilis.worker import QueuedAgent

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Queue = Annotated[bool, Option("--queue", help="Hand the work to `habilis worker`.")]
Names = list[str] | None
BotName = Annotated[
    str | None, Option(metavar="PATH|NAME", help="A manifest, or an installed or shipped bot.")
]


@dataclass
class Home:
    """Each field is a setting of the same name."""

    home: Annotated[str | None, Option(metavar="PATH", help="Folder for all state.")] = None
    toolset: Annotated[str | None, Option(metavar="NAME", help="Use that set of tools.")] = None
    database_url: Annotated[str | None, Option(metavar="URL", help="A team's PostgreSQL.")] = None

    def runtime(self) -> "Runtime":
        from habilis.api import Runtime
        from habilis.settings import load_settings

        return Runtime.of(load_settings(**dataclasses.asdict(self)))


@dataclass
class ToolLimits(Home):
    tool_seconds: Annotated[float | None, Option(help="Time for one call of a tool.")] = None
    tool_memory_mb: Annotated[int | None, Option(help="Memory for one call.")] = None
    tool_disk_mb: Annotated[int | None, Option(help="Files handed to or made by one call.")] = None
    tool_result_mb: Annotated[int | None, Option(help="Size of one call's result.")] = None


@dataclass
class ModelOptions(ToolLimits):
    model: Annotated[str | None, Option(help="Such as openai:NAME or anthropic:NAME.")] = None
    base_url: Annotated[str | None, Option(help="The model's endpoint, ending in /v1.")] = None
    writer_model: Annotated[str | None, Option(help="Writes tools.")] = None
    examiner_model: Annotated[str | None, Option(help="Writes their tests.")] = None


@dataclass
class Permissions:
    allow_host: Annotated[Names, Option(metavar="HOST[:PORT]", help="Tools may reach it.")] = None
    allow_internal_host: Annotated[
        Names, Option(metavar="HOST[:PORT]", help="The same, even at a private address.")
    ] = None
    allow_package: Annotated[Names, Option(metavar="NAME", help="Tools may use it.")] = None
    allow_secret: Annotated[Names, Option(metavar="NAME", help="Tools may read it.")] = None
    allow_read: Annotated[Names, Option(metavar="PATH", help="Tools may be handed it.")] = None
    allow_write: Annotated[Names, Option(metavar="PATH", help="Tools may write there.")] = None

    def allow(self) -> "Allow":
        from habilis.entries import Allow

        return Allow(*(tuple(values or ()) for values in dataclasses.astuple(self)))


@dataclass
class RunLimits:
    max_rounds: Annotated[
        int | None, Option(min=0, help=f"Rounds of tool calls: {DEFAULT_ROUNDS}.")
    ] = None
    budget_tokens: Annotated[int | None, Option(min=1, help="Stop at this many tokens.")] = None
    budget_dollars: Annotated[float | None, Option(min=0, help="Stop at this cost.")] = None
    budget_seconds: Annotated[float | None, Option(min=0, help="Stop after this long.")] = None

    def budget(self) -> "Budget":
        from habilis.gate import Budget

        return Budget(self.budget_tokens, self.budget_dollars, self.budget_seconds)


def agent_from(
    models: ModelOptions, permissions: Permissions, bounds: RunLimits, bot: str | None = None
) -> "Agent":
    from habilis.api import Agent
    from habilis.cli.questions import approver

    assemble: Callable[..., Agent] = (
        Agent if bot is None else functools.partial(Agent.from_bot, bot)
    )
    return assemble(
        max_rounds=bounds.max_rounds,
        budget=bounds.budget(),
        allow=permissions.allow(),
        approve=approver(),
        **dataclasses.asdict(models),
    )


def queued_from(
    models: ModelOptions, permissions: Permissions, bounds: RunLimits, bot: str | None = None
) -> "QueuedAgent":
    from habilis.cli.questions import approver
    from habilis.worker import QueuedAgent

    if models.model or models.base_url or models.writer_model or models.examiner_model:
        raise UsageError("A queued run uses the worker's models. Give those flags to the worker.")
    return QueuedAgent(
        bot=bot,
        max_rounds=bounds.max_rounds,
        budget=bounds.budget(),
        allow=permissions.allow(),
        approve=approver(),
        **dataclasses.asdict(models),
    )


def as_flags(models: Home) -> list[str]:
    """The settings that were given as flags, for a command that the person is told to run."""
    given = {name: value for name, value in dataclasses.asdict(models).items() if value is not None}
    if models.database_url:  # Without its password.
        given["database_url"] = models.runtime().database.location
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
