"""`habilis doctor --live`: the main job, tried on the configured models in a throwaway home."""

import secrets
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import asdict

from habilis.api import Agent, Budget
from habilis.api.conversation_log import Spending
from habilis.constants import BUILDERS
from habilis.errors import HabilisError
from habilis.events import Result, RunFinished, TextDelta
from habilis.settings import Settings

# They bound what a model that goes astray can spend.
MAX_ROUNDS, MAX_TOKENS = 4, 60_000
BUILD = (
    "Make a tool named digit_sum, (number: int) -> int, that adds up the decimal digits of a "
    "whole number that is not negative. Then use it on 987654."
)
REUSE = "Use the digit sum tool on 1928374."


@dataclass
class Trial:
    """What one request brought."""

    result: Result | None = None
    error: str = ""
    deltas: int = 0
    spent: Spending = field(default_factory=Spending)

    @property
    def built(self) -> bool:
        """Whether the model asked for a tool or a repair."""
        return bool(self.result and any(call.name in BUILDERS for call in self.result.calls))

    def returned(self, value: int) -> bool:
        """Whether a library tool gave that result."""
        calls = self.result.calls if self.result else []
        return any(call.version and call.result == value for call in calls)

    def finding(self, passed: bool, remedy: str) -> dict[str, Any]:
        """Report a check with its cost, and with the cause and the remedy if it failed."""
        usage, dollars = self.spent.usage, self.spent.cost
        tokens = usage.input_tokens + usage.output_tokens
        price = "price unknown" if dollars is None else f"${dollars:.4f}"
        detail = f"model calls: {usage.model_calls}, tokens: {tokens:,}, {price}"
        failures = [call.error for call in self.result.calls] if self.result else []
        if not (passed := passed and not self.error):
            cause = self.error or next(filter(None, reversed(failures)), "")
            detail = "\n  ".join(filter(None, [detail, cause.partition("\n")[0], remedy]))
        return {"ok": passed, "detail": detail, "tokens": tokens, "dollars": dollars}


async def live_checks(settings: Settings) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """Yield each check's subject and finding. Checks that depend on a failed one are skipped."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        apart = asdict(settings)
        apart.update(home=home, database_url="", mcp_servers={})
        agent: Callable[..., Agent] = partial(
            Agent, max_rounds=MAX_ROUNDS, budget=Budget(MAX_TOKENS), **apart
        )
        trial = await _try(agent(library=False), "Say hello in five words.")
        remedy = "Check that the server is running, and the key, the model's name and the base URL."
        yield "streamed reply", trial.finding(trial.deltas > 0, remedy)
        if trial.error:
            return

        code = str(100_000 + secrets.randbelow(900_000))

        def door_code() -> str:
            """Get today's door code."""
            return code

        trial = await _try(agent(library=False, plans=False, tools=[door_code]), "Door code?")
        answered = trial.result is not None and code in trial.result.answer
        yield (
            "tool round trip",
            trial.finding(
                answered, "The answer lacks the tool's result. Choose a model that can call tools."
            ),
        )
        if not answered:
            return

        trial = await _try(agent(), BUILD)
        remedy = (
            "Give --writer-model and --examiner-model a stronger model."
            if trial.built
            else "The model never asked for the tool. Put new jobs to a stronger --model."
        )
        yield "build", trial.finding(trial.returned(39), remedy)
        if not trial.returned(39):
            return

        trial = await _try(agent(), REUSE)
        remedy = "The model passed over a tool that it was offered. Try a stronger --model."
        yield "reuse", trial.finding(trial.returned(34) and not trial.built, remedy)


async def _try(agent: Agent, request: str) -> Trial:
    trial = Trial()
    try:
        async for event in agent.stream(request):
            trial.deltas += isinstance(event, TextDelta)
            if isinstance(event, RunFinished):
                trial.result = event.result
                trial.spent = await agent.conversations.read(event.result.conversation)
    except HabilisError as error:
        trial.error = str(error)
    return trial
