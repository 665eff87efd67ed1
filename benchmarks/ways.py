"""The ways in, for `ways_in.py`. A way has a method for each thing that it offers."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import server
from mcp import Client, StdioServerParameters

from habilis import Agent, Library, RunRequest
from habilis.api.runtime import result_of
from habilis.batch import Batch, ToolTask, read_table
from habilis.worker import QueuedAgent

HABILIS = [sys.executable, "-m", "habilis"]
DATABASE = os.environ.get("HABILIS_TEST_DATABASE_URL")


def flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items() if value]


async def command(*arguments):
    pipes = dict.fromkeys(["stdout", "stderr"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        *HABILIS, *arguments, stdin=asyncio.subprocess.DEVNULL, **pipes
    )
    out, err = await process.communicate()
    assert process.returncode == 0, (arguments, out[-2000:], err[-2000:])
    return out.decode()


class Stage:
    """A library and a model that ways share, and an agent with which to prepare them."""

    def __init__(self, folder: Path, model_url: str, **store):
        self.folder, self.model_url = folder, model_url
        self.store = {"home": str(folder / "home"), **store}
        self.models = {"model": "chat:stand-in", "base_url": f"{model_url}/v1"}
        self.agent = Agent(**self.store, **self.models)
        self.runtime = self.agent.runtime


class Agents:
    """What an agent here and a queued one do alike."""

    async def call(self, name, arguments):
        request = RunRequest(
            tool=name, arguments=arguments, by_user=True, queue=self.queue, live=not self.queue
        )
        return (await result_of(self.stage.runtime.start(request))).calls[0].result

    async def ask(self, prompt, files=(), conversation=None, bot=None):
        return (await self.agents[bot].run(prompt, files=files, conversation=conversation)).answer

    async def batch(self, name, file):
        runtime = self.stage.runtime
        task = ToolTask(runtime, (await runtime.toolset.get(name)).spec, {}, [], queue=self.queue)
        batch = Batch(task, read_table(file, task.wanted), concurrency=8)
        await batch.run()
        return sum(outcome.result for outcome in batch.outcomes)


class Python(Agents):
    def __init__(self, stage):
        self.stage, self.caller, self.queue = stage, stage.runtime, False
        cook = Agent.from_bot("cook", **stage.store, **stage.models)
        self.agents = {None: stage.agent, "cook": cook}

    async def search(self, query):
        return (await self.caller.toolset.search(query, 5))[0].name

    async def count(self):
        return len(await Library.of(self.caller).list())


class Worker(Agents):
    def __init__(self, stage):
        self.stage = stage
        self.agents = {bot: QueuedAgent(bot=bot, **stage.store) for bot in (None, "cook")}
        self.queue = True


class CLI:
    def __init__(self, stage):
        self.stage = stage

    async def json(self, *arguments, **settings):
        return json.loads(await command(*arguments, "--json", *flags(self.stage.store | settings)))

    async def call(self, name, arguments):
        return (await self.json("tools", "run", name, args=json.dumps(arguments)))["result"]

    async def ask(self, prompt, files=(), conversation=None, bot=None):
        given = self.stage.models | {"continue": conversation, "bot": bot}
        return (await self.json("run", prompt, *(f"--file={f}" for f in files), **given))["answer"]

    async def search(self, query):
        return (await self.json("tools", "search", query))[0]["name"]

    async def count(self):
        return len(await self.json("tools", "list"))

    async def batch(self, name, file):
        lines = await command("batch", file, "--tool", name, *flags(self.stage.store))
        return sum(json.loads(line)["result"] for line in lines.splitlines())

    async def tools(self, *arguments, toolset):
        return await self.json("tools", *arguments, toolset=toolset)

    async def help(self):
        return await command("--help")


class MCP:
    def __init__(self, stage, client):
        self.stage, self.client = stage, client

    async def text(self, tool, arguments):
        reply = await self.client.call_tool(tool, arguments)
        assert not reply.is_error, reply
        return reply.content[0].text

    async def call(self, name, arguments):
        return json.loads(await self.text("use_tool", {"name": name, "arguments": arguments}))

    async def make(self, order):
        return await self.text("make_tool", order)

    async def search(self, query):
        return await self.text("find_tools", {"query": query})


class HTTP:
    def __init__(self, stage, session):
        self.stage, self.session = stage, session

    async def json(self, method, path, **options):
        async with self.session.request(method, f"/api/{path}", **options) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def call(self, name, arguments):
        order = {"arguments": arguments, "by_person": True, "wait": True}
        return (await self.json("POST", f"tools/{name}/run", json=order))["calls"][0]["result"]

    async def ask(self, prompt, files=(), **options):
        sent = [
            await self.json("POST", f"uploads?name={f.name}", data=f.read_bytes()) for f in files
        ]
        order = {"prompt": prompt, "files": [each["id"] for each in sent], "wait": True}
        return (await self.json("POST", "runs", json=order | options))["answer"]

    async def search(self, query):
        return (await self.json("GET", "tools", params={"q": query}))["tools"][0]["summary"]["name"]

    async def count(self):
        return (await self.json("GET", "tools"))["total"]


@asynccontextmanager
async def working(stage, bot):
    settings = stage.store | stage.models | {"home": stage.folder / f"worker-{bot}", "bot": bot}
    log = stage.folder / f"worker-{bot}.log"
    with log.open("w") as file:
        process = await asyncio.create_subprocess_exec(
            *HABILIS, "worker", *flags(settings), stderr=file
        )
    try:
        while "Taking runs" not in log.read_text():
            assert process.returncode is None, log.read_text()
            await asyncio.sleep(0.05)
        yield
    finally:
        process.terminate()
        await process.wait()


@asynccontextmanager
async def opened(folder: Path, model_url: str):
    """Every way, ready for use. All but the worker share one SQLite library."""
    async with AsyncExitStack() as stack:
        enter, stage = stack.enter_async_context, Stage(folder, model_url)
        arguments = [*HABILIS[1:], "mcp", *flags(stage.store | stage.models)]
        client = await enter(Client(StdioServerParameters(command=HABILIS[0], args=arguments)))
        url = await enter(server.habilis(stage.store["home"], model_url))
        session = await enter(aiohttp.ClientSession(url, headers=server.HEADERS))
        ways = [Python(stage), CLI(stage), MCP(stage, client), HTTP(stage, session)]
        if DATABASE:
            (own := folder / "team").mkdir()
            team = Stage(own, model_url, database_url=DATABASE, toolset=os.urandom(4).hex())
            for bot in (None, "cook"):
                await enter(working(team, bot))
            ways.append(Worker(team))
        yield ways
