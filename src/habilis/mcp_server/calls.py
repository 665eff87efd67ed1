"""Running a host's calls in the background, so that each can outlive the request for it."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.api import Events, RunRequest, Runtime
from habilis.api.conversations import Conversation
from habilis.constants import BUILDERS
from habilis.entries import Allow, Approval
from habilis.errors import HabilisError, UsageError
from habilis.events import Progress
from habilis.mcp_server.tools import ADD_TOOL
from habilis.transcript import ToolCall, ToolSpec

# Many hosts give up on a request after 60 seconds, and some only after a silence.
WAIT_SECONDS = 45
PROGRESS_SECONDS = 10

MAX_REMEMBERED = 1000


class BackgroundCall:
    """Consumes a run's events, while any number of requests wait for its end."""

    def __init__(self, events: Events, stage: str) -> None:
        self._stage = stage
        self._waiters: set[asyncio.Queue[str | None]] = set()
        self.task = asyncio.create_task(self._run(events))
        self.task.add_done_callback(self._on_done)

    async def wait(self, report: Callable[[str], Awaitable[None]]) -> bool:
        """Report progress until the run ends or WAIT_SECONDS pass, and return whether it ended.

        Raises what the run raised. Cancelling the wait does not cancel the run.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        stages: asyncio.Queue[str | None] = asyncio.Queue()
        self._waiters.add(stages)
        try:
            while not (self.task.done() and stages.empty()):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                stage: str | None = self._stage
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, PROGRESS_SECONDS)):
                        stage = await stages.get()
                if stage is not None:
                    await report(stage)
        finally:
            self._waiters.remove(stages)
        if not self.task.cancelled():
            self.task.result()
        return True

    async def _run(self, events: Events) -> None:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Progress):
                    self._stage = f"{event.tool}: {event.text}"
                    self._wake(self._stage)

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._wake(None)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, HabilisError):  # Those are in the journal.
            logging.getLogger(__name__).error("A call failed.", exc_info=error)

    def _wake(self, stage: str | None) -> None:
        for waiter in self._waiters:
            waiter.put_nowait(stage)


class Calls:
    """Starts calls, and remembers those whose outcome the host has yet to collect."""

    def __init__(self, runtime: Runtime, allow: Allow | None) -> None:
        self._runtime, self._conversations = runtime, runtime.conversations
        self._defaults = RunRequest(allow=allow)
        runtime.check(self._defaults)
        self.build_tools = _build_tools(runtime)
        self.running: dict[str, BackgroundCall] = {}  # By conversation.
        self._made: dict[str, str] = {}  # Each file that a call made, by its path as JSON.
        self._pending: dict[str, str] = {}  # The identity of each such call, by conversation.

    def start(self, call: ToolCall) -> str:
        """Run a new call in the background, and return its conversation."""
        conversation = self._conversations.new_id()
        self._run(call, conversation, self._begin(conversation, call))
        return conversation

    def resume(self, call: ToolCall, conversation: str, answers: Mapping[str, Approval]) -> None:
        """Continue a paused call in the background."""
        request = RunRequest(conversation=conversation, answers=answers, queue=False)
        self._run(call, conversation, self._runtime.resume(request))

    async def load(self, conversation: str) -> Conversation:
        return await self._conversations.get(conversation)

    def keep(self, call: ToolCall, conversation: str) -> None:
        """Let the same call, when it is made again, join this conversation."""
        _remember(self._pending, conversation, self._conversations.identify(call))

    def forget(self, conversation: str) -> None:
        """Make the same call, when it is made again, a new one."""
        self._pending.pop(conversation, None)

    def take_back(self, call: ToolCall) -> str | None:
        """Return the conversation that was kept for this very call, if there is one.

        Equal builds are one build. Equal calls of a tool are not, so only one of them gets it.
        """
        identity = self._conversations.identify(call) if self._pending else None
        found = next((kept for kept, same in self._pending.items() if same == identity), None)
        if found and not is_build(call):
            self.forget(found)
        return found

    async def close(self) -> None:
        """Interrupt the calls that are running. Each can be resumed from a terminal."""
        tasks = [running.task for running in self.running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _run(self, call: ToolCall, conversation: str, events: Events) -> None:
        running = self.running[conversation] = BackgroundCall(events, f"{call.name}: running")
        running.task.add_done_callback(lambda _: self.running.pop(conversation))
        if is_build(call):  # The host may give up at any moment, and need not say so.
            self.keep(call, conversation)

    async def _begin(self, conversation: str, call: ToolCall) -> Events:
        named = (path for quoted, path in self._made.items() if quoted in call.arguments)
        # A host's model repeats a failed call by itself, which is not the user's approval.
        in_doubt = not is_build(call) and await self._conversations.may_have_run(
            call, running=self.running
        )
        request = replace(
            self._defaults,
            tool=call.name,
            arguments=call.arguments,
            files=list(filter(os.path.exists, named)),
            new_id=conversation,
            in_doubt=in_doubt,
        )
        async with aclosing(self._runtime.start(request)) as events:
            async for event in events:
                yield event

    def note_made(self, files: list[str]) -> None:
        """Let later calls read these files, as they may within one conversation."""
        for path in files:
            _remember(self._made, msgspec.json.encode(path).decode(), path)


def is_build(call: ToolCall) -> bool:
    """Whether the call adds a tool to the library or repairs one."""
    return call.name in (*BUILDERS, ADD_TOOL.name)


def _build_tools(runtime: Runtime) -> list[ToolSpec]:
    try:
        return runtime.build_tools()
    except UsageError as error:
        if runtime.settings.model:
            logging.getLogger(__name__).warning("make_tool and fix_tool are off: %s", error)
        return []


def _remember(memory: dict[str, Any], key: str, value: Any) -> None:
    memory[key] = value
    if len(memory) > MAX_REMEMBERED:
        del memory[next(iter(memory))]
