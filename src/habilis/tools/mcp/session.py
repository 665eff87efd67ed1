"""One connection to a server, from its start to its end. This runs on the background loop."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from habilis.errors import CutOff, ToolError
from habilis.text import Text, joined
from habilis.tools.mcp.config import ServerConfig, inherited_variables
from habilis.values import clip

MAX_TOOLS = 5000
MAX_STDERR = 600
SIGN_IN = Text(
    "It wants credentials. Put a valid token in its `headers`, or, since Habilis has no OAuth "
    "sign-in, run it through a bridge such as `npx mcp-remote URL`."
)
_WATCHDOG = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog.py"))]

# Failures reach the user as a call's error or a notice, not as tracebacks amid the answer.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Session:
    """A connection, whose methods raise only ToolError. Once it is not `usable`, make another."""

    def __init__(self, config: ServerConfig) -> None:
        self.usable = True
        self.changed = True
        self._config = config
        self._entry = config.entry
        self._stderr = b""
        self._calls = 0
        self._error_status: int | None = None
        self._client: asyncio.Future[Client] = asyncio.Future()
        self._over = asyncio.Event()
        self._stderr_ended = asyncio.Event()
        # The SDK's contexts must be entered and left by one task.
        self.task = asyncio.create_task(self._hold_open())

    async def list_tools(self) -> list[types.Tool]:
        client = await asyncio.shield(self._client)
        self.changed = False
        if client.server_capabilities.tools is None:
            return []
        tools: list[types.Tool] = []
        cursor = None
        seconds = self._entry.start_seconds
        try:
            async with asyncio.timeout(seconds):
                for _ in range(MAX_TOOLS):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if len(tools) > MAX_TOOLS:
                        break
                    if not (cursor := page.next_cursor):
                        return [tool for tool in tools if not _needs_task(tool)]
            raise ValueError(f"it has more than {MAX_TOOLS:,} tools or pages")
        except Exception as error:
            self.retire()
            raise await self._failure(
                Text("The MCP server {server} did not list its tools", server=self._config.name),
                error,
                seconds,
            ) from None

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        client = await asyncio.shield(self._client)
        seconds = self._entry.timeout_seconds
        self._calls += 1
        try:
            async with asyncio.timeout(seconds):
                return await client.call_tool(tool, arguments)
        except Exception as error:
            refused = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
            if not refused or self._entry.url:  # Over HTTP, it may have forgotten this session.
                self.usable = False
            # The SDK reports an HTTP failure as a refusal, though the server may have acted.
            settled = refused and (self._error_status or 0) < 500
            failure = await self._failure(
                Text("The MCP server {server} failed this call", server=self._config.name),
                error,
                seconds,
            )
            raise (failure if settled else CutOff(failure.text)) from None
        finally:
            self._calls -= 1
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Close the connection, once the calls that are under way have finished."""
        self.usable = False
        if not self._calls:
            self._over.set()

    async def _hold_open(self) -> None:
        seconds = self._entry.start_seconds
        try:
            async with asyncio.timeout(seconds) as limit, self._connected() as client:
                limit.reschedule(None)
                self._client.set_result(client)
                await self._over.wait()
        except Exception as error:
            self.usable = False
            if not self._client.done():
                self._client.set_exception(
                    await self._failure(
                        Text("The MCP server {server} did not start", server=self._config.name),
                        error,
                        seconds,
                    )
                )
                self._client.exception()  # Nobody may be waiting any more.
        finally:
            self.usable = False
            self._client.cancel()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack),
                client_info=types.Implementation(name="habilis", version=version("habilis")),
                message_handler=self._on_message,
                cache=None,
                validate_tool_results=False,  # A call that took effect must not then fail here.
            )
            await stack.enter_async_context(client)
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                stack.callback(asyncio.create_task(self._listen(client)).cancel)
            yield client

    async def _transport(self, stack: AsyncExitStack) -> Any:
        entry = self._entry
        if entry.command:
            server = StdioServerParameters(
                command=_WATCHDOG[0],
                args=[*_WATCHDOG[1:], entry.command, *entry.args],
                env=inherited_variables() | {name: str(value) for name, value in entry.env.items()},
                cwd=entry.cwd,
            )
            return self._piped(server)
        if entry.type == "sse":
            return sse_client(entry.url, entry.headers, entry.start_seconds, 86_400)
        hooks = {"response": [self._note_status]}
        http = httpx2.AsyncClient(headers=entry.headers, timeout=None, event_hooks=hooks)
        await stack.enter_async_context(http)
        return streamable_http_client(entry.url, http_client=http)

    @asynccontextmanager
    async def _piped(self, server: StdioServerParameters) -> AsyncIterator[Any]:
        """Start a stdio server, and watch its standard error.

        That explains a failure, and its end shows that the server died between calls.
        """
        ours, theirs = os.pipe()
        loop = asyncio.get_running_loop()
        loop.add_reader(ours, self._read_stderr, ours)
        with open(theirs, "w") as errors:
            async with stdio_client(server, errors) as streams:
                errors.close()
                yield streams

    def _read_stderr(self, pipe: int) -> None:
        if chunk := os.read(pipe, 2**16):
            self._stderr = (self._stderr + chunk)[-(2**13) :]
            return
        asyncio.get_running_loop().remove_reader(pipe)
        os.close(pipe)
        self._stderr_ended.set()
        self.retire()

    async def _note_status(self, response: httpx2.Response) -> None:
        """Remember an HTTP error's status, which the SDK leaves out. It is usually a 401."""
        if response.request.method == "POST":
            self._error_status = response.status_code if response.is_error else None

    async def _on_message(self, message: object) -> None:
        self.changed |= isinstance(message, types.ToolListChangedNotification)

    async def _listen(self, client: Client) -> None:
        """Listen for changes to the list of tools. Without that, it is read again when old."""
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.changed = True

    async def _failure(self, what: Text, error: BaseException, seconds: float) -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause, status = str(error).rstrip(".") or type(error).__name__, self._error_status
        if isinstance(error, httpx2.HTTPStatusError):  # From the older transport.
            cause, status = error.response.reason_phrase, error.response.status_code
        if status:
            cause += f" (HTTP {status})"
        if isinstance(error, TimeoutError):
            cause = f"there was no reply in {seconds:g} seconds"
        elif isinstance(error, ConnectionClosedError) and self._entry.command:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stderr_ended.wait(), 0.5)
            cause = "it ended"
        redact = self._config.redact
        text = Text("{failure}: {cause}.", failure=what, cause=clip(redact(cause), 2000))
        if status == 401:
            return ToolError(joined(" ", [text, SIGN_IN]))
        printed = " ".join(redact(self._stderr.decode(errors="replace")).split())[-MAX_STDERR:]
        if printed and not self.usable:
            return ToolError(joined(" ", [text, Text("It printed: {printed}", printed=printed)]))
        return ToolError(text)


def _needs_task(tool: types.Tool) -> bool:
    """Tell whether a tool runs only as an MCP task, which Habilis never starts."""
    return tool.execution is not None and tool.execution.task_support == "required"
