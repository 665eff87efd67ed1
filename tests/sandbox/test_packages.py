"""Locking and installing, against an index of tiny wheels that each test makes."""

import asyncio
import os
import shutil
import zipfile

import pytest
from sandbox.support import QuietHandler, serving, tool

from habilis.errors import Outage, PackageError, ToolError
from habilis.sandbox import Access, Limits, Sandbox

VERSION = "import alpha\ndef version(): return alpha.VERSION"


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "index"
    monkeypatch.setenv("UV_DEFAULT_INDEX", folder.as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    publish(folder, "alpha", "1.0")
    publish(folder, "alpha", "2.0", "Requires-Dist: beta\n")
    publish(folder, "beta", "1.0")
    return folder


def publish(index, name, version, metadata="", files=None):
    (index / name).mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    } | (files or {})
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(index / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    list_files(index / name)


def list_files(project):
    links = (f'<a href="{file.name}">{file.name}</a>' for file in project.glob("*-*"))
    (project / "index.html").write_text("".join(links))


async def test_each_tool_sees_its_own_lock(index, fresh, call):
    progress = []
    new = await fresh.lock(["alpha[extra] >=1, <3"], progress.append)
    old = await fresh.lock(["alpha<2"], progress.append)
    assert (new, old) == ("alpha==2.0\nbeta==1.0\n", "alpha==1.0\n")
    assert "Installing alpha==2.0, beta==1.0" in progress
    assert [await call(tool(VERSION, lock), on=fresh) for lock in (new, old)] == ["2.0", "1.0"]
    with pytest.raises(ToolError, match="No module named 'beta'"):
        await call(tool("import beta\ndef f(): pass", old), on=fresh)
    with pytest.raises(ToolError, match="PermissionError"):
        await call(tool("import alpha\ndef f(): open(alpha.__file__, 'w')", old), on=fresh)
    tests = "from version import version\ndef test_it(): assert version() == '1.0'"
    assert (await fresh.test(tool(VERSION, old), tests)).passed


async def test_a_missing_environment_is_rebuilt_once(index, fresh, call, tmp_path):
    cache, program = tmp_path / "home" / "cache", tool(VERSION, "alpha==1.0\n")
    assert await call(program, on=fresh) == "1.0"
    shutil.rmtree(cache / "environments")
    progress = []
    await asyncio.gather(*(Sandbox(cache).prepare(program.lock, progress.append) for _ in range(3)))
    assert progress.count("Installing alpha==1.0") == 1
    assert await call(program, on=fresh) == "1.0"


async def test_a_packages_start_up_code_is_confined_too(index, fresh, call, tmp_path):
    with serving(QuietHandler) as server, fresh.workspace() as other:
        (other.inputs / "a").write_text("private")
        probe = f"""
import socket
def attempt(action):
    try: action()
    except OSError: return "denied"
VERSION = [
    attempt(lambda: open({str(tmp_path / "mark")!r}, "w")),
    attempt(lambda: open({str(other.inputs / "a")!r})),
    attempt(lambda: socket.socket().connect(("127.0.0.1", {server.port}))),
]"""
        publish(index, "alpha", "3.0", files={"alpha.py": probe, "alpha.pth": "import alpha"})
        program = tool("import sys\ndef f(): return sys.modules['alpha'].VERSION", "alpha==3.0\n")
        assert await call(program, Access(hosts=("api.test",)), on=fresh) == ["denied"] * 3
    assert not (tmp_path / "mark").exists()


async def test_a_package_that_crashes_or_hangs_on_import_is_an_error(index, fresh, call):
    publish(index, "alpha", "3.0", files={"alpha.py": "import os; os._exit(7)"})
    publish(index, "alpha", "4.0", files={"alpha.py": "while True: pass"})
    with pytest.raises(ToolError, match="exited with status 7"):
        await call(tool(VERSION, "alpha==3.0\n"), on=fresh)
    with pytest.raises(ToolError, match="time limit"):
        await call(tool(VERSION, "alpha==4.0\n"), limits=Limits(seconds=0.5), on=fresh)


@pytest.mark.parametrize(
    "requirement",
    [
        "alpha @ file:///alpha.whl",
        "git+file:///alpha",
        "./alpha",
        "alpha.tar.gz",
        "alpha-1.0-py3-none-any.whl",
        "-e .",
        "alpha\n--no-binary :all:",
        "alpha; python_version > '3'",
        "",
    ],
)
async def test_only_plain_names_are_accepted(index, fresh, requirement):
    with pytest.raises(PackageError, match="not a plain package name"):
        await fresh.lock([requirement], print)
    with pytest.raises(PackageError, match="lock is damaged"):
        await fresh.prepare(requirement or "alpha", print)


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("absent", "absent was not found"),
        ("alpha>9", "alpha"),
        ("alpha>1.x", "1.x"),
        ("source", "wheel"),
    ],
)
async def test_what_cannot_be_had_is_the_writers_fault(index, fresh, requirement, message):
    (index / "source").mkdir()
    (index / "source" / "source-1.0.tar.gz").touch()
    list_files(index / "source")
    with pytest.raises(PackageError, match=message):
        await fresh.lock([requirement], print)


@pytest.mark.parametrize("status", [401, 503])
async def test_a_failing_index_is_an_outage(index, fresh, monkeypatch, status):
    class Failing(QuietHandler):
        def do_GET(self):
            self.reply(status)

    with serving(Failing) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:hunter2@127.0.0.1:{server.port}")
        with pytest.raises(Outage, match=str(status)) as raised:
            await fresh.lock(["alpha"], print)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pip/pip.conf", "[global]\nindex-url = {}"),
        ("uv/uv.toml", "[[index]]\nurl = '{}'\ndefault = true"),
    ],
)
async def test_the_users_index_is_used_and_a_projects_is_not(
    index, fresh, tmp_path, monkeypatch, file, text
):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    # Should the setting be missed, no other index may be tried.
    monkeypatch.setenv("UV_OFFLINE", "1")
    (config := tmp_path / "config" / file).parent.mkdir(parents=True)
    config.write_text(text.format(index.as_uri()))
    publish(tmp_path / "planted", "beta", "6.0")
    (tmp_path / "uv.toml").write_text(f"[[index]]\nurl = '{(tmp_path / 'planted').as_uri()}'")
    monkeypatch.chdir(tmp_path)
    assert await fresh.lock(["beta"], print) == "beta==1.0\n"


async def test_pips_extra_index_adds_to_its_main_one(index, fresh, tmp_path, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("UV_OFFLINE", "1")
    publish(extra := tmp_path / "extra", "beta", "0.1")
    publish(extra, "gamma", "1.0")
    monkeypatch.setenv("PIP_INDEX_URL", index.as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{extra.as_uri()} {(tmp_path / 'gone').as_uri()}")
    assert await fresh.lock(["beta>=1", "gamma"], print) == "beta==1.0\ngamma==1.0\n"
