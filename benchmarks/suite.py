"""Run benchmarks one after another, and print Markdown: scripts/bench [NAME...]

The exit status is 1 if one of them fails or misses a target.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SEARCH_DATA = HERE.parents[1] / "shared/data/toolsearch"
COMMANDS = {
    "sandbox": ["sandbox.py"],
    "search": ["search.py", SEARCH_DATA],
    "plans": ["plans.py"],
    "bots": ["bots.py"],
    "mcp_call": ["mcp_call.py"],
    "server": ["server.py"],
    "workers": ["workers.py"],
    "ways_in": ["ways_in.py"],
    "peers": ["peers/run.py"],
}
PRINT_MARKDOWN = {"ways_in", "peers"}


def obstacle(name: str) -> str | None:
    if name == "search" and not SEARCH_DATA.exists():
        return "the outside data ../shared/data/toolsearch is not here"
    if name == "workers" and not os.environ.get("HABILIS_TEST_DATABASE_URL"):
        return "it needs PostgreSQL. Run `.ci/postgres scripts/bench`"
    if name in ("sandbox", "workers", "peers") and sys.platform != "linux":
        return "it reads Linux's /proc"
    return None


def run(name: str) -> bool:
    print(f"\n## {name}\n")
    if why := obstacle(name):
        print(f"Skipped: {why}.")
        return True
    script, *arguments = COMMANDS[name]
    fence = "" if name in PRINT_MARKDOWN else "```\n"
    # The person's own database, servers and models must take no part.
    env = {k: v for k, v in os.environ.items() if not k.startswith("HABILIS_") or "_TEST_" in k}
    print(fence, end="", flush=True)
    began, load = time.perf_counter(), os.getloadavg()[0]
    status = subprocess.call([sys.executable, HERE / script, *arguments], env=env)
    verdict = " **It failed or missed a target.**" if status else ""
    print(f"{fence}\nTook {time.perf_counter() - began:.0f} s, from load {load:.1f}.{verdict}")
    return not status


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(COMMANDS))
    names = parser.parse_args().names or COMMANDS
    if unknown := [name for name in names if name not in COMMANDS]:
        parser.error(f"no benchmark is named {unknown[0]}. There are {', '.join(COMMANDS)}.")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"# Benchmarks\n\n{machine}, Python {platform.python_version()}.")
    sys.exit(sum(not run(name) for name in names) > 0)
