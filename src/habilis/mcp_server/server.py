"""The MCP server: its transports, and how it answers a host's requests."""

import asyncio
import io
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

import anyio
import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Scope, Send

from habilis import __version__
from habilis.api import Runtime
from habilis.api.conversations import Conversation
from habilis.api.library import Library
from habilis.api.reports import resume_command, server_flags
from habilis.arguments import ArgumentValidator, parse
from habilis.constants import BUILDERS
from habilis.entries import Allow
from habilis.errors import HabilisError, ToolError
from habilis.mcp_server import tools
from habilis.mcp_server.calls import Calls, is_build
from habilis.mcp_server.questions import (
    answers_in,
    at_the_terminal,
    form_for,
    form_key,
    shows_forms,
)
from habilis.mcp_server.tools import ADD_TOOL, FIND_TOOLS, USE_TOOL, direct_call
from habilis.text import Text
from habilis.transcript import ToolCall

MAX_WAITING = 1000

Context = ServerRequestContext[Any]
Response = types.CallToolResult | types.InputRequiredResult
NAME = "habilis"
SECONDS_TO_ANSWER = 24 * 3600
INSTRUCTIONS = (
    "A lasting library of tested Python tools that run in a sandbox. For work that needs an exact "
    "result or will come up again, search it first, and add a tool if none fits."
)
STILL_RUNNING = (
    "This call is still running, and nothing has gone wrong. Make the same call again, with "
    "exactly the same arguments, to wait for its result. It will not run twice."
)
RAN_EARLIER = "[This is the outcome of the same call, made earlier. It was not run again.]"


class _Parameters(msgspec.Struct):
    arguments: msgspec.Raw


class _Request(msgspec.Struct):
    id: int | str
    params: _Parameters


class RawArguments:
    """Keeps a call's arguments as the host wrote them. The SDK gives floats, which lose digits."""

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


class HttpApp:
    """An ASGI app for Streamable HTTP. It checks no token, Host or Origin: its owner must.

        mcp = HttpApp(runtime, allow)
        Starlette(routes=[Route("/mcp", mcp)], lifespan=mcp.lifespan)

    It serves only inside `async with mcp.lifespan():`, which may be entered once. Use a Route,
    since a Mount redirects to `/mcp/`. Replies are streamed, so middleware must not buffer them.
    """

    def __init__(self, runtime: Runtime, allow: Allow | None = None) -> None:
        self._sessions = StreamableHTTPSessionManager(_server(runtime, allow, RawArguments()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._sessions.asgi_app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        async with self._sessions.run():
            yield


async def serve_stdio(runtime: Runtime, allow: Allow | None = None) -> None:
    """Serve until standard input ends. Whatever else is printed goes to standard error."""
    server = _server(runtime, allow, raw := RawArguments())
    async with stdio_server(anyio.wrap_file(raw.standard_input())) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _server(runtime: Runtime, allow: Allow | None, raw: RawArguments) -> Server[Any]:
    handlers = _Handlers(runtime, allow, raw)
    server: Server[Any] = Server(
        NAME,
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        lifespan=handlers.lifespan,
    )
    # Sealed, so that an answer can reach only the paused call that this server asked about.
    security = RequestStateSecurity.ephemeral(ttl=SECONDS_TO_ANSWER)
    server.middleware.append(RequestStateBoundary(security, default_audience=NAME))
    return server


class _Handlers:
    def __init__(self, runtime: Runtime, allow: Allow | None, raw: RawArguments) -> None:
        self._runtime, self._calls, self._raw = runtime, Calls(runtime, allow), raw
        specs = [FIND_TOOLS, USE_TOOL, ADD_TOOL, *self._calls.build_tools]
        self._validators = {spec.name: ArgumentValidator(spec.parameters) for spec in specs}
        self._tools = [
            types.Tool(
                name=spec.name,
                description=spec.description,
                input_schema=spec.parameters,
                annotations=types.ToolAnnotations(read_only_hint=spec is FIND_TOOLS),
            )
            for spec in specs
        ]

    @asynccontextmanager
    async def lifespan(self, server: Server[Any]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._calls.close()

    async def list_tools(self, context: Context, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def call_tool(self, context: Context, request: types.CallToolRequestParams) -> Response:
        written = await self._raw.take(context) or request.arguments
        if request.name not in self._validators:
            offered = ", ".join(self._validators)
            raise MCPError(types.INVALID_PARAMS, f"No such tool. This server has {offered}.")
        try:
            arguments = self._validators[request.name].check(parse(written))
            if request.name == FIND_TOOLS.name:
                return await self._find(arguments["query"])
            call = direct_call(request.name, arguments)
            handler = _CallRequest(context, self._runtime, self._calls, call)
            return await handler.respond(request.request_state, request.input_responses or {})
        except HabilisError as error:
            return tools.text(str(error), is_error=True)

    async def _find(self, query: str) -> types.CallToolResult:
        hits = await Library.of(self._runtime).search(query)
        lines = "\n".join(hit.line for hit in hits)
        return tools.text(lines or "No tool matches. Try other words in English, or add one.")


class _CallRequest:
    """One request for a call, which it starts, joins or carries on with the user's answers."""

    def __init__(self, context: Context, runtime: Runtime, calls: Calls, call: ToolCall) -> None:
        self._context, self._runtime, self._calls, self._call = context, runtime, calls, call
        self._progress = count(1)
        self._waited = False

    async def respond(self, paused: str | None, replies: Mapping[str, Any]) -> Response:
        """Answer the request. `replies` are to the forms that conversation `paused` waits on."""
        if paused:
            return await self._answer(paused, replies)
        if not (earlier := self._calls.take_back(self._call)):
            return await self._follow(self._calls.start(self._call))
        response = await self._follow(earlier)
        if isinstance(response, types.CallToolResult) and not self._waited:
            response.content.append(types.TextContent(text=RAN_EARLIER))
        return response

    async def _follow(self, conversation: str) -> Response:
        """Wait for the run while the host will, and reply with where it stands."""
        running = self._calls.running.get(conversation)
        self._waited |= running is not None
        try:
            ended = running is None or await running.wait(self._report)
            state = await self._calls.load(conversation) if ended else None
        except asyncio.CancelledError:
            # A timeout looks the same as the user's Stop. Only a build is worth finishing anyway.
            if running and not is_build(self._call):
                running.task.cancel()
            raise
        except Exception:
            self._calls.forget(conversation)
            raise
        if state is None:
            self._calls.keep(self._call, conversation)
            raise ToolError(STILL_RUNNING)
        return await self._ask(state)

    async def _report(self, stage: str) -> None:
        await self._context.session.report_progress(next(self._progress), message=stage)

    async def _ask(self, state: Conversation) -> Response:
        """Put a paused run's questions to the user, or else reply with where the run stands."""
        context, questions = self._context, state.questions
        if not questions or not shows_forms(context):
            return self._reply(state)
        forms = {form_key(question): form_for(question) for question in questions}
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return types.InputRequiredResult(
                input_requests={key: types.ElicitRequest(params=f) for key, f in forms.items()},
                request_state=state.id,
            )
        replies = {}
        with suppress(MCPError):  # The command is the way left.
            for key, form in forms.items():
                replies[key] = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
        return await self._answer(state.id, replies)

    async def _answer(self, conversation: str, replies: Mapping[str, Any]) -> Response:
        state = await self._calls.load(conversation)
        if conversation not in self._calls.running:  # Another request may have answered first.
            if not (answers := answers_in(replies, state.questions)):
                return self._reply(state)
            self._calls.resume(self._call, conversation, answers)
        return await self._follow(conversation)

    def _reply(self, state: Conversation) -> types.CallToolResult:
        flags = server_flags(self._runtime, with_models=self._call.name in BUILDERS)
        resume = resume_command(state.id, flags)
        if state.status in ("done", "failed"):
            self._calls.forget(state.id)
            result = state.result
            self._calls.note_made(result.artifacts)
            reply = tools.outcome(self._runtime, result)
            if result.can_resume:
                advice = f"To carry on from where it stopped, the person can run: {resume}"
                reply.content.append(types.TextContent(text=advice))
            return reply
        self._calls.keep(self._call, state.id)
        if questions := state.questions:
            raise ToolError(at_the_terminal(questions, resume))
        raise ToolError(
            Text(
                "This call is running elsewhere. Make it again shortly for its result. If it was "
                "cut off there, the person can run: {resume}",
                resume=resume,
            )
        )
