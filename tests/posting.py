"""A tool that posts, and a loopback server that counts its requests and can fail one."""

import threading
from contextlib import contextmanager
from socketserver import ThreadingTCPServer

from samples import add, header, runtime
from sandbox.support import QuietHandler

from habilis import Allow

SOURCE = '''
import urllib.request

def fetch(text):
    return urllib.request.urlopen("http://HOST/", text.encode(), timeout=20).read().decode()

def post(text: str) -> str:
    """Post a report."""
    return fetch(text)
'''


class _Handler(QuietHandler):
    def do_POST(self):
        server = self.server.inbox
        fault = server.faults.pop(0) if server.faults else None
        self.rfile.read(0 if fault == "during" else int(self.headers["content-length"]))
        server.posts += 1
        if callable(fault):
            fault()
        elif fault != "during":
            self.reply(fault or 200, b"posted")


class Inbox:
    """Refuses connections unless it is open, and counts the POSTs that arrive in `posts`.

    Each of `faults` spoils one request: a status, "during" to hang up before the body is read,
    or a function to call in place of a reply.
    """

    def __init__(self):
        self.posts, self.faults, self._is_open = 0, [], False
        self._bind(0)
        self.host = f"127.0.0.1:{self._server.server_address[1]}"

    def open(self):
        if not self._is_open:
            self._is_open = True
            self._server.server_activate()
            threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        """Refuse connections again, on the same port."""
        self.release()
        self._bind(self._server.server_address[1])

    def release(self):
        if self._is_open:
            self._is_open = False
            self._server.shutdown()
        self._server.server_close()

    def _bind(self, port):
        self._server = ThreadingTCPServer(("127.0.0.1", port), _Handler, bind_and_activate=False)
        self._server.allow_reuse_address, self._server.inbox = True, self
        self._server.server_bind()


@contextmanager
def inbox():
    server = Inbox()
    try:
        yield server
    finally:
        server.release()


async def add_post(server, *, always=True, **declared):
    """Add `post` to the library with its host granted, and by default its calls too."""
    source = header(hosts=[server.host], **declared) + SOURCE.replace("HOST", server.host)
    await add("post", source, allow=Allow(hosts=(server.host,)))
    library = runtime().toolset
    await library.grants.widen(
        await library.store.require("post"), always=always, internal_hosts=[]
    )
