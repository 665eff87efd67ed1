"""A worker's life: get ready, wait for the job, narrow to its workspace, answer and exit."""

import _socket
import os
import site
import struct
from collections.abc import Callable
from typing import NoReturn

import msgspec

from habilis.sandbox.worker import adapting
from habilis.sandbox.worker.confinement import Confinement, Unconfined, prove_worker
from habilis.sandbox.worker.settings import Job, Settings
from habilis.sandbox.worker.tool import Send, call, describe, explain

Handler = Callable[[Job, Send], object]
_JOB = msgspec.json.Decoder(Job)


class Channel:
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
        packed = [
            (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", each)) for each in descriptors
        ]
        self._socket.sendmsg([self._line("ready", None)], packed)
        for descriptor in descriptors:
            os.close(descriptor)

    def _line(self, kind: str, body: object) -> bytes:
        return self._token + msgspec.json.encode((kind, body)) + b"\n"


def handlers(settings: Settings) -> dict[str, Handler]:
    """Imports all that they need, which must happen before Habilis's own files are shut away."""
    if not settings.testing:
        return {"call": call, "describe": describe}
    from habilis.sandbox.worker import examining

    examining.warm_up(settings.home)
    return {"test": examining.run_tests}


def refuse(channel: Channel, problem: Exception) -> NoReturn:
    channel.receive()
    channel.send("unconfined", str(problem))
    os._exit(0)


def serve(
    channel: Channel, settings: Settings, confinement: Confinement, known: dict[str, Handler]
) -> NoReturn:
    try:
        descriptors = confinement.prepare_worker()
    except Unconfined as problem:
        refuse(channel, problem)
    adapting.adapt_libraries(settings, channel.send)
    job = channel.receive()
    try:
        confinement.enter_worker(job)
        prove_worker(settings)
    except (Unconfined, OSError) as problem:
        channel.send("unconfined", str(problem))
        os._exit(0)
    channel.send_ready(descriptors)
    try:
        adapting.move_in(job)
        if settings.environment and not confinement.confines_zygote:
            site.addsitedir(settings.environment)
        checking = job.kind == "check"
        result = confinement.description if checking else known[job.kind](job, channel.send)
        channel.send("result", result)
    except BaseException as error:
        channel.send("error", explain(error, job))
    os._exit(0)
