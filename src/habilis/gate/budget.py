"""What one run may spend."""

import math
import time
from collections.abc import Sequence
from typing import SupportsFloat

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from habilis import models
from habilis.errors import BudgetExceeded, OutOfTime, UsageError
from habilis.text import Text
from habilis.transcript import Usage


class Budget(Struct, frozen=True):
    """Limits on one run, with the writer's and the examiner's calls counted in.

    Tokens and dollars are checked before each model call, so the last one may overshoot.
    Time is enforced at once, and starts again when a run is resumed.
    """

    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, kind in (("tokens", int), ("dollars", float), ("seconds", float)):
            limit = getattr(self, name)
            if limit is not None and type(limit) is not int:
                force_setattr(self, name, _as_number(name, limit, kind))

    def check(self, spent: Sequence[tuple[str, Usage]], next_model: str) -> None:
        """Raise BudgetExceeded if the replies so far leave no room for another request."""
        if self.tokens is not None or self.dollars is not None:
            tracker = BudgetTracker(replace(self, seconds=None))
            for model, usage in spent:
                tracker.add(model, usage)
            tracker.check(next_model)

    def out_of_time(self) -> OutOfTime:
        """Return the error for a run whose time is spent."""
        return OutOfTime(Text("The budget of {seconds:g} seconds is spent.", seconds=self.seconds))


def _as_number(name: str, limit: object, kind: type) -> object:
    """Convert a limit, which may be a Decimal, to what is stored. Infinity is no limit."""
    if isinstance(limit, bool) or not isinstance(limit, SupportsFloat) or math.isnan(limit):
        raise UsageError(
            Text("A budget's {name} must be a number, not {limit}.", name=name, limit=repr(limit))
        )
    return None if math.isinf(limit) else kind(limit)


class BudgetTracker:
    """Adds up what is spent against a budget, which several runs may share. Its time starts now."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.usage = Usage()
        self.unpriced: str | None = None  # A model whose replies the dollars do not cover.
        self._dollars = 0.0
        self._began = time.monotonic()

    def add(self, model: str, usage: Usage) -> None:
        """Count one reply."""
        self.usage += usage
        if self.budget.dollars is not None:
            if (cost := models.cost(model, usage)) is None:
                self.unpriced = model
            self._dollars += cost or 0

    def check(self, next_model: str | None = None) -> None:
        """Raise BudgetExceeded if nothing is left, or UsageError if a price is needed and unknown.

        Without `next_model`, the models so far are taken to be the next ones too.
        """
        budget, tokens = self.budget, self._tokens
        if budget.tokens is not None and tokens >= budget.tokens:
            raise BudgetExceeded(
                Text(
                    "The budget of {limit:,} tokens is spent ({tokens:,}).",
                    limit=budget.tokens,
                    tokens=tokens,
                )
            )
        if budget.dollars is not None:
            unpriced = self.unpriced
            if next_model:
                unpriced = None if models.is_priced(next_model) else next_model
            if unpriced:
                raise UsageError(
                    Text(
                        "No price is known for {unpriced}. Set a token budget instead.",
                        unpriced=unpriced,
                    )
                )
            if self._dollars >= budget.dollars:
                raise BudgetExceeded(
                    Text(
                        "The budget of ${limit:g} is spent (${spent:.4f}).",
                        limit=budget.dollars,
                        spent=self._dollars,
                    )
                )
        if budget.seconds is not None and time.monotonic() - self._began >= budget.seconds:
            raise budget.out_of_time()

    def remaining(self) -> Budget:
        """Return what is left, as the budget for one more run."""
        tokens, dollars, seconds = self.budget.tokens, self.budget.dollars, self.budget.seconds
        return Budget(
            None if tokens is None else tokens - self._tokens,
            None if dollars is None else dollars - self._dollars,
            None if seconds is None else seconds - (time.monotonic() - self._began),
        )

    @property
    def _tokens(self) -> int:
        return self.usage.input_tokens + self.usage.output_tokens
