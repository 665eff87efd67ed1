"""Reading requests and writing responses."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from habilis.errors import UsageError
from habilis.text import Text

T = TypeVar("T")
KEEP_ALIVE = b": waiting\n\n"


async def body_of(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body() or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(Text("The request's JSON is wrong: {error}", error=error)) from None


def query_of(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(Text("The request's query is wrong: {error}", error=error)) from None


async def closed(request: Request) -> None:
    """Wait until the client has hung up or the response is over. The body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def error_body(message: str, status: int) -> dict[str, Any]:
    """Return an error in OpenAI's shape, which serves the JSON API as well."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def refusal(error: HTTPException) -> Response:
    # OpenAI's clients retry a 409 or a 5xx unless told not to, and would repeat a run's effects.
    headers = {"x-should-retry": "false", **(error.headers or {})}
    message = error.detail.encode(errors="replace").decode()
    return reply(error_body(message, error.status_code), error.status_code, headers)


def frame(value: Any) -> bytes:
    return b"data: " + msgspec.json.encode(value) + b"\n\n"


def event_stream(frames: AsyncIterator[bytes], headers: Mapping[str, str] = {}) -> Response:
    unbuffered = {"x-accel-buffering": "no", **headers}
    return StreamingResponse(frames, headers=unbuffered, media_type="text/event-stream")
