"""Each guard is shown to be needed: the same tool first succeeds in an ordinary process."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest
from sandbox.support import tool

from habilis.errors import ToolError
from habilis.sandbox import Access, Limits

linux = pytest.mark.skipif(sys.platform != "linux", reason="a Linux interface")
DENIED = "PermissionError"
NETWORKED = Access(hosts=("granted.test",))


def doing(statement):
    imports = "import os, pathlib, resource, socket, subprocess, sys, threading, time"
    return tool(f"{imports}\ndef act(target: str | int = ''):\n    {statement}")


@pytest.fixture(autouse=True)
async def the_next_call_works(call):
    yield
    assert await call(doing("return 1")) == 1


@pytest.fixture
def bystander():
    command = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"KEY": "k-123"}) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(
    "statement",
    [
        "open(target).read()",
        "os.listdir(os.path.dirname(target))",
        "open(target, 'a').write('x')",
        "open(target + '.new', 'w')",
        "os.open(target, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(target, 0)",
        "os.chmod(target, 0o777)",
        "os.utime(target, (0, 0))",
        "os.remove(target)",
        "os.rename(target, 'mine')",
        "os.link(target, 'mine')",
        "os.symlink(target, 'mine')",
        "os.mkfifo('mine')",
    ],
)
async def test_files_outside_are_out_of_reach(call, unconfined, tmp_path, statement):
    for name in ("open.txt", "guarded.txt"):
        (tmp_path / name).write_text("private")
    unconfined(doing(statement), target=str(tmp_path / "open.txt"))
    guarded = tmp_path / "guarded.txt"
    before = guarded.stat()
    with pytest.raises(ToolError, match=DENIED):
        await call(doing(statement), target=str(guarded))
    assert guarded.stat() == before


@pytest.mark.parametrize(
    "statement",
    [
        "open(target, 'w')",
        "os.remove(target)",
        "os.open(target, os.O_RDONLY | os.O_TRUNC)",
        "os.fchmod(os.open(target, os.O_RDONLY), 0o777)",
    ],
)
async def test_inputs_are_read_only(sandbox, unconfined, statement):
    with sandbox.workspace() as workspace:
        file = workspace.inputs / "data.csv"
        file.write_text("rows")
        unconfined(doing(statement), target=str(file))
        file.write_text("rows")
        with pytest.raises(ToolError, match=DENIED):
            await sandbox.call(doing(statement), {"target": str(file)}, workspace)
        assert file.read_text() == "rows"


async def test_the_home_and_other_workspaces_are_unreadable(fresh, call, unconfined, tmp_path):
    read = doing("return open(target).read()")
    with fresh.workspace() as other:
        for file in (tmp_path / "home" / "habilis.db", other.inputs / "a", other.work / "b"):
            file.write_text("private")
            assert unconfined(read, target=str(file)) == "private"
            with pytest.raises(ToolError, match=DENIED):
                await call(read, on=fresh, target=str(file))


async def test_a_call_leaves_nothing_for_the_next(call):
    mark = doing(
        "seen = [hasattr(os, 'mark'), os.listdir(), os.listdir(pathlib.Path.home())];"
        "os.mark = open('a', 'w'), open(pathlib.Path.home() / 'b', 'w'); return seen"
    )
    assert await call(mark) == await call(mark) == [False, [], []]


async def test_the_hosts_environment_is_absent(fresh, call, unconfined, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "k-123")
    read = doing("return os.environ.get('PROVIDER_KEY')")
    assert unconfined(read) == "k-123"
    assert await call(read, on=fresh) is None


@pytest.mark.parametrize("module", ["habilis", "aiohttp", "pytest", "pip"])
async def test_the_hosts_packages_are_absent(call, module):
    with pytest.raises(ToolError, match=f"No module named '{module}'"):
        await call(doing(f"import {module}"))


@linux
async def test_proc_is_unreadable(call, unconfined, bystander):
    read = doing("return open(f'/proc/{target}/environ').read()")
    assert "k-123" in unconfined(read, target=bystander.pid)
    for pid in (bystander.pid, os.getpid()):
        with pytest.raises(ToolError, match=DENIED):
            await call(read, target=pid)


@pytest.mark.parametrize(
    "statement",
    [
        "os.kill(target, 28)",
        pytest.param(
            "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, target)", marks=linux
        ),
        pytest.param("resource.prlimit(target, resource.RLIMIT_CORE, (0, 0))", marks=linux),
        pytest.param("os.setpriority(os.PRIO_PROCESS, target, 19)", marks=linux),
    ],
)
async def test_other_processes_are_out_of_reach(call, unconfined, bystander, statement):
    unconfined(doing(statement), target=bystander.pid)
    with pytest.raises(ToolError, match=DENIED):
        await call(doing(statement), target=bystander.pid)


@pytest.mark.parametrize(
    "statement",
    [
        "os.fork() or os._exit(0)",
        "subprocess.run(['true'])",
        "os.execv('/bin/echo', ['echo', 'null'])",
        pytest.param("os.setsid()", marks=linux),
    ],
)
async def test_no_process_can_be_started(call, unconfined, statement):
    unconfined(doing(statement))
    with pytest.raises(ToolError, match=DENIED):
        await call(doing(statement))


@pytest.mark.parametrize("access", [Access(), NETWORKED], ids=["offline", "networked"])
@pytest.mark.parametrize(
    ("family", "kind", "statement"),
    [
        ("INET", "STREAM", "socket.socket().connect({})"),
        ("INET", "DGRAM", "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {})"),
        ("UNIX", "STREAM", "socket.socket(socket.AF_UNIX).connect({})"),
        ("UNIX", "DGRAM", "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {})"),
        pytest.param(
            "abstract", "STREAM", "socket.socket(socket.AF_UNIX).connect({})", marks=linux
        ),
        pytest.param(
            "INET", "STREAM", "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {})", marks=linux
        ),
    ],
)
async def test_sockets_reach_nothing(call, unconfined, access, family, kind, statement):
    if "socketpair(type" in statement and sys.platform != "linux":
        pytest.skip("only Linux lets a connected datagram socket send elsewhere")
    with (
        socket.socket(
            socket.AF_INET if family == "INET" else socket.AF_UNIX, getattr(socket, f"SOCK_{kind}")
        ) as server,
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
    ):
        path = f"\0{folder}" if family == "abstract" else f"{folder}/s"
        server.bind(("127.0.0.1", 0) if family == "INET" else path)
        if kind == "STREAM":
            server.listen()
        receive = (
            (lambda: server.accept()[0].close()) if kind == "STREAM" else lambda: server.recv(1)
        )
        send = doing(statement.format(repr(server.getsockname())))
        unconfined(send)
        receive()
        if access.hosts and "socket().connect" in statement and sys.platform == "linux":
            await call(send, access)  # It is connected, but to the proxy.
        else:
            with pytest.raises(ToolError, match=DENIED):
                await call(send, access)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            receive()


async def test_a_networked_tool_cannot_listen(call, unconfined):
    listen = doing("socket.create_server(('127.0.0.1', 0))")
    unconfined(listen)
    with pytest.raises(ToolError, match=DENIED):
        await call(listen, NETWORKED)


@pytest.mark.parametrize(
    ("statement", "limits", "message"),
    [
        (
            "x = b'x' * (300 << 20); time.sleep(target)",
            Limits(memory_mb=200),
            "memory limit of 200",
        ),
        ("time.sleep(target)", Limits(seconds=0.2), "time limit of 0.2 s"),
        ("open('a', 'wb').write(bytes(3 << 20))", Limits(disk_mb=2), "disk limit of 2 MB"),
        (
            "[open(f'{n}', 'wb').write(bytes(1 << 20)) for n in range(3)]; time.sleep(target)",
            Limits(disk_mb=2),
            "disk limit of 2 MB",
        ),
        (
            "os.mkdir('d', 0o300); [open(f'd/{n}', 'wb').write(bytes(1 << 20)) for n in range(3)]",
            Limits(disk_mb=2),
            "disk limit of 2 MB",
        ),
        pytest.param(
            "import tempfile; kept = [tempfile.TemporaryFile() for _ in range(3)];"
            "[file.write(bytes(1 << 20)) for file in kept]; time.sleep(target)",
            Limits(disk_mb=2),
            "disk limit of 2 MB",
            marks=linux,
        ),
        ("return 'x' * (2 << 20)", Limits(result_mb=1), "larger than the limit of 1 MB"),
        (
            "threading.stack_size(1 << 18);"
            "[threading.Thread(target=time.sleep, args=[target]).start() for _ in range(300)];"
            "time.sleep(target)",
            Limits(),
            "limit of 256 threads",
        ),
    ],
)
async def test_limits_hold(call, unconfined, statement, limits, message):
    unconfined(doing(statement), target=0)
    with pytest.raises(ToolError, match=message):
        await call(doing(statement), limits=limits, target=30)


@linux
async def test_a_limit_cannot_be_raised(call):
    with pytest.raises(ToolError, match="not allowed to raise"):
        await call(doing("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"))


async def test_a_deep_and_locked_tree_is_refused_and_removed(sandbox):
    burrow = doing("[(os.mkdir('d' * 9, 0o300), os.chdir('d' * 9)) for _ in range(1500)]")
    with sandbox.workspace() as workspace, pytest.raises(ToolError, match="32 deep"):
        await sandbox.call(burrow, {}, workspace)
    assert not workspace.root.exists()


async def test_the_host_can_read_whatever_a_tool_leaves(sandbox):
    hide = doing("os.write(os.open('a', os.O_CREAT | os.O_WRONLY, 0), b'x'); os.mkdir('d', 0)")
    with sandbox.workspace() as workspace:
        await sandbox.call(hide, {}, workspace)
        assert (workspace.work / "a").stat().st_mode & 0o777 == 0o600
        assert (workspace.work / "d").stat().st_mode & 0o777 == 0o700
