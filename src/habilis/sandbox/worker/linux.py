"""Confine a process on Linux: no capabilities, Landlock and seccomp."""

import os
import struct
import sys

from habilis.sandbox.worker import compat, landlock, libc, seccomp
from habilis.sandbox.worker.confinement import Unconfined, is_beneath, readable_paths, site_packages
from habilis.sandbox.worker.settings import Job, Settings

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache")
_PACKAGE_STORES = ("/nix/store", "/home/linuxbrew/.linuxbrew/Cellar")
_PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522


class LinuxConfinement:
    """The `Confinement` for Linux. Raises Unconfined if this machine cannot provide it."""

    confines_zygote = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._machine = os.uname().machine
        if self._machine not in seccomp.MACHINES or sys.maxsize < 2**32:
            raise Unconfined(
                f"there is no system call filter for this Python on {self._machine}. "
                "Use a 64-bit Python on x86-64 or aarch64"
            )
        try:
            self._abi = landlock.version()
        except OSError as error:
            raise Unconfined(
                f"this kernel offers no Landlock ({error.strerror}). Use Linux 5.13 or later with "
                "landlock in its lsm= boot option; in a container, use Docker 23 or later, "
                "without gVisor. On a Mac, where a container's kernel may lack it, run Habilis "
                "outside the container"
            ) from error
        self._shared, self._given = readable_paths(settings, _SYSTEM + _PACKAGE_STORES)
        self._worker_filter = seccomp.worker_filter(self._machine, settings.networked)
        self.description = f"Landlock (ABI {self._abi}), seccomp and rlimits on {self._machine}"

    def enter_zygote(self) -> None:
        rules = self._ruleset(self._given)
        for path in self._shared:
            _allow_reading(rules, path, site_packages())
        rules.allow(self._settings.home, landlock.WRITE)
        rules.allow(self._settings.calls, landlock.WRITE)
        libc.call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
        libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        rules.enforce()
        seccomp.install(seccomp.zygote_filter(self._machine, self._settings.networked))

    def prepare_worker(self) -> list[int]:
        self._worker_rules = self._ruleset([*self._shared, *self._given, self._settings.home])
        networked = self._settings.networked
        try:
            listener = seccomp.install(self._worker_filter, listen=networked)
        except OSError as error:
            raise Unconfined(
                f"the kernel refused a seccomp filter ({error.strerror}). Under WSL2, set "
                "networkingMode=nat in .wslconfig; elsewhere, run outside the enclosing sandbox"
            ) from error
        return [listener] if networked else []

    def enter_worker(self, job: Job) -> None:
        self._worker_rules.allow(job.inputs, landlock.READ)
        self._worker_rules.allow(job.work, landlock.WRITE)
        self._worker_rules.allow(job.home, landlock.WRITE)
        self._worker_rules.enforce()
        if self._abi == 1:
            compat.patch_rename()

    def _ruleset(self, to_read: list[str]) -> landlock.Ruleset:
        rules = landlock.Ruleset(self._abi)
        rules.allow(os.devnull, landlock.WRITE)
        for path in to_read:
            rules.allow(path, landlock.READ)
        return rules


def _allow_reading(rules: landlock.Ruleset, path: str, hidden: list[str]) -> None:
    """Allow reading `path`, except for the `hidden` folders beneath it.

    Landlock cannot leave out a subfolder, so its siblings are allowed one by one.
    """
    if path in hidden:
        return
    if not any(is_beneath(folder, path) for folder in hidden):
        rules.allow(path, landlock.READ)
        return
    rules.allow(path, landlock.LIST)
    for entry in os.scandir(path):
        if not entry.is_symlink():
            _allow_reading(rules, entry.path, hidden)
