"""Answer a Linux worker's connect() with a socket that is already connected to its proxy.

The address that the worker asked for is never read, so it cannot be changed after a check.
"""

import contextlib
import errno
import fcntl
import os
import re
import select
import socket
import struct
from pathlib import Path

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("=QII iIQ I44x")
_REPLACE = 1


def answer(listener: int, proxy: tuple[str, int]) -> bool:
    """Handles one waiting call. False once the worker is gone."""
    events = select.poll()
    events.register(listener, select.POLLIN)
    happened = dict(events.poll(0)).get(listener, 0)
    # Receiving with nothing pending would block.
    if not happened & select.POLLIN:
        return not happened
    # The worker can be interrupted or killed at any of these steps.
    with contextlib.suppress(OSError):
        notification = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, notification)
        request, thread, *_, descriptor = _NOTIFICATION.unpack(notification)
        error = _swap(listener, request, thread, descriptor, proxy)
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", request, 0, -error, 0))
    return True


def _swap(listener: int, request: int, thread: int, descriptor: int, proxy: tuple[str, int]) -> int:
    try:
        details = Path(f"/proc/{thread}/fdinfo/{descriptor}").read_text()
        flags = int(re.findall(r"flags:\s*([0-7]+)", details)[0], 8)
        with socket.socket() as connection:
            connection.settimeout(1)
            connection.connect(proxy)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            swap = (request, _REPLACE, connection.fileno(), descriptor, os.O_CLOEXEC)
            fcntl.ioctl(listener, _ADD_DESCRIPTOR, struct.pack("QIIII", *swap))
    except OSError as error:
        return error.errno or errno.ETIMEDOUT
    return 0
