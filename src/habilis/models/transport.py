"""Send HTTP requests to a model's server, and read whole or streamed responses within limits.

Each event loop has one pool of connections, which closes when that loop ends.
"""

import asyncio
import atexit
import io
import re
import ssl
import sys
from collections.abc import AsyncGenerator, Awaitable
from contextlib import suppress
from functools import cache
from typing import Self

import aiohttp

from habilis.errors import ModelError, UsageError
from habilis.models.codec import Reader
from habilis.models.endpoint import Endpoint
from habilis.models.failures import Transient, from_response
from habilis.text import Text

_sessions: dict[
    asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
] = {}

MAX_EVENT_BYTES = 16 * 2**20

_match_simple_event = re.compile(rb"(?:event:.*+\n)?data: (.*+)").fullmatch

CONNECT_SECONDS = 15
SILENCE_SECONDS = 1200  # a reasoning model may think for this long before its first byte
TOTAL_SECONDS = 3600
MAX_BODY_BYTES = 32 * 2**20
MAX_STREAM_BYTES = 256 * 2**20

_NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_HUNG_UP = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_LARGE_REQUEST_BYTES = 2**20  # aiohttp wants a larger body as a file
_STREAM_STARTS = b"dei:r\xef"  # data, event, id, a comment, retry, a byte order mark


class Transport:
    """Sends requests to the endpoint's base URL, or to another `base` on the same server."""

    def __init__(self, endpoint: Endpoint, base: str = "") -> None:
        self._endpoint, self._base = endpoint, base or endpoint.base
        self._timeout = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
        self._ssl = ssl_context(endpoint)

    async def send(self, path: str, headers: dict[str, str], body: bytes | None) -> "Response":
        """POST `body`, or GET without one. The response is to be used in a `with` block."""
        session = await _current_session()
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                try:
                    response = await self._request(session, path, headers, body)
                except aiohttp.ClientConnectorError:
                    raise
                except _HUNG_UP:
                    # A kept connection may have been closed: llama.cpp does so after each stream.
                    response = await self._request(session, path, headers, body)
        except _NETWORK_ERRORS as error:
            raise _as_model_error(error, self._endpoint) from None
        return Response(response, self._endpoint)

    async def query(self, path: str, body: bytes | None = None) -> bytes:
        """Make a quick request about the server itself, and return the body. Raises ModelError."""
        session = await _current_session()
        try:
            async with (
                asyncio.timeout(CONNECT_SECONDS),
                await self._request(session, path, self._endpoint.headers, body) as response,
            ):
                data = await _read_rest(response.content, b"")
        except _NETWORK_ERRORS as error:
            raise _as_model_error(error, self._endpoint) from None
        if response.status >= 300:
            raise from_response(response.status, response.headers, data)
        return data

    def _request(
        self, session: aiohttp.ClientSession, path: str, headers: dict[str, str], body: bytes | None
    ) -> Awaitable[aiohttp.ClientResponse]:
        return session.request(
            "GET" if body is None else "POST",
            self._base + path + self._endpoint.query,
            data=io.BytesIO(body) if body and len(body) > _LARGE_REQUEST_BYTES else body,
            headers=headers,
            allow_redirects=False,
            proxy=self._endpoint.proxy,
            ssl=self._ssl,
            timeout=self._timeout,
        )


class Response:
    """A response whose body is still arriving, as one JSON document or as a stream of events."""

    def __init__(self, response: aiohttp.ClientResponse, endpoint: Endpoint) -> None:
        self._response, self._content, self._endpoint = response, response.content, endpoint
        self._watchdog = None if self._content.is_eof() else _Watchdog(self._content)
        self._parser: EventParser | _LineParser | None = None
        self.ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._watchdog:
            self._watchdog.stop()
        self._response.release()  # closes the connection if the body has not ended
        if isinstance(error, _NETWORK_ERRORS):
            raise _as_model_error(error, self._endpoint) from None

    async def read(self, reader: Reader) -> list[str]:
        """Pass the next bytes to `reader`, and return the text that a stream has in them."""
        content = self._content
        if reader.finished:
            self.ended = True
            await _drain(content)
            return []
        chunk = await content.readany()
        if self._parser is None:
            while chunk.isspace():  # some servers keep a slow request alive with white space
                _check_body_size(content)
                chunk = await content.readany()
            chunk = chunk.lstrip()
            # Content types are not to be trusted, and some servers ignore `stream`.
            starts = b"{" if reader.by_lines else _STREAM_STARTS
            if self._response.status >= 300 or not chunk or chunk[0] not in starts:
                self._read_whole(
                    chunk if content.at_eof() else await _read_rest(content, chunk), reader
                )
                return []
            self._parser = _LineParser() if reader.by_lines else EventParser()
        if content.total_bytes > MAX_STREAM_BYTES:
            raise ModelError(
                Text("the stream is longer than {max_mb} MiB", max_mb=MAX_STREAM_BYTES >> 20)
            )
        self.ended = not chunk
        return reader.feed(self._parser.feed(chunk or b"\n\n"))  # the last event may lack its end

    def _read_whole(self, body: bytes, reader: Reader) -> None:
        self.ended = True
        if self._response.status >= 300:
            raise from_response(self._response.status, self._response.headers, body)
        if body.startswith(b"<"):
            raise ModelError(
                Text("{url} answers with a web page; check the base URL", url=self._endpoint.base)
            )
        reader.feed_body(body)


class _Watchdog:
    """Fails a body that stalls or never ends. aiohttp's `sock_read` costs a timer per chunk."""

    def __init__(self, content: aiohttp.StreamReader) -> None:
        self._content, self._loop = content, asyncio.get_running_loop()
        self._started = self._grew_at = self._loop.time()
        self._size = content.total_bytes
        self._timer = self._loop.call_later(SILENCE_SECONDS / 10, self._check)

    def _check(self) -> None:
        now = self._loop.time()
        if self._content.total_bytes > self._size:
            self._size, self._grew_at = self._content.total_bytes, now
        if now - self._grew_at > SILENCE_SECONDS or now - self._started > TOTAL_SECONDS:
            self._content.set_exception(TimeoutError())
        else:
            self._timer = self._loop.call_later(SILENCE_SECONDS / 10, self._check)

    def stop(self) -> None:
        self._timer.cancel()


async def _read_rest(content: aiohttp.StreamReader, start: bytes) -> bytes:
    chunks = [start]
    while not content.at_eof():
        chunks.append(await content.readany())
        _check_body_size(content)
    return b"".join(chunks)


def _check_body_size(content: aiohttp.StreamReader) -> None:
    if content.total_bytes > MAX_BODY_BYTES:
        raise ModelError(
            Text("the response is larger than {max_mb} MiB", max_mb=MAX_BODY_BYTES >> 20)
        )


async def _drain(content: aiohttp.StreamReader) -> None:
    """Let a finished stream end, so that its connection can be used again."""
    if not content.is_eof():
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(0.25):
                await content.wait_eof()


def _as_model_error(error: Exception, endpoint: Endpoint) -> ModelError:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        kind = Transient if error.status >= 500 else ModelError
        return kind(
            Text(
                "the proxy answered {status} {message}", status=error.status, message=error.message
            ),
            status=error.status,
        )
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return ModelError(
            Text("{error}. To trust a private authority, set SSL_CERT_FILE.", error=error)
        )
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL):
        return ModelError(Text("cannot reach {url}: {error}", url=endpoint.base, error=error))
    route = Text("{url} through the proxy", url=endpoint.base) if endpoint.proxy else endpoint.base
    if isinstance(error, TimeoutError):
        return Transient(Text("{route} timed out", route=route))
    return Transient(Text("the connection to {route} failed: {error}", route=route, error=error))


class EventParser:
    """Extracts the data of each server-sent event. The APIs repeat an event's name inside it."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        if self._buffer:
            # Only the new bytes are searched, so a long event in small pieces stays linear.
            searched = len(self._buffer) - 1
            self._buffer += chunk
            _check_event_size(self._buffer)
            if self._buffer.find(b"\n\n", searched) < 0:
                return []
            chunk = bytes(self._buffer)
            self._buffer.clear()
        blocks = chunk.split(b"\n\n")
        self._buffer += blocks.pop()
        events = []
        for block in blocks:
            # The usual event is one line of data, perhaps after a line that names it.
            if data := simple[1] if (simple := _match_simple_event(block)) else _event_data(block):
                events.append(data)
        return events

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class _LineParser:
    """Splits newline-delimited JSON into lines."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        self._buffer += chunk
        _check_event_size(self._buffer)
        if b"\n" not in chunk:
            return []
        *lines, self._buffer = self._buffer.split(b"\n")
        return [bytes(line) for line in lines if line.strip()]


def _check_event_size(event: bytearray) -> None:
    if len(event) > MAX_EVENT_BYTES:
        raise ModelError(
            Text("a stream event is larger than {max_mb} MiB", max_mb=MAX_EVENT_BYTES >> 20)
        )


def _event_data(block: bytes) -> bytes:
    lines = block.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


def ssl_context(endpoint: Endpoint) -> ssl.SSLContext | bool:
    """Return aiohttp's `ssl` argument for the endpoint."""
    if not endpoint.base.startswith("https"):
        return True
    if endpoint.ca_file or endpoint.ca_folder:
        return _context_for(endpoint.ca_file, endpoint.ca_folder)
    return _keychain() if sys.platform == "darwin" else True


@cache
def _keychain() -> ssl.SSLContext:
    """Trust the authorities that macOS does. OpenSSL does not read them, and may have no others."""
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _context_for(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except OSError as error:
        raise UsageError(
            Text(
                "Cannot load the CA certificates in {ca_file}: {error}",
                ca_file=ca_file,
                error=error,
            )
        ) from None


async def _current_session() -> aiohttp.ClientSession:
    """Return this event loop's session, creating it on first use."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        for abandoned in [other for other in list(_sessions) if other.is_closed()]:
            _close_session(abandoned)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        closer = _close_with_loop(loop, session)
        _sessions[loop] = session, closer
        await anext(closer)
    return _sessions[loop][0]


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """Close the session when the loop ends.

    `asyncio.run` finalises every suspended async generator before it closes its loop.
    """
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await session.close()


def _close_session(loop: asyncio.AbstractEventLoop) -> None:
    """Close the session of a loop that is managed by hand and never finalised its generators."""
    if (entry := _sessions.pop(loop, None)) is None:
        return
    closing = entry[1].aclose()
    if loop.is_closed():
        with suppress(StopIteration):  # with its loop gone, closing has nothing to wait for
            closing.send(None)
    elif loop.is_running():
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(asyncio.wait_for(closing, 1), loop).result(1)
    else:
        loop.run_until_complete(closing)


@atexit.register
def _close_all() -> None:
    for loop in list(_sessions):
        _close_session(loop)
