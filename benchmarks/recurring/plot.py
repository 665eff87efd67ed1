"""Cumulative tokens by job."""

from itertools import accumulate
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .comparison import Pair


def plot(pairs: list[Pair], label: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for rows in zip(*pairs, strict=True):
        totals = list(accumulate((row.tokens for row in rows), initial=0))
        axes.plot(totals, marker=".", label=f"{rows[0].system} ({totals[-1]:,})")
    firsts = sum(pair.ours.instance == 0 for pair in pairs)
    axes.axvspan(0, firsts, color="0.93", label="first job of each family")
    axes.set_title("\n".join(filter(None, ["Cumulative tokens by job", label])), parse_math=False)
    axes.set(xlabel="Jobs", ylabel="Input and output tokens", xlim=0, ylim=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=150)
