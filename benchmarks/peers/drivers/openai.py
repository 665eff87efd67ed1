"""A hand loop on the SDK's typed API, with no argument validation."""

import json
from typing import Any

from common import KEY, MODEL, SYSTEM, OnDelta, Run, schema, tools
from openai import AsyncOpenAI


def build(url: str, n_tools: int, options: list[str]) -> Run:
    create = AsyncOpenAI(base_url=url, api_key=KEY).chat.completions.create
    fns = {fn.__name__: fn for fn in tools(n_tools)}
    schemas = [schema(fn) for fn in fns.values()]

    async def run(prompt: str, on_delta: OnDelta) -> str:
        messages: list[Any] = [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": prompt},
        ]
        while True:
            reply = await create(
                model=MODEL, messages=messages, tools=schemas, stream=bool(on_delta)
            )
            if on_delta:
                parts, calls = [], []
                async for chunk in reply:
                    for choice in chunk.choices:
                        calls += choice.delta.tool_calls or ()  # the mock sends calls whole
                        if choice.delta.content:
                            on_delta(choice.delta.content)
                            parts.append(choice.delta.content)
                text = "".join(parts)
            else:
                text, calls = reply.choices[0].message.content, reply.choices[0].message.tool_calls
            if not calls:
                return text
            messages.append({"role": "assistant", "tool_calls": [c.to_dict() for c in calls]})
            for c in calls:
                result = await fns[c.function.name](**json.loads(c.function.arguments))
                messages.append({"role": "tool", "tool_call_id": c.id, "content": str(result)})

    return run
