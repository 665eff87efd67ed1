"""The library under any order of changes, many writers, a crash and a full disk."""

import random
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from library.stock import fix, value
from msgspec.structs import replace
from samples import RIGHT, TESTS, add, direct, fenced, runtime

from habilis import UsageError
from habilis.agent.runtime import Runtime
from habilis.errors import StoreError
from habilis.library.twins import compare
from habilis.settings import load_settings
from habilis.upkeep import moves, tidying
from habilis.upkeep.exporting import export
from habilis.upkeep.importing import import_folder

NAMES = ["alpha", "beta", "gamma"]


def times(name, factor, limit=2):
    """Right below `limit`. A repair moves the limit up by one."""
    body = f"n * {factor} if n <= {limit} else 0"
    return f'def {name}(n: int) -> int:\n    """Multiply."""\n    return {body}\n'


def times_tests(name, factor, *inputs):
    cases = (f"def test_{n}():\n    assert {name}({n}) == {n * factor}\n" for n in inputs)
    return "\n".join([f"from {name} import {name}", *cases])


class Machine:
    """Each step is a thing that the person may do. `past` is what each undo must bring back."""

    def __init__(self, seed, team):
        self.random, self.team, self.runtime = random.Random(seed), team, runtime()
        self.library = self.runtime.library
        self.seen, self.past, self.passing, self.taken = {}, [], set(), set()

    async def add(self, name):
        factor = self.random.choice([2, 2, 2, 3])
        order = {"source": times(name, factor), "tests": times_tests(name, factor, 1, 2)}
        await direct("add_tool", order | {"name": name, "replace": self.random.random() < 0.3})

    async def fix(self, name):
        version = await self.library.require(name)
        words = version.source.split()
        factor, limit = int(words[words.index("*") + 1]), int(words[-3]) + 1
        staff = {
            "writer": [fenced(times(name, factor, limit))],
            "examiner": [fenced(times_tests(name, factor, limit))],
        }
        result = await self.team(fix(name=name), "ok", **staff).agent.run("go")
        assert result.calls[0].error is None

    async def merge(self, name):
        await tidying.apply(self.library, await tidying.survey(self.library))

    async def archive(self, name):
        await moves.archive(self.library, name)

    async def remove(self, name):
        await moves.remove(self.library, name)

    async def restore(self, name):
        await moves.restore(self.library, name)

    async def rollback(self, name):
        await moves.rollback(self.library, name)

    async def undo(self, name):
        await moves.undo(self.library)
        assert await self.standings() == self.past.pop()
        self.taken.add("undo")

    async def export(self, name):
        place = f"copy{self.random.getrandbits(32)}"
        await export(self.library, Path(place))
        copy = Runtime.of(load_settings(toolset=place))
        copy.library.sandbox = self.library.sandbox  # Its workers are warm.
        await import_folder(copy, Path(place))
        kept = [*await self.library.all(), *await self.library.all("archived")]
        assert {(v.source, v.tests) for v in await copy.library.all()} == {
            (v.source, v.tests) for v in kept
        }
        self.taken.add("export")

    async def standings(self):
        return {n: entry.standing for n in NAMES if (entry := await self.library.holder(n))}

    async def step(self, action):
        before = await self.standings()
        with suppress(UsageError):
            await getattr(self, action)(self.random.choice(NAMES))
        if action != "undo" and await self.standings() != before:
            self.past.append(before)
            self.taken.add(action)
        await self.check()

    async def check(self):
        stored = {(n, v.number): v for n in NAMES for v in await self.library.versions(n)}
        assert self.seen.items() <= stored.items()
        self.seen = stored
        active = await self.library.all()
        offered = {offer.name for offer in await self.library.search("multiply", 5)}
        assert offered == {version.name for version in active}
        for name, standing in (await self.standings()).items():
            own = runs = stored[name, standing.version]
            while survivor := (await self.library.holder(runs.name)).standing.survivor:
                runs = (await self.library.holder(survivor)).version
            if (key := (name, own.number, runs.name, runs.number)) not in self.passing:
                assert (await compare(self.library, runs, own)).passed
                self.passing.add(key)


ACTIONS = [
    "add",
    "add",
    "fix",
    "merge",
    "merge",
    "archive",
    "remove",
    "restore",
    "rollback",
    "rollback",
    "undo",
    "undo",
    "export",
]


@pytest.mark.parametrize("seed", [2, 4, 5])
async def test_no_version_is_lost_and_every_name_passes_its_tests(team, seed):
    machine = Machine(seed, team)
    for action in ["add"] * 4 + machine.random.sample(ACTIONS * 3, len(ACTIONS) * 3):
        await machine.step(action)
    assert machine.taken == set(ACTIONS), "This seed no longer exercises every kind of change."
    while machine.past:
        await machine.step("undo")
    assert await machine.standings() == {}


WRITER = """
import asyncio, itertools, os, signal, sys
from habilis.agent.runtime import Runtime
from habilis.errors import NotAdmitted
from habilis.library import Origin, Version, standing
from habilis.settings import load_settings
from habilis.transcript import ToolSpec

library, me = Runtime.of(load_settings()).library, sys.argv[1]

def version(name, source):
    spec = ToolSpec(name, "A tool.", {"type": "object"})
    return Version(spec=spec, source=source, origin=Origin("person", 0))

async def compete():
    print(flush=True)
    sys.stdin.readline()
    for n in range(10):
        await library.store(version(f"own_{me}_{n}", me))
        try:
            await library.store(version(f"wanted_{n}", me))
            print(n, flush=True)
        except NotAdmitted:
            pass
        while True:
            last = await library.find("tally")
            try:
                await library.store(version("tally", (last.source if last else "") + me), last)
                break
            except NotAdmitted:
                pass
        await library.search("wanted", 5)

async def crash():
    # By then the version, the log and the standing are all written, and none is committed.
    standing.mark_changed = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    await library.store(version("is_leap", "#" * 5_000_000), await library.find("is_leap"))

asyncio.run(crash() if me == "crash" else compete())
"""


def assert_sound(home):
    with closing(sqlite3.connect(home / "habilis.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        counts = "SELECT (SELECT count(*) FROM versions), (SELECT count(*) FROM changes)"
        versions, changes = database.execute(counts).fetchone()
        assert versions == changes


async def test_eight_processes_write_to_one_new_library(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        writers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WRITER, str(n)], **pipes))
            for n in range(8)
        ]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        won = [
            (n, str(me)) for me, writer in enumerate(writers) for n in writer.stdout.read().split()
        ]
    assert [writer.returncode for writer in writers] == [0] * 8
    library = runtime().library
    assert sorted(won) == [(str(n), (await library.find(f"wanted_{n}")).source) for n in range(10)]
    assert sorted((await library.find("tally")).source) == sorted("01234567" * 10)
    assert len(await library.all()) == 91
    assert len(await library.search("wanted", 20)) == 10
    assert_sound(home)


async def test_kill_9_in_mid_write_leaves_the_tool_as_it_was(home):
    await add("is_leap", RIGHT, TESTS)
    assert subprocess.run([sys.executable, "-c", WRITER, "crash"]).returncode == -signal.SIGKILL
    assert (home / "habilis.db-wal").stat().st_size > 2_000_000, "It had begun to write."
    assert_sound(home)
    assert await value("is_leap", year=1900) is False
    assert (await add("is_leap", RIGHT + "# Changed.")).calls[0].result["version"] == 2


async def test_a_full_database_gives_a_clear_error_and_stays_sound(home):
    library = runtime().library
    await add("is_leap", RIGHT, TESTS)
    version = await library.find("is_leap")
    await library.database.read("PRAGMA max_page_count = 1")  # No further page can be added.
    with pytest.raises(StoreError, match=r"habilis\.db: database or disk is full"):
        await library.store(replace(version, source="#" * 100_000), version)
    assert await library.versions("is_leap") == [version]
    assert_sound(home)
    await library.database.read("PRAGMA max_page_count = 100000")
    assert (await library.store(version, version)).number == 2


async def test_a_disk_that_takes_no_more_ends_the_command_with_one_line(home):
    await add("is_leap", RIGHT, TESTS)
    await runtime().database.scrub()
    Path("is_leap.py").write_text(RIGHT + "#" * 150_000)
    done = subprocess.run(
        [sys.executable, "-m", "habilis", "tools", "add", "is_leap.py"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Cannot use the database" in done.stderr and "disk" in done.stderr
    assert_sound(home)
    assert await value("is_leap", year=1900) is False
