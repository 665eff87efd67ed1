import json
import os
import socket
import subprocess
import sys

import pytest
from sandbox.support import CACHE

from habilis.sandbox import Access, Limits, Sandbox

_UNCONFINED = """
import json, sys
name, source, arguments = json.load(sys.stdin)
exec(source, scope := {})
print(json.dumps(scope[name](**arguments)))
"""


@pytest.fixture(scope="session")
def sandbox():
    shared = Sandbox(CACHE)
    yield shared
    shared.close()


@pytest.fixture
def fresh(tmp_path):
    """A sandbox with nothing started and nothing installed."""
    own = Sandbox(tmp_path / "home" / "cache")
    yield own
    own.close()


@pytest.fixture
def call(sandbox):
    async def call(program, access=None, limits=None, on=sandbox, **arguments):
        with on.workspace() as workspace:
            rest = (access or Access(), limits or Limits())
            return await on.call(program, arguments, workspace, *rest)

    return call


@pytest.fixture
def unconfined(tmp_path):
    """Runs a tool in an ordinary process, to show that a guard is what stops it."""

    def unconfined(program, **arguments):
        job = json.dumps([program.name, program.source, arguments])
        command = [sys.executable, "-I", "-S", "-c", _UNCONFINED]
        return json.loads(subprocess.check_output(command, input=job.encode(), cwd=tmp_path))

    return unconfined


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """A stub resolver: names under .test are loopback, and no others exist."""
    names, resolve = [], socket.getaddrinfo

    def stub(host, *rest, **named):
        names.append(host)
        if host != "127.0.0.1" and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", stub)
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    return names
