"""The library under many writers, a crash and a full disk."""

import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from library.stock import value
from msgspec.structs import replace
from samples import RIGHT, TESTS, add, runtime

from habilis.errors import StoreError

WRITER = """
import asyncio, itertools, os, signal, sys
from habilis.api.runtime import Runtime
from habilis.errors import NotAdmitted
from habilis.library import Origin, Version, store
from habilis.settings import load_settings
from habilis.transcript import ToolSpec

library, me = Runtime(load_settings()).toolset, sys.argv[1]

def version(name, source):
    spec = ToolSpec(name, "A tool.", {"type": "object"})
    return Version(spec=spec, source=source, origin=Origin("person", 0))

async def compete():
    print(flush=True)
    sys.stdin.readline()
    for n in range(10):
        await library.save(version(f"own_{me}_{n}", me))
        try:
            await library.save(version(f"wanted_{n}", me))
            print(n, flush=True)
        except NotAdmitted:
            pass
        while True:
            last = await library.store.find("tally")
            try:
                await library.save(version("tally", (last.source if last else "") + me), last)
                break
            except NotAdmitted:
                pass
        await library.search("wanted", 5)

async def crash():
    # By then the version, the log and the standing are all written, and none is committed.
    store.mark_changed = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    await library.save(version("is_leap", "#" * 5_000_000), await library.store.find("is_leap"))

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
    library = runtime().toolset
    assert sorted(won) == [
        (str(n), (await library.store.find(f"wanted_{n}")).source) for n in range(10)
    ]
    assert sorted((await library.store.find("tally")).source) == sorted("01234567" * 10)
    assert len(await library.store.all()) == 91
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
    library = runtime().toolset
    await add("is_leap", RIGHT, TESTS)
    version = await library.store.find("is_leap")
    await library.database.read("PRAGMA max_page_count = 1")  # No further page can be added.
    with pytest.raises(StoreError, match=r"habilis\.db: database or disk is full"):
        await library.save(replace(version, source="#" * 100_000), version)
    assert await library.store.versions("is_leap") == [version]
    assert_sound(home)
    await library.database.read("PRAGMA max_page_count = 100000")
    assert (await library.save(version, version)).number == 2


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
