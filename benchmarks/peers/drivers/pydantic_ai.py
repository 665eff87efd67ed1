from common import KEY, MAX_STEPS, MODEL, SYSTEM, OnDelta, Run, tools
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider


def build(url: str, n_tools: int, options: list[str]) -> Run:
    kind = OpenAIResponsesModel if "responses" in options else OpenAIChatModel
    model = kind(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent = Agent(model, instructions=SYSTEM, tools=tools(n_tools))
    limits = UsageLimits(request_limit=MAX_STEPS)

    async def run(prompt: str, on_delta: OnDelta) -> str:
        if not on_delta:
            return str((await agent.run(prompt, usage_limits=limits)).output)
        async with agent.run_stream(prompt, usage_limits=limits) as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                on_delta(delta)
            return str(await result.get_output())

    return run
