"""What tools need on systems other than this one, as far as that can be checked here."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from sandbox.support import tool

from habilis.errors import ToolError
from habilis.sandbox import Access, zygotes
from habilis.sandbox.worker.seatbelt import Seatbelt
from habilis.sandbox.worker.settings import Job

PROXIES = tool("""
    from urllib.request import getproxies_environment
    def proxies():
        return sorted(getproxies_environment())
""")
MOVE = tool("""
    import os, pathlib, shutil, tempfile
    def move(how: str):
        draft = pathlib.Path(tempfile.mkdtemp())
        (draft / "a.txt").write_text("new")
        os.mkdir("out")
        if how == "folder":
            draft.rename("out")
        elif how == "onto a folder":
            os.rename(draft / "a.txt", "out")
        else:
            pathlib.Path("out/a.txt").write_text("old")
            {"replace": os.replace, "move": shutil.move}[how](draft / "a.txt", "out/a.txt")
        return [os.listdir("out"), open("out/a.txt").read(), (draft / "a.txt").exists()]
""")


async def test_a_worker_always_has_a_proxy_variable(call):
    """With none, urllib asks macOS for its settings, which can crash a forked process."""
    assert await call(PROXIES) == ["no"]
    assert await call(PROXIES, Access(internal_hosts=("api.test",))) == ["http", "https"]


@pytest.fixture
def first_landlock(fresh, tmp_path, monkeypatch):
    """A sandbox whose workers take the kernel to have Landlock's ABI 1, as Linux 5.15 has."""
    copy = tmp_path / "habilis"
    shutil.copytree(Path(zygotes.__file__).parents[1], copy)
    with (copy / "sandbox/worker/landlock.py").open("a") as landlock:
        landlock.write("version = lambda: 1")
    monkeypatch.setattr(zygotes, "__file__", str(copy / "sandbox/zygotes.py"))
    return fresh


@pytest.mark.skipif(sys.platform != "linux", reason="about Landlock")
async def test_files_move_between_folders_under_the_first_landlock(call, first_landlock):
    assert "ABI 1" in await first_landlock.check()
    for how in "replace", "move", "folder":
        assert await call(MOVE, on=first_landlock, how=how) == [["a.txt"], "new", False]
    with pytest.raises(ToolError, match="IsADirectoryError"):
        await call(MOVE, on=first_landlock, how="onto a folder")


@pytest.mark.parametrize("folder", ["/opt/local/lib", "/opt/local/libexec/openssl3", "/nix/store"])
def test_the_seatbelt_profile_lets_python_load_macports_and_nix_libraries(monkeypatch, folder):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: path == folder)
        seatbelt = Seatbelt(SimpleNamespace(host_packages={}, environment="", certificates=""))
    rules = seatbelt.profile(Job(kind="call", inputs="/i", work="/w", home="/h")).splitlines()
    assert f'(allow file-read* file-map-executable (subpath "{folder}"))' in rules
