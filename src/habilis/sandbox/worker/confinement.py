"""What confinement means on every platform: what stays readable, and the proof that it holds."""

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
    description: str
    confines_zygote: bool

    def enter_zygote(self) -> None: ...

    def prepare_worker(self) -> list[int]:
        """Do what needs no job, ahead of time. Returns descriptors to hand to the host."""

    def enter_worker(self, job: Job) -> None: ...


def readable(settings: Settings, system: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """What exists of Python and the system, and what was given to this zygote in particular."""
    # conda's Python looks for time zones under its own prefix.
    own = [os.path.join(sys.base_prefix, folder) for folder in ("lib", "share/zoneinfo")]
    shared = [*sys.path, *own, *system, *_SHARED_DATA]
    given = [*settings.borrowed.values(), settings.environment, settings.certificates]
    found = {os.path.realpath(path) for path in shared if os.path.exists(path)}
    outermost = [path for path in found if not any(is_beneath(path, each) for each in found)]
    return outermost, [os.path.realpath(path) for path in given if path]


def site_packages() -> list[str]:
    """The interpreter's own packages lie inside the standard library but are no part of it."""
    return [os.path.realpath(path) for path in site.getsitepackages([sys.base_prefix])]


def is_beneath(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def prove_zygote(settings: Settings) -> None:
    _must_fail(
        "read the Habilis home. Keep HABILIS_HOME outside the system's and Python's own folders",
        lambda: os.close(os.open(settings.canary, os.O_RDONLY)),
    )
    _must_fail(
        "signal other processes. Use a standard kernel, or a virtual machine that runs one",
        lambda: os.kill(os.getppid(), 0),
    )


def prove_worker(settings: Settings) -> None:
    """Cheap enough to run before every job."""
    prove_zygote(settings)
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
