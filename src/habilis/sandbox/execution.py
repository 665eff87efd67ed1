"""Run one job on one worker, within its limits. All that the worker sends is treated as hostile."""

import asyncio
import contextlib
import os
import signal
import socket
import stat
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec

from habilis.errors import CutOff, SandboxUnavailable, ToolError
from habilis.sandbox.folders import Workspace, bytes_written
from habilis.sandbox.jobs import Limits
from habilis.sandbox.worker.settings import Job
from habilis.sandbox.zygotes import Zygote
from habilis.text import Text

_TICK_SECONDS = 0.05
_EXIT_WAIT_SECONDS = 10
_MAX_ERROR_CHARACTERS = 2500
_FRAMING_BYTES = 1024
_MESSAGE = msgspec.json.Decoder(tuple[str, Any])

MAX_THREADS = 256


class NeverStarted(ToolError):
    """The worker ended before any of the tool's code ran, so trying again is safe."""


class Listener:
    """Receives a worker's messages before its result. This base class expects none."""

    def ready(self, descriptor: int | None) -> None:
        """Note that the worker is confined and is about to run the tool.

        `descriptor` reports a networked worker's connections. It is closed after the run.
        """

    def on_message(self, kind: str, body: Any) -> None:
        """Handle a message. Raises ValueError for an unexpected one."""
        raise ValueError(f"unexpected message {kind!r}")

    def check(self) -> None:
        """Raise ToolError to end the job. This is called periodically."""

    def stop(self) -> None:
        """Note that the worker has ended."""


class Execution:
    """One attempt at a job, on a worker of the given zygote."""

    def __init__(
        self, zygote: Zygote, workspace: Workspace, limits: Limits, listener: Listener
    ) -> None:
        self._zygote, self._workspace = zygote, workspace
        self._limits, self._listener = limits, listener
        self._token = os.urandom(8).hex().encode()
        self._pid = self._received = 0
        self._ready = self._ended = False
        self._exit_code: int | None = None
        self._buffer = bytearray()
        self._descriptors: list[int] = []
        self._result: list[Any] = []
        self._deadline = time.monotonic() + limits.seconds
        self._next_check = time.monotonic() + _TICK_SECONDS

    async def complete(self, job: Job, modules: tuple[str, ...]) -> Any:
        """Run the job and return its result.

        The worker is dead on return, so nothing in the workspace can change any more.
        """
        with self._workspace.moved_under(self._zygote.calls) as self._moved:
            job.inputs, job.work = str(self._moved.inputs), str(self._moved.work)
            job.home = str(self._moved.home)
            job.token = self._token.decode()
            self._worker = self._zygote.take_worker(modules)
            try:
                await self._exchange(job, modules)
            except ToolError:
                await self._kill_and_wait()
                # A full disk shows up as all sorts of errors, so it is named first.
                _check_disk(self._moved, self._limits)
                raise
            else:
                await self._kill_and_wait()
                _check_disk(self._moved, self._limits)
            finally:
                self._release()
        return self._result[0]

    async def _exchange(self, job: Job, modules: tuple[str, ...]) -> None:
        """Send the job, and read messages until the result comes."""
        try:
            request = msgspec.json.encode(job)
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(
                Text("the tool's source or arguments are not valid JSON: {error}", error=error)
            ) from error
        await self._await_fork()
        await self._send(request)
        self._zygote.prefork(modules)
        while not self._result:
            await _until_ready(self._worker.channel)
            if not self._drain():
                await self._await_exit()
                raise self._exit_error()
            if not self._result:
                self._check()

    async def _await_fork(self) -> None:
        while (pid := self._next_status()) is None:
            if (code := self._zygote.exit_code) is not None:
                reason = self._zygote.stderr_tail() or _python_ended(code)
                raise NeverStarted(
                    Text(
                        "Python could not start or load the tool's packages: {reason}",
                        reason=reason,
                    )
                )
            if time.monotonic() > self._deadline:
                self._zygote.kill()
                raise ToolError(
                    Text(
                        "the time limit of {seconds:g} s was reached while the tool's packages "
                        "were loading",
                        seconds=self._limits.seconds,
                    )
                )
            await _until_ready(self._worker.status)
        self._pid = pid
        self._worker.close_far_ends()

    async def _send(self, request: bytes) -> None:
        channel = self._worker.channel
        unsent = memoryview(request)
        # If the worker is dead, reading tells how it died.
        with contextlib.suppress(OSError):
            while unsent:
                try:
                    unsent = unsent[channel.send(unsent) :]
                except BlockingIOError:
                    await _until_ready(channel, to_write=True)
                    self._check()
            channel.shutdown(socket.SHUT_WR)

    def _drain(self) -> bool:
        """Handle all that has arrived. Return False if the channel closed with no result."""
        while not self._result:
            try:
                chunk = self._receive()
            except BlockingIOError:
                break
            except ConnectionError:
                return False
            if not chunk:
                return False
            self._received += len(chunk)
            if self._received > (self._limits.result_mb << 20) + _FRAMING_BYTES:
                raise CutOff(
                    Text(
                        "the result is larger than the limit of {result_mb} MB",
                        result_mb=self._limits.result_mb,
                    )
                )
            self._buffer += chunk
            if b"\n" in chunk:
                *lines, self._buffer = self._buffer.split(b"\n")
                for line in lines:
                    self._handle(line)
        return True

    def _receive(self) -> bytes:
        if self._received:
            return self._worker.channel.recv(1 << 16)
        chunk, self._descriptors, _, _ = socket.recv_fds(self._worker.channel, 1 << 16, 1)
        return chunk

    def _handle(self, line: bytearray) -> None:
        # Paths in a result must still be valid once the workspace has moved back.
        moved, original = (
            os.fsencode(workspace.root) for workspace in (self._moved, self._workspace)
        )
        try:
            if not line.startswith(self._token):
                raise ValueError("it wrote to the sandbox's own channel")
            self._dispatch(*_MESSAGE.decode(line[len(self._token) :].replace(moved, original)))
        except (ValueError, RecursionError) as error:
            raise CutOff(
                Text("the tool's reply cannot be read: {error!s:.200}", error=error)
            ) from error

    def _dispatch(self, kind: str, body: Any) -> None:
        if not self._ready:
            if kind != "ready":
                raise SandboxUnavailable(
                    Text("Generated code cannot run here: {body!s:.500}.", body=body)
                )
            self._ready = True
            self._listener.ready(next(iter(self._descriptors), None))
        elif kind == "result":
            self._result.append(body)
        elif kind == "error":
            raise ToolError(str(body)[:_MAX_ERROR_CHARACTERS])
        elif kind == "refused":
            record_host(self._workspace.refused_hosts, str(body))
        else:
            self._listener.on_message(kind, body)

    def _check(self) -> None:
        now = time.monotonic()
        if now > self._deadline:
            raise CutOff(
                Text("the time limit of {seconds:g} s was reached", seconds=self._limits.seconds)
            )
        self._listener.check()
        if now >= self._next_check:
            _check_running(self._pid, self._moved, self._limits)
            # Measuring many files must not take over the event loop.
            self._next_check = now + max(_TICK_SECONDS, 4 * (time.monotonic() - now))

    def _exit_error(self) -> ToolError:
        if not self._ready:
            return NeverStarted(_worker_ended(self._exit_code))
        return CutOff(_tool_ended(self._exit_code))

    def _next_status(self) -> int | None:
        with contextlib.suppress(BlockingIOError, ConnectionError, TimeoutError, struct.error):
            return int(struct.unpack("i", self._worker.status.recv(4))[0])
        return None

    async def _await_exit(self) -> None:
        """Wait for the exit code, which comes a moment after a dying worker's channel closes."""
        await _until_ready(self._worker.status)
        await self._kill_and_wait()

    async def _kill_and_wait(self) -> None:
        if self._pid and not self._ended:
            self._zygote.kill_worker(self._pid)
            await _until_ready(self._worker.status, _EXIT_WAIT_SECONDS)
            self._read_exit_code()

    def _read_exit_code(self) -> None:
        self._ended = True
        self._exit_code = self._next_status()
        if self._exit_code is None:
            self._zygote.kill()

    def _release(self) -> None:
        """Kill the worker and close its sockets. This never awaits, so it survives cancelling."""
        if self._pid and not self._ended:
            self._zygote.kill_worker(self._pid)
            self._worker.status.settimeout(_EXIT_WAIT_SECONDS)
            self._read_exit_code()
        self._listener.stop()
        self._worker.close()
        for descriptor in self._descriptors:
            os.close(descriptor)


def record_host(hosts: list[str], host: str) -> None:
    """Add a name to a short list, without anything that a terminal would act on."""
    name = "".join(char for char in host[:260] if char.isalnum() or char in ".-_:[]")
    if name and name not in hosts and len(hosts) < 10:
        hosts.append(name)


def _python_ended(code: int) -> Text:
    """Say how the process that forks the workers ended."""
    if -signal.NSIG < code < 0:
        return Text("it crashed ({signal})", signal=signal.strsignal(-code))
    return Text("it exited with status {code}", code=code)


def _tool_ended(code: int | None) -> Text:
    """Say how a tool's process ended before the tool returned."""
    if code is None:
        return Text("the tool was lost before it returned")
    if -signal.NSIG < code < 0:
        return Text(
            "the tool crashed ({signal}) before it returned", signal=signal.strsignal(-code)
        )
    return Text("the tool exited with status {code} before it returned", code=code)


def _worker_ended(code: int | None) -> Text:
    """Say how a worker's process ended before any of the tool's code ran."""
    if code is None:
        return Text("the worker was lost before the tool ran")
    if -signal.NSIG < code < 0:
        return Text(
            "the worker crashed ({signal}) before the tool ran", signal=signal.strsignal(-code)
        )
    return Text("the worker exited with status {code} before the tool ran", code=code)


async def _until_ready(
    link: socket.socket, seconds: float = _TICK_SECONDS, to_write: bool = False
) -> None:
    """Wait until the socket is ready or the time is up, whichever is first."""
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()
    add: Callable[..., None] = loop.add_writer if to_write else loop.add_reader
    add(link.fileno(), woken.set)
    timer = loop.call_later(seconds, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
        (loop.remove_writer if to_write else loop.remove_reader)(link.fileno())


def _check_disk(workspace: Workspace, limits: Limits, unlisted: int = 0) -> None:
    """Raise CutOff if the workspace, with `unlisted` more bytes, is over the disk limit."""
    try:
        written = bytes_written(workspace) + unlisted
    except OSError as error:
        raise CutOff(
            Text("the tool's files cannot be measured: {reason}", reason=error.strerror)
        ) from error
    if written > limits.disk_mb << 20:
        raise CutOff(
            Text("the tool went past the disk limit of {disk_mb} MB", disk_mb=limits.disk_mb)
        )


def _check_running(pid: int, workspace: Workspace, limits: Limits) -> None:
    """Raise CutOff if a running worker is over a limit that the kernel does not enforce."""
    if sys.platform == "darwin":
        _check_disk(workspace, limits)
        resident, threads = _task_info(pid)
        if resident > limits.memory_mb << 20:
            raise CutOff(
                Text("the memory limit of {memory_mb} MB was reached", memory_mb=limits.memory_mb)
            )
    else:
        _check_disk(workspace, limits, _deleted_but_open(pid))
        threads = len(_listing(f"/proc/{pid}/task"))
    if threads > MAX_THREADS:
        raise CutOff(
            Text("the tool went past the limit of {max_threads} threads", max_threads=MAX_THREADS)
        )


def _listing(folder: str) -> list[str]:
    """List a folder in /proc, which is empty once the process has ended."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _deleted_but_open(pid: int) -> int:
    """Count the bytes in files that the process has deleted and still holds open."""
    sizes = {}
    for descriptor in _listing(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            status = os.stat(f"/proc/{pid}/fd/{descriptor}")
            if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _task_info(pid: int) -> tuple[int, int]:
    """Read resident bytes and threads from macOS's `struct proc_taskinfo`."""
    import ctypes

    layout = struct.Struct("6Q12i")
    proc_pidtaskinfo = 4
    info = ctypes.create_string_buffer(layout.size)
    ctypes.CDLL(None).proc_pidinfo(pid, proc_pidtaskinfo, ctypes.c_uint64(0), info, layout.size)
    fields = layout.unpack(info.raw)
    return fields[1], fields[15]
