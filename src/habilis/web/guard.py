"""The checks that every request passes: its Host, its Origin, the token and its size."""

import hmac
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from habilis.constants import LOOPBACK
from habilis.web.http import refusal

MAX_BODY_MB = 32
MAX_UPLOAD_MB = 256
# Images are data: URLs, so an SVG has no origin even when it is opened in a tab of its own.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ALWAYS_SENT = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guard:
    """Refuses requests with a wrong Host, Origin, token or size.

    The token is never a cookie, which a browser would send to every port of this machine. So the
    page's own files, which are the same for everyone, are served without it.
    """

    def __init__(self, app: ASGIApp, token: str, names: Collection[str]) -> None:
        self._app, self._token = app, token.encode()
        self._names = {*map(url_host, LOOPBACK), *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_ALWAYS_SENT]
            await send(message)

        megabytes = MAX_UPLOAD_MB if scope["path"] == "/api/uploads" else MAX_BODY_MB
        try:
            self._check(scope, megabytes)
        except HTTPException as error:
            return await refusal(error)(scope, receive, send_guarded)
        return await self._app(scope, _limited(receive, megabytes), send_guarded)

    def _check(self, scope: Scope, megabytes: int) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if re.sub(r":\d+\Z", "", host) not in self._names:
            raise HTTPException(421, f"This server is not {host!r}. See `habilis serve --name`.")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "A page from another origin may not use this server.")
        if scope["path"] != "/" and not scope["path"].startswith("/static/"):
            self._check_token(headers.get("authorization", ""))
        if int(headers.get("content-length", 0)) > megabytes * 2**20:
            raise _too_large(megabytes)

    def _check_token(self, authorization: str) -> None:
        scheme, _, given = authorization.encode("latin-1").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self._token):
            advice = "Send the token that `habilis serve` printed as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, advice, {"www-authenticate": "Bearer"})


def url_host(address: str) -> str:
    """Write an address as a URL has it, with brackets around IPv6."""
    return f"[{address}]" if ":" in address else address


def _limited(receive: Receive, megabytes: int) -> Receive:
    """Count a body's bytes as they arrive, since a chunked one declares no length."""
    room = megabytes * 2**20

    async def counted() -> Message:
        nonlocal room
        message = await receive()
        room -= len(message.get("body", b""))
        if room < 0:
            raise _too_large(megabytes)
        return message

    return counted


def _too_large(megabytes: int) -> HTTPException:
    return HTTPException(413, f"The request is over the limit of {megabytes} MB.")
