"""The HTTP proxy that is a call's only way out. One connection leads to one granted host."""

import asyncio
import base64
import contextlib
import re
import socket
import urllib.request
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from habilis.sandbox.hosts import AllowedHosts, Target, is_address, is_public
from habilis.sandbox.jobs import Access

_CONNECT_SECONDS, _CHUNK, _KEPT = 8, 1 << 16, 10
_REQUEST = re.compile(r"([A-Z]{1,20}) ([!-~]+) HTTP/1\.[01]")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~\x80-\xff]*)", re.ASCII)
_OURS_TO_SET = ("host", "connection", "keep-alive", "upgrade", "content-length")

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Link = tuple[Reader, Writer]


class Refused(Exception):
    """The host is not granted, or not at this address."""


class ProxyRequest(NamedTuple):
    """A CONNECT has no `path`. Other requests are rebuilt, so that each is read in one way."""

    method: str
    target: Target
    path: str = ""
    headers: tuple[str, ...] = ()
    length: int = 0

    @classmethod
    def parse(cls, head: bytes) -> "ProxyRequest":
        first, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        fields = [field for line in lines if (field := _HEADER.fullmatch(line))]
        if not (match := _REQUEST.fullmatch(first)) or len(fields) < len(lines):
            raise ValueError("the request is malformed")
        if match[1] == "CONNECT":
            return cls("CONNECT", Target.parse(match[2], 443))
        url, named = urlsplit(match[2]), {field[1].lower(): field[2] for field in fields}
        if url.scheme != "http":
            raise ValueError("use a client that honours HTTP_PROXY and HTTPS_PROXY")
        length = named.get("content-length", "0").strip()
        if "transfer-encoding" in named or not length.isdecimal():
            raise ValueError("a request body over plain HTTP needs a Content-Length")
        target = Target.parse(url.netloc.rpartition("@")[2], 80)
        headers = [each[0] for each in fields if not _is_ours(each[1].lower())]
        headers += [f"Host: {target.authority.removesuffix(':80')}", "Connection: close"]
        if "content-length" in named:
            headers.append(f"Content-Length: {int(length)}")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        return cls(match[1], target, path, tuple(headers), int(length))

    def head(self, company: SplitResult | None) -> bytes:
        headers, authority = (
            list(self.headers or [f"Host: {self.target.authority}"]),
            self.target.authority,
        )
        place = self.path
        if company:
            place = f"http://{authority.removesuffix(':80')}{self.path}" if self.path else authority
        if company and company.username:
            login = f"{unquote(company.username)}:{unquote(company.password or '')}"
            headers.append(
                f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"
            )
        return "\r\n".join([f"{self.method} {place} HTTP/1.1", *headers, "", ""]).encode("latin-1")


def _is_ours(header: str) -> bool:
    return header in _OURS_TO_SET or header.startswith("proxy-")


class Proxy:
    """`refused` and `unreachable` map a host to the reason. `dialling` have not yet answered.

    `contacted` says that the call got through to some host, so that bytes may have left.
    """

    def __init__(self, access: Access) -> None:
        self.refused: dict[str, str] = {}
        self.unreachable: dict[str, str] = {}
        self.dialling: list[str] = []
        self.contacted = False
        self._granted = AllowedHosts((*access.hosts, *access.internal_hosts))
        self._internal = AllowedHosts(access.internal_hosts)

    async def serve(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as links, contextlib.suppress(OSError, EOFError):
            reader, writer = _held(links, await asyncio.open_connection(sock=connection))
            try:
                request = ProxyRequest.parse(await reader.readuntil(b"\r\n\r\n"))
            except (ValueError, asyncio.LimitOverrunError) as error:
                writer.write(_reply("400 Bad Request", str(error)))
                return
            if upstream := await self._open(request, writer, links):
                await self._relay(request, (reader, writer), upstream)

    async def _open(
        self, request: ProxyRequest, client: Writer, links: contextlib.ExitStack
    ) -> Link | None:
        self.dialling.append(str(request.target))
        try:
            company = self._route(request)
            if company:
                upstream = _held(links, await _dial_company(company))
            else:
                upstream = _held(links, await self._dial(request.target))
            if company or request.path:
                upstream[1].write(request.head(company))
            if company and not request.path:
                async with asyncio.timeout(2 * _CONNECT_SECONDS):
                    _require_tunnel(await upstream[0].readuntil(b"\r\n\r\n"))
        except Refused as reason:
            _note(self.refused, request.target, str(reason))
            client.write(_reply("403 Forbidden", f"{request.target} {reason}"))
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            _note(self.unreachable, request.target, str(error) or "no answer in time")
            client.write(_reply("502 Bad Gateway", f"{request.target} cannot be reached"))
        else:
            self.contacted = True
            return upstream
        finally:
            self.dialling.remove(str(request.target))
        return None

    def _route(self, request: ProxyRequest) -> SplitResult | None:
        """The company's proxy, if the user's environment names one for this host."""
        target = request.target
        if not self._granted.cover(target):
            raise Refused("is not among the granted hosts")
        if target.is_localhost and not self._internal.cover(target):
            raise Refused("is this machine, and was not granted as internal")
        proxies = urllib.request.getproxies_environment()
        url = proxies.get("http" if request.path else "https") or proxies.get("all")
        if not url or urllib.request.proxy_bypass_environment(target.authority, proxies):  # type: ignore[attr-defined]
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    async def _dial(self, target: Target) -> Link:
        """Connects to the very address that was checked, so a second look-up cannot change it."""
        found = await asyncio.get_running_loop().getaddrinfo(*target, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        if not (is_address(target.name) or self._internal.cover(target)):
            addresses = [address for address in addresses if is_public(address)]
        if not addresses:
            raise Refused("resolves to a private address, and was not granted as internal")
        # The families take turns, because one of them is often broken as a whole.
        *others, last = _alternate(addresses)[:3]
        for address in others:
            with contextlib.suppress(OSError):
                return await _connect(address, target.port, _CONNECT_SECONDS / 3)
        return await _connect(last, target.port, _CONNECT_SECONDS)

    async def _relay(self, request: ProxyRequest, client: Link, upstream: Link) -> None:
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
        self.dialling.append(str(target))
        try:
            status = await upstream.read(_CHUNK)
        except OSError:
            status = b""
        finally:
            self.dialling.remove(str(target))
        if not status or re.match(rb"HTTP/1\.. (5..|407)", status):
            _note(self.unreachable, target, f"it answered {status[9:12].decode() or 'nothing'}")
        return status


def _held(links: contextlib.ExitStack, link: Link) -> Link:
    """With no buffer, all that was drained has been sent, so an abort loses nothing."""
    link[1].transport.set_write_buffer_limits(1, 0)
    # The callback holds the writer, which would close its transport if it were collected.
    links.callback(lambda: link[1].transport.abort())
    return link


def _alternate(addresses: list[str]) -> list[str]:
    six, four = [a for a in addresses if ":" in a], [a for a in addresses if ":" not in a]
    return sorted(addresses, key=lambda each: (six if ":" in each else four).index(each))


async def _connect(host: str, port: int, seconds: float, tls: bool = False) -> Link:
    async with asyncio.timeout(seconds):
        return await asyncio.open_connection(host, port, ssl=tls or None)


async def _dial_company(proxy: SplitResult) -> Link:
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
        while limit != 0 and (chunk := await source.read(min(limit or _CHUNK, _CHUNK))):
            limit = limit and limit - len(chunk)
            sink.write(chunk)
            await sink.drain()
        if limit is None and sink.can_write_eof():
            sink.write_eof()


def _note(reasons: dict[str, str], target: Target, reason: str) -> None:
    if len(reasons) < _KEPT:
        reasons.setdefault(str(target), reason[:200])


def _reply(status: str, text: str) -> bytes:
    body = f"Habilis sandbox: {text}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return head.encode() + body
