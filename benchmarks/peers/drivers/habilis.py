"""Habilis as it comes: journal, library and plans on, and a synced record before every call.

`read_only` marks the tools as such, which spares them that record.
"""

from common import KEY, MAX_STEPS, MODEL, SYSTEM, OnDelta, Run, tools

from habilis import Agent, TextDelta, tool


def build(url: str, n_tools: int, options: list[str]) -> Run:
    api = "openai" if "responses" in options else "anthropic" if "messages" in options else "chat"
    agent = Agent(
        f"{api}:{MODEL}",
        base_url=url,
        api_key=KEY,
        instructions=SYSTEM,
        tools=[tool(fn, read_only="read_only" in options) for fn in tools(n_tools)],
        max_rounds=MAX_STEPS,
    )

    async def run(prompt: str, on_delta: OnDelta) -> str:
        if not on_delta:
            return (await agent.run(prompt)).answer
        async for event in agent.stream(prompt):
            if isinstance(event, TextDelta):
                on_delta(event.text)
        return event.result.answer

    return run
