"""Worker processes and a scripted model behind HTTP, for `workers.py` and `chaos.py`.

Run as a program, it is one of those workers.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from habilis import Agent, tool
from habilis.testing import ScriptedModel, serve
from habilis.worker import QueuedAgent, Worker


class SlowModel(ScriptedModel):
    def __init__(self, step, seconds):
        super().__init__()
        self._step, self._seconds = step, seconds

    def answer(self, request):
        time.sleep(self._seconds)
        return ScriptedModel(self._step).answer(request)


class Crew:
    """Each worker has a home of its own, as it would on another machine."""

    def __init__(self, stack, folder, base_url):
        if not (url := os.environ.get("HABILIS_TEST_DATABASE_URL")):
            sys.exit("Run this through .ci/postgres, which starts a throw-away server.")
        self._stack, self._folder, self._base_url = stack, folder, base_url
        self._settings = {"toolset": os.urandom(4).hex()}
        os.environ["HABILIS_DATABASE_URL"] = url
        self.queue = QueuedAgent(home=folder / "submitter", **self._settings)
        self.workers = []

    def hire(self, **options):
        name = f"worker{len(self.workers)}"
        settings = self._settings | {"home": name, "base_url": self._base_url}
        log = self._stack.enter_context((self._folder / f"{name}.log").open("w"))
        command = [sys.executable, __file__, json.dumps([settings, options])]
        worker = subprocess.Popen(command, cwd=self._folder, stderr=log)
        self._stack.callback(worker.wait)
        self._stack.callback(worker.kill)
        self.workers.append(worker)
        return worker

    async def ready(self):
        for number, worker in enumerate(self.workers):
            while "Taking runs" not in self.log(number):
                assert worker.poll() is None, self.log(number)
                await asyncio.sleep(0.05)

    def log(self, number):
        return (self._folder / f"worker{number}.log").read_text()

    def effects(self):
        """Each execution of a tool: its name, its run, its argument, and the worker's pid."""
        path = self._folder / "effects"
        return [tuple(line.split()) for line in path.read_text().splitlines()]


@contextmanager
def crew(step, model_seconds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "effects").touch()
        os.environ["TMPDIR"] = str(folder)  # A killed worker leaves its scratch folders.
        yield Crew(stack, folder, stack.enter_context(serve(SlowModel(step, model_seconds))))


def number_of(request):
    return int(request.items[0].text.split()[1])


def _record(*what):
    with open("effects", "a") as file:
        file.write(" ".join(map(str, [*what, os.getpid()])) + "\n")


async def send(run: int, part: int, seconds: float = 0) -> str:
    """Do something that must not be done twice."""
    await asyncio.sleep(seconds)
    _record("send", run, part)
    await asyncio.sleep(seconds)
    return "sent"


@tool(read_only=True)
async def look(run: int, part: int) -> int:
    """Read something."""
    _record("look", run, part)
    return run + part


if __name__ == "__main__":
    settings, options = json.loads(sys.argv[1])
    logging.basicConfig()
    logging.getLogger("habilis.worker").setLevel(logging.INFO)
    agent = Agent("chat:scripted", tools=[send, look], **settings)
    asyncio.run(Worker(agent, **options).run())
