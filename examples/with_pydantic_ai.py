"""A Habilis tool in a pydantic-ai agent. Each call of it still runs in Habilis's sandbox.

Install pydantic-ai, and run this with one of its models, such as `openai:NAME`. With no argument
it uses pydantic-ai's test model, which calls each tool once and needs no key.
"""

import asyncio
import sys
from pathlib import Path

from pydantic_ai import Agent

from habilis import Library


async def main(model: str = "test") -> None:
    async with Library(toolset="example") as library:
        await library.add(Path(__file__).parent / "tools" / "tax.py")
        agent = Agent(model, tools=[await library.as_async_function("tax")])
        result = await agent.run("How much tax is due on 1,200 yen?")
        print(result.output)


asyncio.run(main(*sys.argv[1:]))
