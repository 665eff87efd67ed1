"""Run a worker: get ready, wait for the job, confine itself to the workspace, answer and exit."""

import _socket
import os
import site
import struct
from collections.abc import Callable
from typing import NoReturn

import msgspec

from habilis.sandbox.worker import compat
from habilis.sandbox.worker.confinement import Confinement, Unconfined, verify_worker
from habilis.sandbox.worker.settings import Job, Settings
from habilis.sandbox.worker.tool import Send, call, describe, explain_error, http_status

Handler = Callable[[Job, Send], object]
_JOB = msgspec.json.Decoder(Job)


def serve(
    channel: "Channel", settings: Settings, confinement: Confinement, handlers: dict[str, Handler]
) -> NoReturn:
    """Do one job and exit. None of the tool's code runs until confinement is verified."""
    try:
        descriptors = confinement.prepare_worker()
    except Unconfined as problem:
        refuse(channel, problem)
    compat.patch_libraries(settings, channel.send)
    job = channel.receive()
    try:
        confinement.enter_worker(job)
        verify_worker(settings)
    except (Unconfined, OSError) as problem:
        channel.send("unconfined", str(problem))
        os._exit(0)
    channel.send_ready(descriptors)
    try:
        compat.enter_workspace(job)
        if settings.environment and not confinement.confines_zygote:
            site.addsitedir(settings.environment)
        checking = job.kind == "check"
        result = confinement.description if checking else handlers[job.kind](job, channel.send)
        channel.send("result", result)
    except BaseException as error:
        if settings.networked and (status := http_status(error)):
            channel.send("http_status", status)
        channel.send("error", explain_error(error, job))
    os._exit(0)


def refuse(channel: "Channel", problem: Exception) -> NoReturn:
    """Answer the job with the reason that it cannot be confined, and exit."""
    channel.receive()
    channel.send("unconfined", str(problem))
    os._exit(0)


def load_handlers(settings: Settings) -> dict[str, Handler]:
    """Return the function for each kind of job.

    This imports all that they need, so it must run before Habilis's own files become unreadable.
    """
    if not settings.testing:
        return {"call": call, "describe": describe}
    from habilis.sandbox.worker import pytest_runner

    pytest_runner.warm_up(settings.home)
    return {"test": pytest_runner.run_tests}


class Channel:
    """The worker's socket to the host. Each line that it sends begins with the job's token."""

    def __init__(self, descriptor: int) -> None:
        self._socket = _socket.socket(fileno=descriptor)
        self._token = b""

    def receive(self) -> Job:
        chunks = list(iter(lambda: self._socket.recv(65536), b""))
        if not chunks:
            os._exit(0)
        job = _JOB.decode(b"".join(chunks))
        self._token, job.token = job.token.encode(), ""
        return job

    def send(self, kind: str, body: object) -> None:
        self._socket.sendall(self._line(kind, body))

    def send_ready(self, descriptors: list[int]) -> None:
        """Tell the host that confinement holds, and pass it the descriptors."""
        packed = [
            (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))
            for descriptor in descriptors
        ]
        self._socket.sendmsg([self._line("ready", None)], packed)
        for descriptor in descriptors:
            os.close(descriptor)

    def _line(self, kind: str, body: object) -> bytes:
        return self._token + msgspec.json.encode((kind, body)) + b"\n"
