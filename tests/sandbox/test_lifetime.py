import asyncio
import contextlib
import gc
import os
import signal
import subprocess
import sys

import pytest
from sandbox.support import eventually, is_alive, tool

from habilis.errors import SandboxUnavailable, ToolError
from habilis.sandbox import Access, Limits, Sandbox
from habilis.sandbox.zygotes import MAX_IDLE

ZYGOTE = tool("import os\ndef zygote(): return os.getppid()")
SPIN = tool("""
    import os
    def spin():
        with open("draft", "w") as file:
            print(os.getpid(), os.getppid(), file=file)
        os.rename("draft", "pids")
        while True: pass
""")
HOST = """
import asyncio, pathlib, sys
from habilis.sandbox import Program, Sandbox
sandbox = Sandbox(pathlib.Path(sys.argv[1]))
with sandbox.workspace() as workspace:
    print(workspace.work, flush=True)
    asyncio.run(sandbox.call(Program("spin", sys.argv[2]), {}, workspace))
"""


def pids_in(work):
    file = os.path.join(work, "pids")
    eventually(lambda: os.path.exists(file))
    with open(file) as pids:
        return [int(pid) for pid in pids.read().split()]


async def test_nothing_starts_until_it_is_used(fresh, tmp_path):
    assert not (tmp_path / "home").exists()
    assert ("Landlock" if sys.platform == "linux" else "Seatbelt") in await fresh.check()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_host(fresh, tmp_path, ending):
    cache = tmp_path / "home" / "cache"
    command = [sys.executable, "-c", HOST, cache, SPIN.source]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as host:
        try:
            work = host.stdout.readline().decode().strip()
            pids = pids_in(work)
            with Sandbox(cache).workspace():
                assert os.path.exists(work), "a living host's files are not leftovers"
            assert all(map(is_alive, pids))
        finally:
            host.send_signal(ending)
    eventually(lambda: not any(map(is_alive, pids)))
    with fresh.workspace():
        assert len([entry for entry in (cache / "scratch").iterdir() if entry.is_dir()]) == 1


async def test_cancelling_kills_the_call(sandbox):
    with sandbox.workspace() as workspace:
        task = asyncio.create_task(sandbox.call(SPIN, {}, workspace))
        worker, zygote = await asyncio.to_thread(pids_in, workspace.work)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (is_alive(worker), is_alive(zygote)) == (False, True)


async def test_a_zygote_outlives_the_thread_that_started_it(fresh, call):
    first = await asyncio.to_thread(lambda: asyncio.run(call(ZYGOTE, on=fresh)))
    await asyncio.get_running_loop().shutdown_default_executor()
    assert await call(ZYGOTE, on=fresh) == first


async def test_a_dead_zygote_is_replaced(fresh, call):
    first = await call(ZYGOTE, on=fresh)
    os.killpg(first, signal.SIGKILL)
    assert await call(ZYGOTE, on=fresh) != first


async def test_idle_zygotes_are_bounded_and_end_with_their_sandbox(call, tmp_path):
    own = Sandbox(tmp_path)
    sizes = range(500, 502 + MAX_IDLE)
    pids = [await call(ZYGOTE, limits=Limits(memory_mb=size), on=own) for size in sizes]
    assert [is_alive(pid) for pid in pids] == [False] * 2 + [True] * MAX_IDLE
    del own
    gc.collect()
    assert not any(map(is_alive, pids))


async def test_calls_leak_no_descriptor_or_folder(fresh, call, tmp_path):
    async def round_of_calls():
        for access in (Access(), Access(hosts=("api.test",))):
            for body in ("pass", "1 / 0", "import os; os._exit(1)"):
                with contextlib.suppress(ToolError):
                    await call(tool(f"def f(): {body}"), access, on=fresh)
        return len(os.listdir("/dev/fd")), len(list(tmp_path.rglob("*")))

    gc.collect()
    assert await round_of_calls() == await round_of_calls() == await round_of_calls()


async def test_every_way_in_refuses_where_there_is_no_sandbox(fresh, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    for attempt in (
        fresh.check(),
        fresh.describe(ZYGOTE),
        fresh.test(ZYGOTE, ""),
        fresh.lock(["alpha"], print),
    ):
        with pytest.raises(SandboxUnavailable, match="WSL2"):
            await attempt


def test_it_imports_without_unix_modules():
    hide = "import sys; sys.modules.update(fcntl=None, resource=None); import habilis.sandbox"
    assert subprocess.run([sys.executable, "-c", hide]).returncode == 0
