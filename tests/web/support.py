import asyncio
import json
import threading
import time
from contextlib import contextmanager

import httpx2

from habilis import TextDelta
from habilis.api import RunRequest, Runtime
from habilis.runner.assembly import AgentConfig
from habilis.runner.request import RUN_LIMITS
from habilis.testing import ScriptedModel
from habilis.tools import as_tool
from habilis.web.server import Server
from habilis.web.state import ServerState

TOKEN = "test-token"
HOLD = "(the model waits here)\n"
COPY = '''
from pathlib import Path

def clone(source: Path, name: str = "copy.txt") -> int:
    """Copy a file."""
    return Path(name).write_bytes(source.read_bytes())
'''


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class HeldModel(ScriptedModel):
    """Stops in mid-reply at the line HOLD, until `release` is set."""

    def __init__(self, *steps, name):
        super().__init__(*steps, name=name)
        self.release = threading.Event()

    def open(self, system, tools):
        context = super().open(system, tools)
        unheld = context.reply

        async def reply(**options):
            async for piece in unheld(**options):
                if piece != TextDelta(HOLD):
                    yield piece
                while piece == TextDelta(HOLD) and not self.release.is_set():
                    await asyncio.sleep(0.01)

        context.reply = reply
        return context


class Api(httpx2.Client):
    def __init__(self, url):
        headers = {"authorization": f"Bearer {TOKEN}"}
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)
        self.url = url

    def ask(self, prompt, **more):
        return self.post("/api/runs", json={"prompt": prompt, "wait": True} | more).json()

    def begin(self, prompt):
        started = self.post("/api/runs", json={"prompt": prompt})
        assert started.status_code == 202
        return f"/api/conversations/{started.json()['conversation']}"

    def upload(self, name, content):
        return self.post("/api/uploads", params={"name": name}, content=content).json()["id"]

    def run(self, tool, **arguments):
        order = {"arguments": arguments, "by_person": True, "wait": True}
        return self.post(f"/api/tools/{tool}/run", json=order).json()

    def events(self, path):
        with self.stream("GET", path) as response:
            for line in response.iter_lines():
                if line.startswith("data: "):
                    yield json.loads(line.removeprefix("data: "))


@contextmanager
def running(options, queue=False):
    """A client of the real server, which has a thread and a loopback port of its own."""
    models = {name: given for name, given in options.items() if name.endswith("model")}
    limits = {name: given for name, given in options.items() if name in RUN_LIMITS}
    assert options.keys() <= {*models, *limits, "tools"}
    runtime = Runtime(agent=AgentConfig(tools=[*map(as_tool, options.get("tools", ()))]), **models)
    site = ServerState(runtime, RunRequest(queue=queue, **limits))
    server = Server(site, TOKEN, "127.0.0.1", 0)

    async def serve():
        await server.warm_up()
        await server.run_site()

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        eventually(lambda: server.started)
        with Api(server.url) as api:
            api.link = server.link
            yield api
    finally:
        server.should_exit = True
        thread.join()


def refused(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]
