"""A job, and a family that draws jobs from a seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from random import Random
from typing import NamedTuple

from .answers import Fact, states


class Attachment(NamedTuple):
    name: str
    text: str
    encoding: str = "utf-8"


class Draw(NamedTuple):
    """Values for a wording's blanks, and the facts that a right answer states."""

    values: Mapping[str, object]
    expected: tuple[Fact, ...]
    file: Attachment | None = None


class Job(NamedTuple):
    family: str
    instance: int
    request: str
    expected: tuple[Fact, ...]
    file: Attachment | None

    def accepts(self, answer: str) -> bool:
        return all(states(answer, fact) for fact in self.expected)


@dataclass(frozen=True)
class Family:
    draw: Callable[[Random], Draw]
    wordings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.draw.__name__

    def job(self, instance: int, seed: int = 0) -> Job:
        """Draws again while the request holds an answer, so that an echo is never right."""
        random = Random(f"{seed} {self.name} {instance}")
        while True:
            values, expected, file = self.draw(random)
            request = self.wordings[instance % len(self.wordings)].format(**values)
            if not any(states(request, fact) for fact in expected):
                return Job(self.name, instance, request, expected, file)


def worded(*wordings: str) -> Callable[[Callable[[Random], Draw]], Family]:
    return lambda draw: Family(draw, wordings)


def rounded(value: Decimal | float, places: int) -> Decimal:
    return Decimal(value).quantize(Decimal(10) ** -places, ROUND_HALF_UP)
