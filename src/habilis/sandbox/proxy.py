"""Serve the HTTP proxy that is a call's only way out. One connection leads to one granted host."""

import asyncio
import base64
import contextlib
import re
import socket
import urllib.request
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from habilis.sandbox.hosts import AllowedHosts, Target, is_address, is_public, look_up
from habilis.sandbox.jobs import Access

_CONNECT_SECONDS = 8
_CHUNK_BYTES = 1 << 16
_MAX_REASONS = 10
_REQUEST = re.compile(r"([A-Z]{1,20}) ([!-~]+) HTTP/1\.[01]")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~\x80-\xff]*)", re.ASCII)
_SET_BY_PROXY = ("host", "connection", "keep-alive", "upgrade", "content-length")

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Connection = tuple[Reader, Writer]


class _Refused(Exception):
    """The host is not granted, or not at this address."""


class _Request(NamedTuple):
    """A request to the proxy.

    A CONNECT has no `path`. Other requests are rebuilt, so that no server can read them another
    way.
    """

    method: str
    target: Target
    path: str = ""
    headers: tuple[str, ...] = ()
    length: int = 0

    @classmethod
    def parse(cls, head: bytes) -> "_Request":
        """Parse a request's line and headers. Raises ValueError."""
        first, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        fields = [field for line in lines if (field := _HEADER.fullmatch(line))]
        if not (match := _REQUEST.fullmatch(first)) or len(fields) < len(lines):
            raise ValueError("the request is malformed")
        if match[1] == "CONNECT":
            return cls("CONNECT", Target.parse(match[2], 443))
        url = urlsplit(match[2])
        named = {field[1].lower(): field[2] for field in fields}
        if url.scheme != "http":
            raise ValueError("use a client that honours HTTP_PROXY and HTTPS_PROXY")
        length = named.get("content-length", "0").strip()
        if "transfer-encoding" in named or not length.isdecimal():
            raise ValueError("a request body over plain HTTP needs a Content-Length")
        target = Target.parse(url.netloc.rpartition("@")[2], 80)
        headers = [field[0] for field in fields if not _is_set_by_proxy(field[1].lower())]
        headers += [f"Host: {target.authority.removesuffix(':80')}", "Connection: close"]
        if "content-length" in named:
            headers.append(f"Content-Length: {int(length)}")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        return cls(match[1], target, path, tuple(headers), int(length))

    def head(self, outer_proxy: SplitResult | None) -> bytes:
        """Write the request's line and headers, for the host or for the user's own proxy."""
        authority = self.target.authority
        headers = list(self.headers or [f"Host: {authority}"])
        request_target = self.path
        if outer_proxy:
            request_target = (
                f"http://{authority.removesuffix(':80')}{self.path}" if self.path else authority
            )
        if outer_proxy and outer_proxy.username:
            login = f"{unquote(outer_proxy.username)}:{unquote(outer_proxy.password or '')}"
            headers.append(
                f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"
            )
        return "\r\n".join([f"{self.method} {request_target} HTTP/1.1", *headers, "", ""]).encode(
            "latin-1"
        )


def _is_set_by_proxy(header: str) -> bool:
    return header in _SET_BY_PROXY or header.startswith("proxy-")


class Proxy:
    """Relays one call's connections to its granted hosts, and records what went wrong.

    `refused` and `unreachable` map a host to the reason. `pending` hosts have not yet answered.
    `contacted` says that the call got through to some host, so that bytes may have left.
    """

    def __init__(self, access: Access) -> None:
        self.refused: dict[str, str] = {}
        self.unreachable: dict[str, str] = {}
        self.pending: list[str] = []
        self.contacted = False
        self._granted = AllowedHosts((*access.hosts, *access.internal_hosts))
        self._internal = AllowedHosts(access.internal_hosts)

    async def serve(self, connection: socket.socket) -> None:
        """Read one request from the worker, and relay it if its host is granted."""
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, EOFError):
            reader, writer = _abort_on_exit(stack, await asyncio.open_connection(sock=connection))
            try:
                request = _Request.parse(await reader.readuntil(b"\r\n\r\n"))
            except (ValueError, asyncio.LimitOverrunError) as error:
                writer.write(_reply("400 Bad Request", str(error)))
                return
            if upstream := await self._open(request, writer, stack):
                await self._relay(request, (reader, writer), upstream)

    async def _open(
        self, request: _Request, client: Writer, stack: contextlib.ExitStack
    ) -> Connection | None:
        """Connect to the request's host, or answer the client with an error and return None."""
        self.pending.append(str(request.target))
        try:
            outer_proxy = self._check_and_route(request)
            if outer_proxy:
                upstream = _abort_on_exit(stack, await _connect_outer_proxy(outer_proxy))
            else:
                upstream = _abort_on_exit(stack, await self._connect_direct(request.target))
            if outer_proxy or request.path:
                upstream[1].write(request.head(outer_proxy))
            if outer_proxy and not request.path:
                async with asyncio.timeout(2 * _CONNECT_SECONDS):
                    _require_tunnel(await upstream[0].readuntil(b"\r\n\r\n"))
        except _Refused as reason:
            _record_reason(self.refused, request.target, str(reason))
            client.write(_reply("403 Forbidden", f"{request.target} {reason}"))
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            _record_reason(self.unreachable, request.target, str(error) or "no answer in time")
            client.write(_reply("502 Bad Gateway", f"{request.target} cannot be reached"))
        else:
            self.contacted = True
            return upstream
        finally:
            self.pending.remove(str(request.target))
        return None

    def _check_and_route(self, request: _Request) -> SplitResult | None:
        """Refuse a host that is not granted. Return the user's own proxy for it, if any."""
        target = request.target
        if not self._granted.allows(target):
            raise _Refused("is not among the granted hosts")
        if target.is_localhost and not self._internal.allows(target):
            raise _Refused("is this machine, and was not granted as internal")
        proxies = urllib.request.getproxies_environment()
        url = proxies.get("http" if request.path else "https") or proxies.get("all")
        if not url or urllib.request.proxy_bypass_environment(target.authority, proxies):  # type: ignore[attr-defined]
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    async def _connect_direct(self, target: Target) -> Connection:
        """Connect to the very address that was checked, so a second look-up cannot change it."""
        addresses = await look_up(target.name, target.port)
        if not (is_address(target.name) or self._internal.allows(target)):
            addresses = [address for address in addresses if is_public(address)]
        if not addresses:
            raise _Refused("resolves to a private address, and was not granted as internal")
        # The families take turns, because one of them is often broken as a whole.
        *others, last = _interleave_families(addresses)[:3]
        for address in others:
            with contextlib.suppress(OSError):
                return await _connect(address, target.port, _CONNECT_SECONDS / 3)
        return await _connect(last, target.port, _CONNECT_SECONDS)

    async def _relay(self, request: _Request, client: Connection, upstream: Connection) -> None:
        if not request.path:
            client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        # Past its body, a plain request could hold a second one for another host.
        limit = request.length if request.path else None
        sending = asyncio.create_task(_copy(client[0], upstream[1], limit))
        try:
            if request.path:
                client[1].write(await self._first_bytes(request.target, upstream[0]))
            await _copy(upstream[0], client[1], None)
        finally:
            sending.cancel()
            await asyncio.wait([sending])

    async def _first_bytes(self, target: Target, upstream: Reader) -> bytes:
        """Read the start of a plain HTTP reply, and note a server's failure."""
        self.pending.append(str(target))
        try:
            status = await upstream.read(_CHUNK_BYTES)
        except OSError:
            status = b""
        finally:
            self.pending.remove(str(target))
        if not status or re.match(rb"HTTP/1\.. (5..|407)", status):
            _record_reason(
                self.unreachable, target, f"it answered {status[9:12].decode() or 'nothing'}"
            )
        return status


def _abort_on_exit(stack: contextlib.ExitStack, connection: Connection) -> Connection:
    """Abort the connection when `stack` closes.

    With no buffer, all that was drained has been sent, so an abort loses nothing.
    """
    connection[1].transport.set_write_buffer_limits(1, 0)
    # The callback holds the writer, which would close its transport if it were collected.
    stack.callback(lambda: connection[1].transport.abort())
    return connection


def _interleave_families(addresses: list[str]) -> list[str]:
    six, four = [a for a in addresses if ":" in a], [a for a in addresses if ":" not in a]
    return sorted(addresses, key=lambda address: (six if ":" in address else four).index(address))


async def _connect(host: str, port: int, seconds: float, tls: bool = False) -> Connection:
    async with asyncio.timeout(seconds):
        return await asyncio.open_connection(host, port, ssl=tls or None)


async def _connect_outer_proxy(proxy: SplitResult) -> Connection:
    if proxy.scheme not in ("http", "https") or not proxy.hostname:
        raise ConnectionError("the proxy in the environment is not an http or https URL")
    tls = proxy.scheme == "https"
    return await _connect(proxy.hostname, proxy.port or (443 if tls else 80), _CONNECT_SECONDS, tls)


def _require_tunnel(head: bytes) -> None:
    status = re.match(rb"HTTP/1\.. ([0-9]{3})", head)
    if not status or not status[1].startswith(b"2"):
        raise ConnectionError(f"the proxy answered {status[1].decode() if status else 'nonsense'}")


async def _copy(source: Reader, sink: Writer, limit: int | None) -> None:
    with contextlib.suppress(OSError):
        while limit != 0 and (chunk := await source.read(min(limit or _CHUNK_BYTES, _CHUNK_BYTES))):
            limit = limit and limit - len(chunk)
            sink.write(chunk)
            await sink.drain()
        if limit is None and sink.can_write_eof():
            sink.write_eof()


def _record_reason(reasons: dict[str, str], target: Target, reason: str) -> None:
    if len(reasons) < _MAX_REASONS:
        reasons.setdefault(str(target), reason[:200])


def _reply(status: str, text: str) -> bytes:
    body = f"Habilis sandbox: {text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body
