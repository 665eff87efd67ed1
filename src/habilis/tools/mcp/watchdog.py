"""A script that runs a server's command, and ends its process group when Habilis is gone.

Habilis holds the other end of standard input, so that hangs up however Habilis ends, kill -9
included. A server that is stuck would not notice. The SDK starts this in a session of its own.
"""

import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 1


def wait_for_hang_up() -> None:
    """Block until the other end of standard input is closed, without reading from it."""
    if sys.platform == "darwin":
        # Its poll() stops watching after the first message, and would miss the hang-up.
        queue, flags = select.kqueue(), select.KQ_EV_ADD | select.KQ_EV_CLEAR
        queue.control([select.kevent(0, select.KQ_FILTER_READ, flags)], 0)
        while not any(event.flags & select.KQ_EV_EOF for event in queue.control(None, 1)):
            pass
    else:
        watch = select.poll()
        watch.register(0, select.POLLHUP)
        watch.poll()


def end_on_hang_up(server: "subprocess.Popen[bytes]") -> None:
    wait_for_hang_up()
    for stop in (server.terminate, server.kill):
        with suppress(subprocess.TimeoutExpired):
            server.wait(GRACE_SECONDS)
        stop()


def main(command: list[str]) -> None:
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")
    os.close(1)
    threading.Thread(target=end_on_hang_up, args=(server,), daemon=True).start()
    try:
        if status := server.wait():
            print(f"[exit status {status}]", file=sys.stderr, flush=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # Whatever the server left running, and this too.


if __name__ == "__main__":
    main(sys.argv[1:])
