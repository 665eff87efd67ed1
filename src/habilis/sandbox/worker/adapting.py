"""Make ordinary libraries at home in a worker. Nothing here is a guard."""

import _socket
import os
import shutil
import sys
from typing import Any

from habilis.sandbox.worker.settings import Job, Settings
from habilis.sandbox.worker.tool import Send

_look_up = _socket.getaddrinfo


def adapt_libraries(settings: Settings, send: Send) -> None:
    def explain_look_up(host: Any, *rest: Any, **named: Any) -> Any:
        """No name resolves here. The C library's own error would look like an outage."""
        name = os.fsdecode(host or "")
        if not settings.networked:
            send("refused", name[:255])
            raise _socket.gaierror(_socket.EAI_FAIL, f"no network here, so no way to {name}")
        if name != "127.0.0.1":
            advice = "use a client that honours HTTPS_PROXY, such as urllib, requests or httpx"
            raise _socket.gaierror(_socket.EAI_FAIL, f"{name} cannot be dialled directly: {advice}")
        return _look_up(host, *rest, **named)

    _socket.getaddrinfo = explain_look_up
    # Modes and times cannot be set, and that should not fail a copy.
    shutil.copymode = shutil.copystat = lambda *paths, **options: None
    # Every fork would otherwise draw the same numbers.
    if random := sys.modules.get("numpy.random"):
        random.seed()


def move_in(job: Job) -> None:
    os.chdir(job.work)
    os.environ.update(job.variables, HOME=job.home, TMPDIR=job.home, MPLCONFIGDIR=job.home)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = job.home
