import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn


def plain_server(log, **more):
    """The configuration of `plain_server.py`."""
    script = Path(__file__).with_name("plain_server.py")
    return {"command": sys.executable, "args": [str(script), str(log)]} | more


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def listening(app, port=0):
    """The URL of /mcp on an ASGI app, which has a thread and a loopback port of its own."""
    config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()
