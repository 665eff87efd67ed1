"""Throw-away databases in a PostgreSQL server, and a relay to it that can be made to fail."""

import os
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psycopg


def administer(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def scratch_database(server):
    """A schema would be quicker to make, but advisory locks and notices span a database."""
    name = f"habilis_{os.urandom(6).hex()}"
    administer(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        administer(server, f"DROP DATABASE {name} WITH (FORCE)")


class Relay:
    """Passes connections on. `cut_at` drops one as it sends those bytes, or before the reply."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server = parts.hostname, parts.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        address = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=address, query="sslmode=disable").geturl()
        self._sockets, self._cut, self.cuts = [self._listener], None, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_at(self, marker, *, delivered):
        self._cut = marker, delivered

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._server)
                self._sockets += [client, server]
                deaf = threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=(client, server, deaf), daemon=True).start()

    def _requests(self, client, server, deaf):
        with suppress(OSError):
            while data := client.recv(2**16):
                if self._cut and self._cut[0] in data:
                    (_, delivered), self._cut = self._cut, None
                    self.cuts += 1
                    if not delivered:
                        server.shutdown(socket.SHUT_RDWR)
                        return
                    deaf.set()
                server.sendall(data)

    def _replies(self, client, server, deaf):
        with suppress(OSError):
            while (data := server.recv(2**16)) and not deaf.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
            server.shutdown(socket.SHUT_RDWR)
