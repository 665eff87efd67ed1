import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from habilis import Agent
from habilis.models import KEY_VARIABLES
from habilis.testing import ScriptedModel, serve

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def home(request, tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own home and working folder, and none of the developer's settings."""
    for name in list(os.environ):
        if name in KEY_VARIABLES or (name.startswith("HABILIS_") and "_TEST_" not in name):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HABILIS_HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    if os.environ.get("HABILIS_TEST_ON_POSTGRES"):
        request.getfixturevalue("postgres")
    return folder


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """Example domains have only the addresses that a test gives them here. No server is asked."""
    addresses, resolve = {}, socket.getaddrinfo

    def stub(host, *rest, **named):
        if host not in addresses and ".example." in f".{host}.":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(addresses.get(host, host), *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", stub)
    return addresses


@pytest.fixture
def postgres(monkeypatch):
    """An empty database in the server that `.ci/postgres` starts, set as the one to use."""
    from clusters import scratch_database

    if not (server := os.environ.get("HABILIS_TEST_DATABASE_URL")):
        assert os.environ.get("CI") != "true", "CI must run the tests through .ci/postgres"
        pytest.skip("no PostgreSQL: run the tests through .ci/postgres")
    with scratch_database(server) as url:
        monkeypatch.setenv("HABILIS_DATABASE_URL", url)
        yield url


@pytest.fixture
def shared():
    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"the outside data ../shared/{relative} is not here")
        return SHARED / relative

    return find


class Team(NamedTuple):
    agent: Agent
    model: ScriptedModel
    writer: ScriptedModel
    examiner: ScriptedModel


@pytest.fixture
def team():
    """An agent with a scripted model, writer and examiner."""

    def assemble(*steps, writer=(), examiner=(), **options):
        model = ScriptedModel(*steps, name="agent")
        staff = ScriptedModel(*writer, name="writer"), ScriptedModel(*examiner, name="examiner")
        agent = Agent(model, writer_model=staff[0], examiner_model=staff[1], **options)
        return Team(agent, model, *staff)

    return assemble


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def habilis():
    """The real command, in a process of its own."""

    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "habilis", *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def served(monkeypatch):
    """Scripted models behind a loopback server, set as the command's models."""
    with ExitStack() as stack:

        def start(*steps, writer=(), examiner=()):
            scripts = {"agent": steps, "writer": writer, "examiner": examiner}
            models = [ScriptedModel(*script, name=name) for name, script in scripts.items()]
            monkeypatch.setenv("HABILIS_BASE_URL", stack.enter_context(serve(*models)))
            monkeypatch.setenv("HABILIS_MODEL", "chat:agent")
            monkeypatch.setenv("HABILIS_WRITER_MODEL", "chat:writer")
            monkeypatch.setenv("HABILIS_EXAMINER_MODEL", "chat:examiner")
            return models

        yield start
