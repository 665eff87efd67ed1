"""Hold what all platforms share: the paths that stay readable, and the self-test of confinement."""

import _socket
import os
import site
import sys
from collections.abc import Callable
from typing import Protocol

from habilis.sandbox.worker.settings import Job, Settings

_SHARED_DATA = (
    "/dev/urandom",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/apache2/mime.types",
    "/etc/httpd/mime.types",
    "/etc/httpd/conf/mime.types",
    "/usr/local/etc/mime.types",
    "/usr/share/zoneinfo",
    "/usr/share/fonts",
    "/usr/local/share/fonts",
)


class Unconfined(Exception):
    """Confinement does not hold. The message has the reason and the remedy."""


class Confinement(Protocol):
    """One platform's way to confine a zygote and its workers."""

    description: str
    confines_zygote: bool

    def enter_zygote(self) -> None:
        """Confine the zygote, where the platform allows that."""

    def prepare_worker(self) -> list[int]:
        """Do what needs no job, ahead of time. Return descriptors to pass to the host."""

    def enter_worker(self, job: Job) -> None:
        """Confine the worker to the job's workspace."""


def readable_paths(settings: Settings, system: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Return the existing Python and system paths, and those given to this zygote alone."""
    # conda's Python looks for time zones under its own prefix.
    python_folders = [os.path.join(sys.base_prefix, folder) for folder in ("lib", "share/zoneinfo")]
    shared = [*sys.path, *python_folders, *system, *_SHARED_DATA]
    given = [*settings.host_packages.values(), settings.environment, settings.certificates]
    found = {os.path.realpath(path) for path in shared if os.path.exists(path)}
    outermost = [path for path in found if not any(is_beneath(path, other) for other in found)]
    return outermost, [os.path.realpath(path) for path in given if path]


def site_packages() -> list[str]:
    """Return the interpreter's package folders, which lie inside the standard library's."""
    return [os.path.realpath(path) for path in site.getsitepackages([sys.base_prefix])]


def is_beneath(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def verify_zygote(settings: Settings) -> None:
    """Raise Unconfined if this process can read the Habilis home or signal its parent."""
    _must_fail(
        "read the Habilis home. Keep HABILIS_HOME outside the system's and Python's own folders",
        lambda: os.close(os.open(settings.canary, os.O_RDONLY)),
    )
    _must_fail(
        "signal other processes. Use a standard kernel, or a virtual machine that runs one",
        lambda: os.kill(os.getppid(), 0),
    )


def verify_worker(settings: Settings) -> None:
    """Raise Unconfined unless the worker is confined. This is cheap enough for every job."""
    verify_zygote(settings)
    remedy = "Use a standard kernel, or a virtual machine that runs one"
    _must_fail(f"see other calls' files. {remedy}", lambda: os.listdir(settings.calls))
    _must_fail(f"use the network. {remedy}", _bind_udp)


def _bind_udp() -> None:
    probe = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        probe.bind(("127.0.0.1", 0))
    finally:
        probe.close()


def _must_fail(what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except PermissionError:
        return
    raise Unconfined(f"a confined process could still {what}")
