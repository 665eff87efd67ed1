"""Recall on public requests, and search time at 10,000 tools: python benchmarks/search.py DATA

DATA is a folder with tools.jsonl and queries.jsonl from the Berkeley Function Calling Leaderboard.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from habilis.api import Runtime
from habilis.library import Origin, Toolset, Version
from habilis.settings import load_settings
from habilis.transcript import ToolSpec


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


async def filled(home: str, tools: list[dict], size: int) -> Toolset:
    """Past the size of the data, the same tools repeat under numbered names."""
    library = Runtime(load_settings(home=home)).toolset
    for number in range(size):
        copy, tool = number // len(tools), tools[number % len(tools)]
        name = f"{tool['name']}_{copy}" if copy else tool["name"]
        spec = ToolSpec(name, tool["description"], tool["parameters"])
        await library.save(Version(spec=spec, source="", origin=Origin("person", 0)))
    return library


async def main(data: Path) -> None:
    tools, queries = rows(data / "tools.jsonl"), rows(data / "queries.jsonl")
    for size in (len(tools), 10_000):
        with tempfile.TemporaryDirectory() as home:
            library = await filled(home, tools, size)
            began = time.perf_counter()
            await library.search("index", 5)
            indexing, hits, offered, times = time.perf_counter() - began, 0, 0, []
            for query in queries:
                began = time.perf_counter()
                offers = await library.search(query["query"], 5)
                times.append((time.perf_counter() - began) * 1000)
                hits += any(offer.name in query["gold"] for offer in offers)
                offered += len(offers)
        median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{size} tools: index {indexing:.1f} s, search {median:.2f} ms (p95 {p95:.2f})")
        if size == len(tools):
            print(f"  recall@5 {hits / len(queries):.1%}, {offered / len(queries):.1f} offers")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
