"""A plan's values as JSON, and the clock and seed that make it repeatable."""

import os
from datetime import datetime
from typing import Any, NamedTuple

from habilis.arguments import MAX_CHARACTERS
from habilis.conversion import to_json
from habilis.gate import CallContext

MAX_DEPTH = 60
MAX_ITEMS = 1_000_000

MOMENT = "moment"


class _Flattening:
    """Turns a plan's value into plain lists and dicts.

    Bounded, since a small structure that shares its parts can be vast when written out.
    """

    def __init__(self) -> None:
        self._items = self._characters = 0

    def walk(self, value: Any, depth: int = 0) -> Any:
        self._items += 1
        self._characters += len(value) if isinstance(value, str | bytes) else 0
        if depth > MAX_DEPTH:
            raise ValueError(f"the value nests more than {MAX_DEPTH} deep")
        if self._items > MAX_ITEMS or self._characters > MAX_CHARACTERS:
            raise ValueError(
                f"the value has over {MAX_ITEMS:,} items or {MAX_CHARACTERS:,} characters"
            )
        value = getattr(value, "attributes", value)  # An instance of the plan's own class.
        if isinstance(value, dict):
            return {
                self.walk(key, depth) if isinstance(key, str) else key: self.walk(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, set | frozenset):  # The host's order changes from process to process.
            return sorted((self.walk(item, depth + 1) for item in value), key=repr)
        if isinstance(value, list | tuple):
            return [self.walk(item, depth + 1) for item in value]
        return value


def as_json(value: Any) -> Any:
    """Convert a plan's value to JSON form. Raises TypeError or ValueError."""
    return to_json(_Flattening().walk(value))


class ClockAndSeed(NamedTuple):
    """The time and the random seed that a plan sees, on every run of it."""

    now: str
    seed: int


async def moment_of(context: CallContext) -> ClockAndSeed:
    """Return the call's clock and seed, which are journaled the first time."""

    def present() -> ClockAndSeed:
        return ClockAndSeed(datetime.now().astimezone().isoformat(), int.from_bytes(os.urandom(6)))

    return ClockAndSeed(*await context.note(MOMENT, present))
