"""What one run may spend."""

from collections.abc import Sequence

from msgspec import Struct

from habilis import models
from habilis.errors import BudgetExceeded, OutOfTime, UsageError
from habilis.transcript import Usage


class Budget(Struct, frozen=True):
    """Limits on one run, with the writer's and the examiner's calls counted in.

    Tokens and dollars are checked before each model call, so the last one may overshoot.
    Time is enforced at once, and starts again when a run is resumed.
    """

    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None

    def check(self, spent: Sequence[tuple[str, Usage]], next_model: str) -> None:
        """Raise BudgetExceeded if the replies so far leave no room for another request."""
        if self.tokens is not None:
            tokens = sum(usage.input_tokens + usage.output_tokens for _, usage in spent)
            if tokens >= self.tokens:
                raise BudgetExceeded(f"The budget of {self.tokens:,} tokens is spent ({tokens:,}).")
        if self.dollars is not None:
            if not models.is_priced(next_model):
                raise UsageError(f"No price is known for {next_model}. Set a token budget instead.")
            dollars = sum(models.cost(model, usage) or 0 for model, usage in spent)
            if dollars >= self.dollars:
                raise BudgetExceeded(f"The budget of ${self.dollars:g} is spent (${dollars:.4f}).")

    def out_of_time(self) -> OutOfTime:
        """Return the error for a run whose time is spent."""
        return OutOfTime(f"The budget of {self.seconds:g} seconds is spent.")
