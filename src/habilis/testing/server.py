"""Serve scripted models from a real HTTP server on loopback."""

import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from habilis.errors import ContextOverflow, MalformedCall, ModelError, QuotaExhausted, Refusal
from habilis.testing import rendering, requests
from habilis.testing.scripted import ScriptedModel

_APIS = {
    "/v1/chat/completions": (requests.chat, rendering.chat, rendering.chat_stream),
    "/v1/responses": (requests.responses, rendering.responses, rendering.responses_stream),
    "/v1/messages": (requests.anthropic, rendering.anthropic, rendering.anthropic_stream),
}
_STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    ContextOverflow: (400, "context_length_exceeded"),
    MalformedCall: (400, "tool_use_failed"),
    QuotaExhausted: (429, "insufficient_quota"),
    Refusal: (400, "content_filter"),
}


@contextmanager
def serve(*models: ScriptedModel, bodies: list[dict[str, Any]] | None = None) -> Iterator[str]:
    """Serve `models` on the Chat Completions, Responses and Messages APIs; yield the base URL.

    A request goes to the model of the name that it gives; a lone model takes them all. As with
    a real provider, a history that breaks the API's rules gets a 400. A step that is a
    `ModelError` is sent as that error, and any other exception as a 400 with its message.
    Each request's JSON is added to `bodies`.
    """
    with _Server(models, bodies) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, models: Sequence[ScriptedModel], bodies: list[Any] | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.bodies = models, bodies
        self.connections: set[socket.socket] = set()

    def model(self, name: str) -> ScriptedModel:
        for model in self.models:
            if model.name == name or len(self.models) == 1:
                return model
        raise ModelError(f"No model is named {name}.", status=404, code="model_not_found")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # a client may leave at any moment
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            status, (content_type, text) = 200, self._answer(json.loads(data))
        except Exception as error:
            status, content_type, text = _status(error), "application/json", _error_body(error)
        payload = text.encode()
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(payload)))
        if status != 200:
            self.send_header("retry-after", "0")
        self.end_headers()
        self.wfile.write(payload)

    def _answer(self, body: dict[str, Any]) -> tuple[str, str]:
        if self.path not in _APIS:
            raise ModelError(f"Nothing is served at {self.path}.", status=404)
        if self.server.bodies is not None:
            self.server.bodies.append(body)
        read, render, as_stream = _APIS[self.path]
        request = read(body)
        whole = render(self.server.model(body["model"]).answer(request), body["model"])
        if body.get("stream"):
            return "text/event-stream", "".join(as_stream(whole))
        return "application/json", json.dumps(whole)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _status(error: Exception) -> int:
    if type(error) in _STATUS_AND_CODE:
        return _STATUS_AND_CODE[type(error)][0]
    return (error.status if isinstance(error, ModelError) else None) or 400


def _error_body(error: Exception) -> str:
    code = error.code if isinstance(error, ModelError) else None
    if type(error) in _STATUS_AND_CODE:
        code = _STATUS_AND_CODE[type(error)][1]
    message = str(error) if isinstance(error, ModelError | AssertionError) else repr(error)
    fields = {"type": "invalid_request_error", "code": code, "message": message}
    return json.dumps({"type": "error", "error": fields})
