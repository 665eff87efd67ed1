import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from habilis import Agent
from habilis.testing import ScriptedModel, call


@pytest.fixture
def manifest(tmp_path):
    """Writes a manifest. Each keyword in `does` is a function that takes anything, by action."""

    def write(name="bot", does=None, **keys):
        if does:
            keys |= {"functions": [{"name": function} for function in does], "actions": does}
        path = tmp_path / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(keys, ensure_ascii=False), encoding="utf-8")
        return path

    return write


@pytest.fixture
def play():
    def start(bot, *steps, **options):
        model = ScriptedModel(*steps)
        return Agent.from_bot(bot, model=model, **options), model

    return start


@pytest.fixture
def act(manifest, play):
    """The finished call of one action with those arguments."""

    async def run(action, **arguments):
        agent, _ = play(manifest(does={"f": action}), call("f", **arguments), "ok")
        [finished] = (await agent.run("go")).calls
        return finished

    return run


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        time.sleep(self.server.delays.get(self.path, 0))
        self.server.seen.append(seen)
        if reply := self.server.reply(seen):
            status, text, headers = reply
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(monkeypatch):
    """Starts loopback servers, whose `reply` gives a status, a text and headers, or hangs up."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(reply=lambda seen: (200, '{"ok": true}', {})):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.seen, server.delays, server.reply = [], {}, reply
        server.handle_error = lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
