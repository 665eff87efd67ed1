"""Tools from text, real packages kept between runs, and servers on loopback."""

import contextlib
import http.server
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

from habilis.sandbox import Program

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".cache" / f"sandbox-{sys.implementation.cache_tag}"
UV_CACHE = {"UV_CACHE_DIR": str(CACHE / "uv")}

_LOCK = """
import asyncio, pathlib, sys
from habilis.sandbox import Sandbox
print(asyncio.run(Sandbox(pathlib.Path(sys.argv[1])).lock(sys.argv[2:], len)), end="")
"""
# Tests may point these at their own servers, so the user's are noted first.
_USER_ENVIRON = dict(os.environ)


def tool(source, lock=""):
    """The last function in `source` is the tool."""
    source = textwrap.dedent(source).lstrip("\n")
    return Program(re.findall(r"^(?:async )?def (\w+)", source, re.M)[-1], source, lock)


def real_lock(*requirements):
    """Installs into CACHE from the user's package index, on the first run only."""
    saved = CACHE / f"{'+'.join(requirements)}.txt"
    if not saved.exists():
        command = [sys.executable, "-c", _LOCK, CACHE, *requirements]
        done = subprocess.run(command, env=_USER_ENVIRON | UV_CACHE, capture_output=True, text=True)
        if "Outage" in done.stderr and os.environ.get("CI") != "true":
            pytest.skip("the package index cannot be reached")
        assert done.returncode == 0, done.stderr
        draft = saved.with_suffix(f".{os.getpid()}")
        draft.write_text(done.stdout)
        draft.replace(saved)
    return saved.read_text()


class QuietHandler(http.server.BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(http.server.ThreadingHTTPServer):
    def server_bind(self):
        """The inherited one looks up this machine's name."""
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]

    def handle_error(self, *details):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*details)


@contextlib.contextmanager
def serving(handler, tls=None):
    """The handler may note what it sees in `server.seen`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        server.seen = []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result
