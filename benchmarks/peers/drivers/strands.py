"""A Strands agent holds its conversation, so idle agents are cleared and reused.

The client is injected: by default Strands opens a new one for every request.
"""

from common import KEY, MODEL, SYSTEM, OnDelta, Run, tools
from openai import AsyncOpenAI
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel


def build(url: str, n_tools: int, options: list[str]) -> Run:
    model = OpenAIModel(client=AsyncOpenAI(base_url=url, api_key=KEY), model_id=MODEL)
    wrapped = [tool(fn) for fn in tools(n_tools)]
    idle: list[Agent] = []

    async def run(prompt: str, on_delta: OnDelta) -> str:
        agent = (
            idle.pop()
            if idle
            else Agent(
                model,
                tools=wrapped,
                system_prompt=SYSTEM,
                callback_handler=None,
                conversation_manager=NullConversationManager(),
            )
        )
        agent.messages.clear()
        model.update_config(stream=bool(on_delta))
        async for event in agent.stream_async(prompt):
            if on_delta and "data" in event:
                on_delta(event["data"])
        idle.append(agent)
        return str(event["result"])

    return run
