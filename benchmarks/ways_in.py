"""Time each feature through each way in, at its usual size and at ten times that.

    python benchmarks/ways_in.py

The model is scripted, behind HTTP in this process, and answers at once. Every result is checked.
The worker needs `.ci/postgres` before the command. The exit status is 1 if a target is missed.
"""

import asyncio
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import features
import ways
from crew import SlowModel
from peers.tables import markdown
from sandbox import timed

from habilis.testing import serve


class Feature(NamedTuple):
    label: str
    size: int
    prepare: Callable
    methods: tuple[str, ...]  # A way offers the feature if it has one of these.
    repeats: int = 3
    cli_target_ms: int | None = None


# In order: export takes what import stored, and the library grows large only at the end.
FEATURES = [
    Feature("`habilis --help`", 0, features.helping, ("help",), 5, 120),
    Feature("Call a stored tool: {} numbers", 100, features.stored_call, ("call",), 5, 250),
    Feature("Repeat, on a CSV: {} rows", 1000, features.repeat, ("ask",)),
    Feature("Routine: {} calls", 10, features.routine, ("call",)),
    Feature("Bot: {} dishes", 1, features.bot, ("ask",)),
    Feature("Continue a conversation: {} turns", 20, features.continuing, ("ask",)),
    Feature("Batch: {} rows", 30, features.batch, ("batch",), 1),
    Feature("Build, with a first call: {} tests", 4, features.build, ("ask", "make")),
    Feature("Import: {} tools", 3, features.importing, ("tools",), 1),
    Feature("Export: {} tools", 3, features.exporting, ("tools",), 1),
    Feature("Search: {} tools", 1000, features.searching, ("search",)),
    Feature("List (HTTP: a page): {} tools", 1000, features.listing, ("count",)),
]
WAYS = "Python", "CLI", "MCP", "HTTP", "Worker"
LARGE_MB = 500


async def measure(every_way, scale, times):
    for stage in {way.stage for way in every_way}:
        await features.stock(stage)
    for feature in FEATURES:
        actions = {}
        for way in every_way:
            if not any(hasattr(way, method) for method in feature.methods):
                continue
            if way.stage not in actions:
                actions[way.stage] = await feature.prepare(way.stage, feature.size * scale)
            act = partial(actions[way.stage], way)
            each = [await timed(act) for _ in range(feature.repeats)]
            times[feature, type(way).__name__].append(statistics.median(each))


async def large_file_seconds(folder, url):
    await features.stock(stage := ways.Stage(folder, url))
    action = await features.repeat(stage, LARGE_MB * 1000 // len(features.SALE) * 1000)
    return await timed(partial(action, ways.CLI(stage))) / 1000


def row(feature, times):
    label = feature.label.format(f"{feature.size:,} → {feature.size * 10:,}")
    shown = 2 if feature.size else 1
    cells = [" → ".join(f"{ms:,.1f}" for ms in times[feature, way][:shown]) for way in WAYS]
    target = f"{feature.cli_target_ms or ''}{' **missed**' * missed(feature, times)}"
    return [label, *(cell or "-" for cell in cells), target]


def missed(feature, times):
    return bool(feature.cli_target_ms) and times[feature, "CLI"][0] >= feature.cli_target_ms


async def main(root, url):
    times = defaultdict(list)
    for scale in (1, 10):
        async with ways.opened(Path(tempfile.mkdtemp(dir=root)), url) as every_way:
            await measure(every_way, scale, times)
    print(markdown(["Median ms", *WAYS, "CLI's target"], [row(each, times) for each in FEATURES]))
    print("\nThe CLI is a whole process each time; the other ways stay running.")
    if not ways.DATABASE:
        print("The worker is skipped: it needs PostgreSQL. Run `.ci/postgres scripts/bench`.")
    seconds = await large_file_seconds(root, url)
    print(f"`habilis run --file` totals a {LARGE_MB} MB CSV in {seconds:.1f} s.")
    return any(missed(feature, times) for feature in FEATURES)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serve(SlowModel(features.reply, 0)) as base_url:
        sys.exit(asyncio.run(main(Path(folder), base_url.removesuffix("/v1"))))
