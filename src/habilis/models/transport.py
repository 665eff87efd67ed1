"""One HTTP exchange. This module and `sessions` are the only ones that import aiohttp."""

import asyncio
import io
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cache

import aiohttp

from habilis.errors import ModelError, UsageError
from habilis.models.codec import Reader
from habilis.models.endpoint import Endpoint
from habilis.models.failures import Transient, from_response
from habilis.models.sessions import current_session
from habilis.models.sse import EventParser

CONNECT_SECONDS = 10
SILENCE_SECONDS = 1200  # a reasoning model may think for this long before its first byte
TOTAL_SECONDS = 3600
MAX_BODY_BYTES = 32 * 2**20
MAX_STREAM_BYTES = 256 * 2**20

_LARGE_REQUEST_BYTES = 2**20  # aiohttp wants a larger body as a file
_STREAM_STARTS = b"dei:r\xef"  # data, event, id, a comment, retry, a byte order mark


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._timeout = aiohttp.ClientTimeout(
            total=TOTAL_SECONDS, connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS
        )
        self._trust: ssl.SSLContext | bool = True
        if endpoint.base.startswith("https") and (endpoint.ca_file or endpoint.ca_folder):
            self._trust = _trusting(endpoint.ca_file, endpoint.ca_folder)

    async def exchange(
        self, path: str, headers: dict[str, str], body: bytes | None, reader: Reader
    ) -> AsyncGenerator[list[str], None]:
        """POST `body`, or GET without one, into `reader`. Yields the text of a stream."""
        endpoint, session = self._endpoint, await current_session()
        try:
            async with session.request(
                "GET" if body is None else "POST",
                endpoint.base + path + endpoint.query,
                data=io.BytesIO(body) if body and len(body) > _LARGE_REQUEST_BYTES else body,
                headers=headers,
                allow_redirects=False,
                proxy=endpoint.proxy,
                ssl=self._trust,
                timeout=self._timeout,
            ) as response:
                content = response.content
                if response.status >= 300:
                    raise from_response(response.status, response.headers, await _rest(content))
                # Content types are not to be trusted, and some servers ignore `stream`.
                chunk = await _first_bytes(content)
                if not chunk or chunk[0] not in _STREAM_STARTS:
                    reader.whole(_checked(await _rest(content, chunk), endpoint))
                    return
                parser = EventParser()
                while chunk and not reader.finished:
                    if content.total_bytes > MAX_STREAM_BYTES:
                        raise ModelError(f"the stream is longer than {MAX_STREAM_BYTES >> 20} MiB")
                    if texts := reader.feed(parser.feed(chunk)):
                        yield texts
                    chunk = await (_drain(content) if reader.finished else content.readany())
                if not reader.finished:
                    yield reader.feed(parser.feed(b"\n\n"))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _failure(error, endpoint) from None


@cache
def _trusting(ca_file: str | None, ca_folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file, capath=ca_folder)
    except OSError as error:
        raise UsageError(f"Cannot load the CA certificates in {ca_file}: {error}") from None


async def _first_bytes(content: aiohttp.StreamReader) -> bytes:
    """Skip the white space with which some servers keep a slow request alive."""
    while (chunk := await content.readany()).isspace():
        _check_size(content)
    return chunk.lstrip()


async def _rest(content: aiohttp.StreamReader, start: bytes = b"") -> bytes:
    chunks = [start]
    while not content.at_eof():
        chunks.append(await content.readany())
        _check_size(content)
    return b"".join(chunks)


def _check_size(content: aiohttp.StreamReader) -> None:
    if content.total_bytes > MAX_BODY_BYTES:
        raise ModelError(f"the response is larger than {MAX_BODY_BYTES >> 20} MiB")


def _checked(body: bytes, endpoint: Endpoint) -> bytes:
    if body.startswith(b"<"):
        raise ModelError(f"{endpoint.base} answers with a web page; check the base URL")
    return body


async def _drain(content: aiohttp.StreamReader) -> bytes:
    """Let a finished stream end, so that its connection can be used again."""
    if not content.is_eof():
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(0.25):
                await content.wait_eof()
    return b""


def _failure(error: Exception, endpoint: Endpoint) -> ModelError:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        kind = Transient if error.status >= 500 else ModelError
        return kind(f"the proxy answered {error.status} {error.message}", status=error.status)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return ModelError(f"{error}. To trust a private authority, set SSL_CERT_FILE.")
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL):
        return ModelError(f"cannot reach {endpoint.base}: {error}")
    route = f"{endpoint.base} through the proxy" if endpoint.proxy else endpoint.base
    if isinstance(error, TimeoutError):
        return Transient(f"{route} timed out")
    return Transient(f"the connection to {route} failed: {error}")
