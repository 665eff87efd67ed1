from agno.agent import Agent
from common import KEY, MODEL, SYSTEM, OnDelta, Run, tools


def build(url: str, n_tools: int, options: list[str]) -> Run:
    if "messages" in options:
        from agno.models.anthropic import Claude

        model = Claude(id=MODEL, api_key=KEY, client_params={"base_url": url.removesuffix("/v1")})
    elif "responses" in options:
        from agno.models.openai import OpenAIResponses

        model = OpenAIResponses(id=MODEL, base_url=url, api_key=KEY)
    else:
        from agno.models.openai import OpenAIChat

        model = OpenAIChat(id=MODEL, base_url=url, api_key=KEY)
    agent = Agent(model=model, instructions=SYSTEM, tools=tools(n_tools), telemetry=False)

    async def run(prompt: str, on_delta: OnDelta) -> str:
        if not on_delta:
            return str((await agent.arun(prompt, stream=False)).content)
        parts = []
        async for event in agent.arun(prompt, stream=True):
            if event.event == "RunContent" and event.content:
                on_delta(event.content)
                parts.append(event.content)
        return "".join(parts)

    return run
