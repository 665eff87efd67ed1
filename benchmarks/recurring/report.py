"""The figures as Markdown."""

from collections.abc import Iterable, Sequence
from math import inf
from statistics import mean

from . import comparison
from .comparison import Pair, by_family, calls, means, payback, repeats, reused, tokens
from .results import Row

CACHE_MINIMUMS = {
    "No cache": inf,
    "Any length": 0,
    **{f"From {minimum:,} tokens": minimum for minimum in (512, 1024, 2048, 4096)},
}
CACHE_NOTE = """\
Each system's fixed prefix (system prompt and tools) is priced at 0.1x on every call, as if the
cache were always warm. A provider caches nothing shorter than its minimum: 1,024 tokens at OpenAI,
512 to 4,096 by model at Anthropic. Entries expire within minutes or hours, so a weekly job starts
cold. Cache writes, caching of later turns and the higher price of output are left out."""


def report(rows: list[Row], pairs: list[Pair], baseline: str, label: str) -> str:
    compared = [row for row in rows if row.system in ("habilis", baseline)]
    models = ", ".join(sorted({row.model for row in compared}))
    parts = [
        f"# Recurring jobs{f' ({label})' if label else ''}",
        f"Model: {models}. Jobs that both systems ran: {len(pairs)}; left out because only one "
        f"did: {len(compared) - 2 * len(pairs)}. Paired figures are habilis / {baseline}.",
        _families(pairs),
        "\\* Projected from the mean saving of the repeats that were run.",
    ]
    if repeats(pairs):
        parts += ["## Targets", _targets(pairs), "## Prompt caching", _caching(pairs)]
    if wrong := [_wrong(row) for row in compared if not row.correct]:
        parts += ["## Wrong answers", "\n".join(wrong)]
    return "\n\n".join(parts)


def _families(pairs: list[Pair]) -> str:
    head = ["Family", "Jobs", "Right", "First job's tokens", "Build tokens", "Calls a repeat"]
    head += ["Tokens a repeat", "Reused", "Duplicate builds", "Paid off at repeat"]
    groups = by_family(pairs) | {"**All**": pairs}
    return _table(head, ([name, *_figures(group)] for name, group in groups.items()))


def _figures(pairs: list[Pair]) -> list[object]:
    later = repeats(pairs)
    return [
        len(pairs),
        f"{sum(p.ours.correct for p in pairs)} / {sum(p.theirs.correct for p in pairs)}",
        _both([pair for pair in pairs if pair.ours.instance == 0], tokens),
        f"{sum(pair.ours.build_tokens for pair in pairs) / len(by_family(pairs)):,.0f}",
        _both(later, calls, places=2),
        _both(later, tokens),
        f"{sum(reused(pair.ours) for pair in later)} of {len(later)}",
        comparison.duplicate_builds(pairs),
        payback(pairs) or "-",
    ]


def _targets(pairs: list[Pair]) -> str:
    later = repeats(pairs)
    (ours, theirs), (our_calls, their_calls) = means(later, tokens), means(later, calls)
    reuse = mean(reused(pair.ours) for pair in later)
    worse = sum(pair.theirs.correct and not pair.ours.correct for pair in pairs)
    paid = payback(pairs)
    targets = [
        (
            "A repeat costs at most a third of the tokens",
            f"{ours / theirs:.1%}",
            3 * ours <= theirs,
        ),
        ("A repeat takes no more model calls", _both(later, calls, 2), our_calls <= their_calls),
        ("90% of repeats reuse a tool", f"{reuse:.1%}", reuse >= 0.9),
        ("No wrong answer where the baseline is right", worse, worse == 0),
        ("A tool pays for itself by the third repeat", paid or "-", paid and paid.repeat <= 3),
    ]
    rows = ([name, figure, "yes" if met else "**no**"] for name, figure, met in targets)
    return _table(["Target", "Measured", "Met"], rows)


def _caching(pairs: list[Pair]) -> str:
    rows, later = [], repeats(pairs)
    for name, minimum in CACHE_MINIMUMS.items():
        cost = comparison.cached(minimum)
        ours, theirs = means(later, cost)
        rows.append([name, _both(later, cost), f"{ours / theirs:.1%}", payback(pairs, cost) or "-"])
    prefixes = _both(pairs, lambda row: row.prefix_tokens)
    head = ["Prefixes cached", "Full-price tokens a repeat", "Share", "Paid off at repeat"]
    return f"{CACHE_NOTE}\n\nPrefixes, as bytes over four: {prefixes}.\n\n{_table(head, rows)}"


def _wrong(row: Row) -> str:
    said = (row.error or row.answer)[:300].replace("`", "")
    return f"- {row.system} {row.family} {row.instance}: not {', '.join(row.expected)}: `{said!r}`"


def _both(pairs: list[Pair], cost: comparison.Cost, places: int = 0) -> str:
    return " / ".join(f"{each:,.{places}f}" for each in means(pairs, cost)) if pairs else "-"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
