"""Each way in, as a function that makes the call `post("hello")` or carries it on.

`python -m ways NAME HOST` begins one in a process of its own, which a test can kill.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from mcp import Client
from mcp_protocol.support import listening
from samples import direct, resume, runtime, use
from starlette.applications import Starlette
from starlette.routing import Route
from web.support import running

from habilis import Agent, HabilisError, ModelError, RunRequest
from habilis.api.runtime import result_of
from habilis.batch import Batch, ToolTask, read_table
from habilis.mcp_server import HttpApp
from habilis.store import Journal
from habilis.testing import ScriptedModel, call
from habilis.worker import QueuedAgent, Worker

HELLO = {"text": "hello"}
INSISTING = """
for _ in range(3):
    try:
        post(text="hello")
        break
    except Exception:
        pass
"""


async def latest():
    """Return the journal of the newest conversation."""
    database = runtime().database
    [(conversation,)] = await database.read(
        "SELECT id FROM conversations ORDER BY began DESC LIMIT 1"
    )
    return await Journal.load(database, conversation)


async def command(*arguments):
    """Run `habilis` without holding up the event loop, and return what it printed."""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "habilis", *arguments, stdin=asyncio.subprocess.DEVNULL, **pipes
    )
    output, errors = await process.communicate()
    assert b"Traceback" not in errors, errors.decode()
    return (output + errors).decode()


@asynccontextmanager
async def working(*steps, agent=None):
    agent = agent or Agent(ScriptedModel(*steps))
    worker = asyncio.create_task(Worker(agent, stall_seconds=1).run())
    try:
        yield
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)


@asynccontextmanager
async def mcp_host():
    app = HttpApp(runtime())
    with listening(Starlette(routes=[Route("/mcp", app)], lifespan=app.lifespan)) as url:
        async with Client(url) as client:
            yield client


async def _with_model(step, earlier, assemble=Agent):
    """The model makes the call, and is then lost. After a resume it makes the call again."""
    if earlier:
        await assemble(ScriptedModel(step, "ok")).resume(earlier.conversation)
    else:
        await assemble(ScriptedModel(step, ModelError("down"))).run("post")


async def python(earlier, host):
    await _with_model(use("post", **HELLO), earlier)


async def plan(earlier, host):
    await _with_model(call("run_plan", code=INSISTING), earlier)


def posting_bot(host):
    action = {"type": "rest", "method": "POST", "url": f"http://{host}/"}
    function = {"name": "post", "parameters": {"type": "object", "properties": {"text": {}}}}
    Path("bot.json").write_text(json.dumps({"functions": [function], "actions": {"post": action}}))
    return lambda model: Agent.from_bot("bot.json", model=model)


async def bot(earlier, host):
    await _with_model(call("run_plan", code=INSISTING), earlier, posting_bot(host))


async def cli(earlier, host):
    if earlier:
        await command("resume", earlier.conversation)
    else:
        await command("tools", "run", "post", "--args", json.dumps(HELLO))


async def routine(earlier, host):
    if earlier:
        await resume(earlier.conversation)
    else:
        await direct("report", {})


async def batch(earlier, host):
    Path("rows.csv").write_text("text\nhello\n")
    task = ToolTask(runtime(), (await runtime().toolset.get("post")).spec, {})
    await Batch(task, read_table(Path("rows.csv"), task.wanted)).run()


async def worker(earlier, host):
    async with working():
        if earlier:
            await QueuedAgent().resume(earlier.conversation)
        else:
            await result_of(runtime().start(RunRequest(tool="post", arguments=HELLO, queue=True)))


async def page(earlier, host):
    with running({}) as api:
        if earlier:
            api.post(f"/api/conversations/{earlier.conversation}/resume", json={"wait": True})
        else:
            api.post("/api/tools/post/run", json={"arguments": HELLO, "wait": True})


async def mcp(earlier, host):
    async with mcp_host() as client:
        await client.call_tool("use_tool", {"name": "post", "arguments": HELLO})


WAYS = {way.__name__: way for way in (python, plan, bot, cli, routine, batch, worker, page, mcp)}


async def go(way, earlier=None, host=""):
    with suppress(HabilisError):  # The journal has it.
        await WAYS[way](earlier, host)


if __name__ == "__main__":
    asyncio.run(go(sys.argv[1], None, sys.argv[2]))
