"""The limits that the kernel cannot hold alone, checked from outside while a worker runs."""

import contextlib
import os
import stat
import sys

from habilis.errors import CutOff
from habilis.sandbox.folders import Workspace, bytes_written
from habilis.sandbox.jobs import Limits

MAX_THREADS = 256


def check_disk(workspace: Workspace, limits: Limits, unlisted: int = 0) -> None:
    try:
        written = bytes_written(workspace) + unlisted
    except OSError as error:
        raise CutOff(f"the tool's files cannot be measured: {error.strerror}") from error
    if written > limits.disk_mb << 20:
        raise CutOff(f"the tool went past the disk limit of {limits.disk_mb} MB")


def check_running(pid: int, workspace: Workspace, limits: Limits) -> None:
    if sys.platform == "darwin":
        check_disk(workspace, limits)
        resident, threads = _task_info(pid)
        if resident > limits.memory_mb << 20:
            raise CutOff(f"the memory limit of {limits.memory_mb} MB was reached")
    else:
        check_disk(workspace, limits, _deleted_but_open(pid))
        threads = len(_listing(f"/proc/{pid}/task"))
    if threads > MAX_THREADS:
        raise CutOff(f"the tool went past the limit of {MAX_THREADS} threads")


def _listing(folder: str) -> list[str]:
    """Empty once the process has ended."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _deleted_but_open(pid: int) -> int:
    sizes = {}
    for descriptor in _listing(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            status = os.stat(f"/proc/{pid}/fd/{descriptor}")
            if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _task_info(pid: int) -> tuple[int, int]:
    """Resident bytes and threads, from macOS's `struct proc_taskinfo`."""
    import ctypes
    import struct

    layout, proc_pidtaskinfo = struct.Struct("6Q12i"), 4
    info = ctypes.create_string_buffer(layout.size)
    ctypes.CDLL(None).proc_pidinfo(pid, proc_pidtaskinfo, ctypes.c_uint64(0), info, layout.size)
    fields = layout.unpack(info.raw)
    return fields[1], fields[15]
