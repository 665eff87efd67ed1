"""Give one call its network: a proxy of its own, and the user's certificate authorities.

On Linux the worker cannot connect anywhere itself. The kernel passes each connect() to this module,
which answers with a socket to the proxy.
"""

import asyncio
import contextlib
import errno
import fcntl
import functools
import os
import re
import select
import socket
import ssl
import struct
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from habilis.errors import Outage, SandboxUnavailable, ToolError
from habilis.sandbox.execution import Listener, record_host
from habilis.sandbox.folders import Workspace
from habilis.sandbox.jobs import Access
from habilis.sandbox.proxy import Proxy
from habilis.sandbox.worker.settings import Job
from habilis.text import Text

MAX_CONNECTIONS = 64
# The statuses with which a server or its gateway says to try again later.
_OUTAGE_STATUSES = (429, 502, 503, 504)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")

# The kernel's seccomp notification interface: its ioctls, its record and the flag SETFD.
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("=QII iIQ I44x")
_REPLACE = 1


@contextlib.asynccontextmanager
async def network_access(job: Job, access: Access, workspace: Workspace) -> AsyncIterator[Listener]:
    """Point the job at its proxy, and explain a failure by what the proxy saw."""
    try:
        proxy = Proxy(access)
    except ValueError as error:
        raise ToolError(Text("a granted host is not valid: {error}", error=error)) from error
    listener = _ProxyListener(proxy)
    job.proxy_port = listener.address[1]
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        job.variables[name] = f"http://127.0.0.1:{job.proxy_port}"
    try:
        yield listener
    except SandboxUnavailable:
        raise
    except ToolError as error:
        if proxy.refused:
            reasons = "; ".join(f"{host} {reason}" for host, reason in proxy.refused.items())
            raise type(error)(
                Text("the sandbox refused a host: {reasons}\n{error}", reasons=reasons, error=error)
            ) from error
        if failed := proxy.unreachable or dict.fromkeys(proxy.pending, "no answer in time"):
            reasons = "; ".join(f"{host} ({reason})" for host, reason in failed.items())
            if proxy.contacted:
                raise Outage(
                    Text("no good reply from {reasons}\n{error}", reasons=reasons, error=error)
                ) from error
            raise Outage(
                Text("could not reach {reasons}\n{error}", reasons=reasons, error=error)
            ) from error
        # The proxy cannot see inside TLS, so this is the worker's word. A false claim is harmless:
        # only a tool that the user accepted as read-only is tried again after an outage.
        if proxy.contacted and listener.http_status in _OUTAGE_STATUSES:
            raise Outage(
                Text(
                    "a host answered {http_status}\n{error}",
                    http_status=listener.http_status,
                    error=error,
                )
            ) from error
        raise
    finally:
        workspace.contacted_host = proxy.contacted
        for host in proxy.refused:
            record_host(workspace.refused_hosts, host)
        for host in proxy.unreachable:
            record_host(workspace.unreachable_hosts, host)
        await listener.close()


def ca_bundle() -> bytes:
    """Gather the trusted authorities into one bundle, as each client reads another variable."""
    defaults = ssl.get_default_verify_paths()
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    paths = (defaults.cafile or "/etc/ssl/cert.pem", defaults.capath, *named)
    present = [Path(path) for path in paths if path and os.path.exists(path)]
    return _read_certificates(tuple((path, path.stat().st_mtime_ns) for path in present))


@functools.lru_cache(maxsize=2)
def _read_certificates(paths: tuple[tuple[Path, int], ...]) -> bytes:
    """Read only the certificates, because the same files sometimes hold private keys."""
    found: dict[bytes, None] = {}
    for path, _ in paths:
        for file in sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]:
            with contextlib.suppress(OSError):
                found |= dict.fromkeys(_CERTIFICATE.findall(file.read_bytes()))
    return b"\n".join(found)


class _ProxyListener(Listener):
    """Accepts the worker's connections on a loopback port that lasts for one call."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._loop = asyncio.get_running_loop()
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self.address: tuple[str, int] = self._server.getsockname()
        self._connections: set[asyncio.Task[None]] = set()
        self._notifications: int | None = None
        self.http_status = 0
        self._loop.add_reader(self._server, self._accept)

    def ready(self, descriptor: int | None) -> None:
        self._notifications = descriptor
        if descriptor is not None:
            self._loop.add_reader(descriptor, self._redirect, descriptor)

    def on_message(self, kind: str, body: Any) -> None:
        if kind == "http_status" and isinstance(body, int):
            self.http_status = body
        else:
            super().on_message(kind, body)

    def stop(self) -> None:
        if self._notifications is not None:
            self._loop.remove_reader(self._notifications)
            self._notifications = None

    async def close(self) -> None:
        self._loop.remove_reader(self._server)
        self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _redirect(self, descriptor: int) -> None:
        if not _answer_connect(descriptor, self.address):
            self.stop()

    def _accept(self) -> None:
        try:
            connection, _ = self._server.accept()
        except OSError:
            return
        if len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        task = self._loop.create_task(self._proxy.serve(connection))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: connection.close())


def _answer_connect(notifications: int, proxy: tuple[str, int]) -> bool:
    """Answer a Linux worker's connect() with a socket that is already connected to its proxy.

    The address that the worker asked for is never read, so it cannot be changed after a check. This
    handles one waiting call, and returns False once the worker is gone.
    """
    events = select.poll()
    events.register(notifications, select.POLLIN)
    happened = dict(events.poll(0)).get(notifications, 0)
    # Receiving with nothing pending would block.
    if not happened & select.POLLIN:
        return not happened
    # The worker can be interrupted or killed at any of these steps.
    with contextlib.suppress(OSError):
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(notifications, _RECEIVE, notification)
        request, thread, *_, descriptor = _NOTIFICATION.unpack(notification)
        error = _replace_socket(notifications, request, thread, descriptor, proxy)
        fcntl.ioctl(notifications, _SEND, struct.pack("QqiI", request, 0, -error, 0))
    return True


def _replace_socket(
    notifications: int, request: int, thread: int, descriptor: int, proxy: tuple[str, int]
) -> int:
    """Put a connection to the proxy in place of the worker's socket. Return an errno, or 0."""
    try:
        details = Path(f"/proc/{thread}/fdinfo/{descriptor}").read_text()
        flags = int(re.findall(r"flags:\s*([0-7]+)", details)[0], 8)
        with socket.socket() as connection:
            connection.settimeout(1)
            connection.connect(proxy)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            swap = (request, _REPLACE, connection.fileno(), descriptor, os.O_CLOEXEC)
            fcntl.ioctl(notifications, _ADD_DESCRIPTOR, struct.pack("QIIII", *swap))
    except OSError as error:
        return error.errno or errno.ETIMEDOUT
    return 0
