"""A call's arguments as the host wrote them. The SDK hands on only floats, which lose digits."""

import io
import sys
from contextlib import suppress
from typing import Any

import msgspec
from mcp.server.context import ServerRequestContext

MAX_WAITING = 1000


class _Parameters(msgspec.Struct):
    arguments: msgspec.Raw


class _Request(msgspec.Struct):
    id: int | str
    params: _Parameters


class RawArguments:
    def __init__(self) -> None:
        self._waiting: dict[int | str | None, str] = {}

    def standard_input(self) -> io.TextIOWrapper:
        """Return standard input as a stream that notes the arguments in each line."""
        waiting = self._waiting

        class Noting(io.TextIOWrapper):
            def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
                line = super().readline(size)
                waiting.update(_arguments_in(line))
                if len(waiting) > MAX_WAITING:  # Requests that the SDK refused are never taken.
                    waiting.pop(list(waiting)[0], None)  # noqa: RUF015 (another thread pops too)
                return line

        binary = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        return Noting(binary, encoding="utf-8", errors="replace")

    async def take(self, context: ServerRequestContext[Any]) -> str | None:
        """Return the JSON text of the current request's arguments, if it has any."""
        found = _arguments_in(await context.request.body()) if context.request else self._waiting
        return found.pop(context.request_id, None)


def _arguments_in(message: str | bytes) -> dict[int | str | None, str]:
    with suppress(ValueError, RecursionError):
        request = msgspec.json.decode(message, type=_Request)
        return {request.id: bytes(request.params.arguments).decode()}
    return {}
