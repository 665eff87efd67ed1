"""Start zygotes, ask them for workers, and keep a few idle ones for later jobs."""

import contextlib
import importlib.util
import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from habilis.errors import SandboxUnavailable
from habilis.sandbox.folders import Scratch, remove
from habilis.sandbox.lifetime import ProcessGroup
from habilis.text import Text

MAX_IDLE = 6
_FOR_CALLS = ("msgspec",)
_FOR_TESTS = ("msgspec", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
_INHERITED = ("TZ", "LD_LIBRARY_PATH")
_VARIABLES = {
    "USER": "tool",
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    # Arenas and thread pools sized to the machine would use up the address space.
    "MALLOC_ARENA_MAX": "2",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
}


class ZygoteConfig(Struct, frozen=True, kw_only=True):
    """Jobs share a zygote only if they agree on all of this.

    Packages run in the zygote, so `grants` keeps them from carrying data to a call that was
    granted something else. `identity` tells a rebuilt environment from the one it replaced.
    """

    testing: bool
    memory_mb: int
    disk_mb: int
    environment: str = ""
    identity: int = 0
    packages: tuple[str, ...] = ()
    grants: tuple[tuple[str, ...], ...] = ()
    networked: bool = False
    certificates: bytes = b""


class WorkerProcess:
    """The host's ends of a worker's sockets. `status` carries its pid, then its exit code."""

    def __init__(self, control: socket.socket, modules: tuple[str, ...]) -> None:
        self.channel, far_channel = socket.socketpair()
        self.status, far_status = socket.socketpair()
        # macOS may discard a socket in transit unless the sender keeps it open.
        self._in_transit = [far_channel, far_status]
        self.status.sendall(" ".join(modules).encode() + b"\n")
        self.channel.setblocking(False)
        self.status.setblocking(False)
        # A dead or stuck zygote is noticed by whoever waits for this worker.
        with contextlib.suppress(OSError):
            socket.send_fds(control, [b"w"], [end.fileno() for end in self._in_transit])

    def close_far_ends(self) -> None:
        """Close the host's copies of the worker's ends, once the worker has them."""
        for end in self._in_transit:
            end.close()

    def close(self) -> None:
        self.close_far_ends()
        self.channel.close()
        self.status.close()


class Zygote:
    """The host's handle on one zygote process, which it starts. `users` counts its jobs."""

    def __init__(self, config: ZygoteConfig, scratch: Scratch) -> None:
        self.users = 0
        self._config = config
        self._lock = threading.Lock()
        self._spare: WorkerProcess | None = None
        self._folder = scratch.folder()
        self.calls, self._home = self._folder / "calls", self._folder / "home"
        self._log, self._certificates = self._folder / "log", self._folder / "authorities.pem"
        self.calls.mkdir()
        self._home.mkdir()
        self._certificates.write_bytes(config.certificates)
        self._control, far = socket.socketpair()
        self._control.setblocking(False)
        with far:
            self._start(far.fileno(), scratch.canary)

    def _start(self, control: int, canary: Path) -> None:
        settings = marshal.dumps(self._settings(control, canary))
        main = Path(__file__).with_name("worker") / "__main__.py"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", main],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=self._home,
                env=self._variables(),
                pass_fds=[control],
                start_new_session=True,
            )
        self._group: ProcessGroup | None = ProcessGroup(self._process.pid)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(settings)

    def _settings(self, control: int, canary: Path) -> dict[str, object]:
        config = self._config
        return {
            "control": control,
            "host_packages": {
                name: _package_path(name) for name in (_FOR_TESTS if config.testing else _FOR_CALLS)
            },
            "environment": config.environment,
            "home": str(self._home),
            "calls": str(self.calls),
            "canary": str(canary),
            "certificates": str(self._certificates),
            "testing": config.testing,
            "networked": config.networked,
            "memory_mb": config.memory_mb,
            "disk_mb": config.disk_mb,
        }

    def _variables(self) -> dict[str, str]:
        variables = _VARIABLES | {
            name: os.environ[name] for name in _INHERITED if name in os.environ
        }
        variables |= dict.fromkeys(("HOME", "TMPDIR", "MPLCONFIGDIR"), str(self._home))
        if not self._config.networked:
            # With no proxy variable, urllib asks macOS for its settings, which can crash a fork.
            variables["no_proxy"] = "*"
        if self._config.certificates:
            readers = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "HTTPLIB2_CA_CERTS")
            variables |= dict.fromkeys(readers, str(self._certificates))
        return variables

    def take_worker(self, modules: tuple[str, ...]) -> WorkerProcess:
        """Return the spare worker, or ask for a new one that has `modules` loaded."""
        with self._lock:
            spare, self._spare = self._spare, None
            return spare or WorkerProcess(self._control, modules + self._config.packages)

    def prefork(self, modules: tuple[str, ...]) -> None:
        """Ask for a spare worker, which gets ready while the present one works."""
        with self._lock:
            if self._group and not self._spare:
                self._spare = WorkerProcess(self._control, modules)

    def kill_worker(self, pid: int) -> None:
        """Kill a worker. On Linux its pid came from a process that ran packages, so check it."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform != "linux" or (pid > 0 and os.getpgid(pid) == self._process.pid):
                os.kill(pid, signal.SIGKILL)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def stderr_tail(self) -> str:
        """Return the last line that the zygote wrote before any package or tool was loaded."""
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2][:500]

    def kill(self) -> None:
        """Kill the zygote and its workers, and wait for it."""
        with self._lock:
            if self._group:
                self._group.kill(reaped=self._process.returncode is not None)
                self._group = None
        self._process.wait()

    def close(self) -> None:
        """Kill the zygote, and release its sockets and its folder."""
        self.kill()
        self._control.close()
        if self._spare:
            self._spare.close()
        remove(self._folder)


def _package_path(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise SandboxUnavailable(
            Text("the package {name} is missing. Install Habilis again", name=name)
        )
    return os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin


class Pool:
    """Holds a zygote for each config, the least recently used first."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self._zygotes: dict[ZygoteConfig, Zygote] = {}
        self._lock = threading.Lock()
        self._owner = os.getpid()

    @contextlib.contextmanager
    def lease(self, config: ZygoteConfig) -> Iterator[Zygote]:
        """Yield a live zygote for `config`. Afterwards, close the idle ones past `MAX_IDLE`."""
        with self._lock:
            zygote = self._zygotes.pop(config, None)
            if zygote and zygote.exit_code is not None:
                if not zygote.users:
                    zygote.close()
                zygote = None
            zygote = self._zygotes[config] = zygote or Zygote(config, self.scratch)
            zygote.users += 1
        try:
            yield zygote
        finally:
            with self._lock:
                zygote.users -= 1
                if not zygote.users and self._zygotes.get(config) is not zygote:
                    zygote.close()
                idle = [key for key, other in self._zygotes.items() if not other.users]
                for key in idle[:-MAX_IDLE]:
                    self._zygotes.pop(key).close()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork, which must neither use nor end the parent's zygotes."""
        return os.getpid() != self._owner

    def close(self) -> None:
        if self.is_inherited:
            return
        with self._lock:
            for zygote in self._zygotes.values():
                zygote.kill() if zygote.users else zygote.close()
            self._zygotes.clear()
        self.scratch.close()
