"""Run the process that forks workers. It never sees a job, so no tool can leave anything in it."""

import _socket
import contextlib
import gc
import os
import resource
import select
import signal
import site
import struct
import sys
from typing import Any, NoReturn

from habilis.sandbox.worker.confinement import Confinement, Unconfined, verify_zygote
from habilis.sandbox.worker.lifecycle import Channel, Handler, load_handlers, refuse, serve
from habilis.sandbox.worker.settings import Settings

_OPEN_FILES = 1024


class Zygote:
    """Confines itself, and then forks a worker for each of the host's requests.

    Each request brings two sockets: the worker's channel, and one for its pid and exit code.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = Settings(**settings)
        self._handlers: dict[str, Handler] = load_handlers(self._settings)
        self._workers: dict[int, int] = {}
        self._tried: set[str] = set()
        self._confinement: Confinement | Unconfined
        try:
            self._confinement = _confine(self._settings)
        except Unconfined as problem:
            self._confinement = problem
        except OSError as error:
            self._confinement = Unconfined(
                f"the kernel refused to confine a process ({error}). "
                "Run Habilis outside the enclosing sandbox, or in a Linux virtual machine"
            )

    def serve(self) -> NoReturn:
        """Fork workers and report their exits until the host is gone."""
        # The host's number for it may be too high for select().
        control = _socket.socket(fileno=os.dup(self._settings.control))
        os.close(self._settings.control)
        wakeup_read, wakeup_write = os.pipe()
        os.set_blocking(wakeup_write, False)
        signal.set_wakeup_fd(wakeup_write)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._own_descriptors = [control.fileno(), wakeup_read, wakeup_write]
        while True:
            ready, _, _ = select.select([control.fileno(), wakeup_read], [], [])
            if wakeup_read in ready:
                os.read(wakeup_read, 4096)
                self._reap()
            if control.fileno() in ready:
                self._fork_worker(control)

    def _fork_worker(self, control: _socket.socket) -> None:
        request, attached, _, _ = control.recvmsg(1, _socket.CMSG_SPACE(8))
        if not request:
            self._exit()
        channel, status = struct.unpack("ii", attached[0][2])
        self._preload(os.read(status, 65536).decode().split())
        gc.freeze()
        if not (pid := os.fork()):
            try:
                self._become_worker(channel, status)
            finally:
                os._exit(1)
        os.close(channel)
        self._workers[pid] = status
        _send_status(status, pid)

    def _preload(self, modules: list[str]) -> None:
        """Import modules for all later workers, if this process is confined."""
        if isinstance(self._confinement, Unconfined) or not self._confinement.confines_zygote:
            return
        for module in modules:
            if module not in self._tried:
                self._tried.add(module)
                # The worker meets the same failure, and reports it against the tool's line.
                with contextlib.suppress(BaseException):
                    __import__(module)

    def _become_worker(self, descriptor: int, status: int) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in (status, *self._own_descriptors, *self._workers.values()):
            os.close(inherited)
        channel = Channel(descriptor)
        if isinstance(self._confinement, Unconfined):
            refuse(channel, self._confinement)
        serve(channel, self._settings, self._confinement, self._handlers)

    def _reap(self) -> None:
        while self._workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if status := self._workers.pop(ended[0], None):
                _send_status(status, os.waitstatus_to_exitcode(ended[1]))
                os.close(status)

    def _exit(self) -> NoReturn:
        """Kill the workers and exit. On Linux the kernel has killed them already."""
        for pid in self._workers:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        os._exit(0)


def _send_status(status: int, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(status, struct.pack("i", number))


def _confine(settings: Settings) -> Confinement:
    if sys.platform == "darwin":
        from habilis.sandbox.worker.seatbelt import Seatbelt as Platform
    else:
        from habilis.sandbox.worker.linux import LinuxConfinement as Platform

    confinement = Platform(settings)
    _unload_habilis()
    sys.dont_write_bytecode = True
    _set_limits(settings)
    confinement.enter_zygote()
    if confinement.confines_zygote:
        verify_zygote(settings)
    _discard_output()
    # A package's .pth files run code, so they wait for confinement.
    if confinement.confines_zygote and settings.environment:
        site.addsitedir(settings.environment)
    return confinement


def _unload_habilis() -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == "habilis"]:
        del sys.modules[name]


def _discard_output() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    os.close(null)


def _set_limits(settings: Settings) -> None:
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_NOFILE: _OPEN_FILES,
        # One byte over, so that the host sees an overrun even if the tool hides the error.
        resource.RLIMIT_FSIZE: (settings.disk_mb << 20) + 1,
    }
    if sys.platform == "linux":
        limits[resource.RLIMIT_AS] = settings.memory_mb << 20
    for kind, wanted in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        value = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (value, value))
