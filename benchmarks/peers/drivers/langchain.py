from common import KEY, MAX_STEPS, MODEL, SYSTEM, OnDelta, Run, tools
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def build(url: str, n_tools: int, options: list[str]) -> Run:
    model = ChatOpenAI(
        model=MODEL, base_url=url, api_key=KEY, use_responses_api="responses" in options
    )
    agent = create_agent(model, tools(n_tools), system_prompt=SYSTEM)
    config = {"recursion_limit": MAX_STEPS}

    async def run(prompt: str, on_delta: OnDelta) -> str:
        state = {"messages": [{"role": "user", "content": prompt}]}
        if not on_delta:
            return str((await agent.ainvoke(state, config))["messages"][-1].text)
        parts = []
        async for chunk, meta in agent.astream(state, config, stream_mode="messages"):
            if meta["langgraph_node"] == "model" and (text := chunk.text):
                on_delta(text)
                parts.append(text)
        return "".join(parts)

    return run
