"""smolagents is synchronous and its agent holds run state: one thread and one agent per run."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from common import KEY, MAX_STEPS, MODEL, OnDelta, Run, schema, tools
from rich.console import Console
from smolagents import (
    AgentLogger,
    ChatMessageStreamDelta,
    LogLevel,
    OpenAIModel,
    Tool,
    ToolCallingAgent,
)


def wrap(fn: Callable[..., Any]) -> Tool:
    spec = schema(fn)["function"]

    class Wrapped(Tool):
        name, description = spec["name"], spec["description"]
        inputs, output_type = spec["parameters"]["properties"], "integer"

        def forward(self, a: int, b: int) -> Any:
            return fn(a, b)

    return Wrapped()


def build(url: str, n_tools: int, options: list[str]) -> Run:
    model = OpenAIModel(MODEL, api_base=url, api_key=KEY)
    wrapped = [wrap(fn) for fn in tools(n_tools, sync=True)]
    logger = AgentLogger(LogLevel.OFF, Console(quiet=True))
    pool = ThreadPoolExecutor(200)
    idle: list[ToolCallingAgent] = []

    def blocking(prompt: str, on_delta: OnDelta) -> str:
        try:
            agent = idle.pop()
        except IndexError:
            agent = ToolCallingAgent(wrapped, model, max_steps=MAX_STEPS, logger=logger)
        agent.stream_outputs = bool(on_delta)
        for event in agent.run(prompt, stream=True):
            if on_delta and isinstance(event, ChatMessageStreamDelta) and event.content:
                on_delta(event.content)
        idle.append(agent)
        return str(event.output)

    async def run(prompt: str, on_delta: OnDelta) -> str:
        return await asyncio.wrap_future(pool.submit(blocking, prompt, on_delta))

    return run
