import agents
from common import KEY, MAX_STEPS, MODEL, SYSTEM, OnDelta, Run, tools
from openai import AsyncOpenAI


def build(url: str, n_tools: int, options: list[str]) -> Run:
    agents.set_tracing_disabled(True)
    kind = (
        agents.OpenAIResponsesModel if "responses" in options else agents.OpenAIChatCompletionsModel
    )
    agent = agents.Agent(
        name="calculator",
        instructions=SYSTEM,
        model=kind(MODEL, AsyncOpenAI(base_url=url, api_key=KEY)),
        tools=[agents.function_tool(fn) for fn in tools(n_tools)],
    )

    async def run(prompt: str, on_delta: OnDelta) -> str:
        if not on_delta:
            return str((await agents.Runner.run(agent, prompt, max_turns=MAX_STEPS)).final_output)
        result = agents.Runner.run_streamed(agent, prompt, max_turns=MAX_STEPS)
        async for e in result.stream_events():
            if e.type == "raw_response_event" and e.data.type == "response.output_text.delta":
                on_delta(e.data.delta)
        return str(result.final_output)

    return run
