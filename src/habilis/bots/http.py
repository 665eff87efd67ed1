"""Send one bounded HTTP request for an action. It is never sent twice, as it may have effects."""

from typing import Any

import aiohttp
import msgspec
from yarl import URL

from habilis.errors import Outage, ToolError
from habilis.gate import CallContext
from habilis.models.endpoint import Endpoint
from habilis.models.transport import CONNECT_SECONDS, ssl_context
from habilis.text import Text

MAX_REPLY_BYTES = 4 * 2**20
MAX_REDIRECTS = 5


async def send_request(
    endpoint: Endpoint,
    target: str,
    headers: dict[str, str],
    body: Any,
    has_key: bool,
    context: CallContext,
) -> tuple[int, str]:
    """Send the request, and return the reply's status and text.

    `target` is the path and query, already percent-encoded. `context.sent` is set as soon as the
    request begins to leave.
    """

    async def note_sent(*_: object) -> None:
        context.sent = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(note_sent)
    url = URL(f"{URL(endpoint.base)}{target}", encoded=True)
    data = None if body is None else msgspec.json.encode(body)
    sent = {
        name: value for name, value in endpoint.headers.items() if data or name != "content-type"
    }
    try:
        async with aiohttp.ClientSession(
            headers=sent | headers,
            proxy=endpoint.proxy,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            connector=aiohttp.TCPConnector(ssl=ssl_context(endpoint)),
            middlewares=[_send_once],
            trace_configs=[trace],
        ) as session:
            return await _follow_redirects(session, url, data, has_key)
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise _as_tool_error(error, endpoint) from None


async def _follow_redirects(
    session: aiohttp.ClientSession, url: URL, data: bytes | None, has_key: bool
) -> tuple[int, str]:
    """Send the request. Only a GET without a key is redirected, and only within its host."""
    for _ in range(MAX_REDIRECTS + 1):
        method = "GET" if data is None else "POST"
        async with session.request(method, url, data=data, allow_redirects=False) as response:
            if not (300 <= response.status < 400 and "location" in response.headers):
                return response.status, await _read(response)
            next_url = url.join(URL(response.headers["location"]))
        if has_key or data is not None or next_url.origin() != url.origin():
            raise ToolError(
                Text(
                    "The server redirects to {origin}, which is not followed.",
                    origin=next_url.origin(),
                )
            )
        url = next_url
    raise ToolError(
        Text("The server redirects more than {max_redirects} times.", max_redirects=MAX_REDIRECTS)
    )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Stop aiohttp from sending a GET again after a hang-up, as it takes a GET to be harmless."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
        raise Outage(Text("The server hung up.")) from None


async def _read(response: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        data += chunk
        if len(data) > MAX_REPLY_BYTES:
            raise ToolError(
                Text("The reply is larger than {max_mb} MiB.", max_mb=MAX_REPLY_BYTES >> 20)
            )
    try:
        return data.decode(response.charset or "utf-8-sig", errors="replace")
    except LookupError:
        return data.decode(errors="replace")


def _as_tool_error(error: Exception, endpoint: Endpoint) -> ToolError:
    # Most of aiohttp's messages quote the whole URL, and so a key.
    if isinstance(error, aiohttp.ClientConnectorError):
        reason = str(error)
    elif isinstance(error, aiohttp.ClientResponseError):
        reason = f"{error.status} {error.message}"
    else:
        reason = type(error).__name__
    kind = Outage if isinstance(error, aiohttp.ClientConnectionError | TimeoutError) else ToolError
    return kind(endpoint.redact(f"The request to {endpoint.base} failed: {reason}"))
