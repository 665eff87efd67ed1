"""Patch the standard library so that ordinary code works in a worker. Nothing here is a guard."""

import _socket
import errno
import os
import shutil
import sys
from typing import Any

from habilis.sandbox.worker.confinement import is_beneath
from habilis.sandbox.worker.settings import Job, Settings
from habilis.sandbox.worker.tool import Send

_getaddrinfo = _socket.getaddrinfo
_rename = os.rename


def patch_libraries(settings: Settings, send: Send) -> None:
    """Patch what would fail confusingly under confinement, or repeat in every fork."""

    def getaddrinfo_or_explain(host: Any, *rest: Any, **named: Any) -> Any:
        """Say why no name resolves here. The C library's own error would look like an outage."""
        name = os.fsdecode(host or "")
        if not settings.networked:
            send("refused", name[:255])
            raise _socket.gaierror(_socket.EAI_FAIL, f"no network here, so no way to {name}")
        if name != "127.0.0.1":
            advice = "use a client that honours HTTPS_PROXY, such as urllib, requests or httpx"
            raise _socket.gaierror(_socket.EAI_FAIL, f"{name} cannot be dialled directly: {advice}")
        return _getaddrinfo(host, *rest, **named)

    _socket.getaddrinfo = getaddrinfo_or_explain
    # Modes and times cannot be set, and that should not fail a copy.
    shutil.copymode = shutil.copystat = lambda *paths, **options: None
    # Every fork would otherwise draw the same numbers.
    if random := sys.modules.get("numpy.random"):
        random.seed()


def enter_workspace(job: Job) -> None:
    """Change to the job's working folder, and set its environment variables."""
    os.chdir(job.work)
    os.environ.update(job.variables, HOME=job.home, TMPDIR=job.home, MPLCONFIGDIR=job.home)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = job.home


def patch_rename() -> None:
    """Make `os.rename` and `os.replace` copy and delete where they are refused.

    Before Linux 5.19, Landlock refuses a rename between folders with EXDEV.
    """
    os.rename = os.replace = _rename_or_copy


def _rename_or_copy(src: Any, dst: Any, **descriptors: Any) -> None:
    try:
        return _rename(src, dst, **descriptors)
    except OSError as error:
        if error.errno != errno.EXDEV or descriptors:
            raise
    source, target = os.fsdecode(src), os.path.abspath(os.fsdecode(dst))
    if is_beneath(target, os.path.abspath(source)):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), src, None, dst)
    # A copy beside the target can be renamed, so the target is still replaced whole or not at all.
    staged = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}")
    try:
        (shutil.copytree if os.path.isdir(source) else shutil.copyfile)(source, staged)
        _rename(staged, target)
    finally:
        _remove_path(staged)
    return _remove_path(source)


def _remove_path(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.unlink(path)
