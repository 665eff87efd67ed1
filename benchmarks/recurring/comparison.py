"""The figures, from jobs that both systems have run."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from math import ceil, inf
from statistics import mean
from typing import NamedTuple

from .results import Row

CACHED_PRICE = 0.1
Cost = Callable[[Row], float]


class Pair(NamedTuple):
    ours: Row
    theirs: Row


class Payback(NamedTuple):
    repeat: float
    projected: bool = False

    def __str__(self) -> str:
        return "never" if self.repeat == inf else f"{self.repeat}{'*' * self.projected}"


def tokens(row: Row) -> float:
    return row.tokens


def calls(row: Row) -> float:
    return row.model_calls


def cached(minimum: float) -> Cost:
    """Tokens at full price, with a warm cache for any prefix of at least `minimum` tokens."""

    def cost(row: Row) -> float:
        prefixes = min(row.prefix_tokens * row.prefix_calls, row.input_tokens)
        return row.tokens - (1 - CACHED_PRICE) * prefixes * (row.prefix_tokens >= minimum)

    return cost


def paired(rows: Iterable[Row], baseline: str) -> list[Pair]:
    """In the order of a run: every first job, then every first repeat, and so on."""
    found = {(row.system, row.instance, row.family): row for row in rows}
    return [
        Pair(row, found[baseline, instance, family])
        for (system, instance, family), row in sorted(found.items())
        if system == "habilis" and (baseline, instance, family) in found
    ]


def by_family(pairs: list[Pair]) -> dict[str, list[Pair]]:
    names = dict.fromkeys(pair.ours.family for pair in pairs)
    return {name: [pair for pair in pairs if pair.ours.family == name] for name in names}


def repeats(pairs: list[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.ours.instance > 0]


def means(pairs: list[Pair], cost: Cost) -> tuple[float, float]:
    return mean(cost(pair.ours) for pair in pairs), mean(cost(pair.theirs) for pair in pairs)


def reused(row: Row) -> bool:
    return bool(row.used) and not row.build_tokens


def duplicate_builds(pairs: list[Pair]) -> int:
    """Tools made for a family that an earlier job had already given one."""
    count, served = 0, set()
    for row, _ in pairs:
        count += len(row.built) * (row.family in served)
        if row.built or row.used:
            served.add(row.family)
    return count


def payback(pairs: list[Pair], cost: Cost = tokens) -> Payback | None:
    """The repeat from which Habilis's running total stays at or below the baseline's.

    Over several families, totals are of the mean job at each instance. Past the last repeat
    that was run, the mean saving of a repeat is projected.
    """
    # A family that never had a tool has nothing to pay off, and would flatter the mean.
    served = {row.family for row, _ in pairs if row.built or row.used or row.build_tokens}
    pairs = [pair for pair in pairs if pair.ours.family in served]
    instances = sorted({pair.ours.instance for pair in pairs})
    if len(instances) < 2 or instances[0] != 0:
        return None
    rounds = ([pair for pair in pairs if pair.ours.instance == each] for each in instances)
    extra = [ours - theirs for ours, theirs in (means(each, cost) for each in rounds)]
    debts = list(accumulate(extra))
    if debts[-1] <= 0:
        return Payback(max((n + 1 for n, debt in enumerate(debts) if debt > 0), default=0))
    saving = -mean(extra[1:])
    return Payback(len(debts) - 1 + ceil(debts[-1] / saving) if saving > 0 else inf, True)
