"""The events of a stream, from bytes that may be split anywhere."""

import re

from habilis.errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20

_match_usual = re.compile(rb"(?:event:.*+\n)?data: (.*+)").fullmatch


class EventParser:
    """Gives the data of each server-sent event. The APIs repeat an event's name inside it."""

    def __init__(self) -> None:
        self._open = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        if self._open:
            # Only the new bytes are searched, so a long event in small pieces stays linear.
            searched = len(self._open) - 1
            self._open += chunk
            _check_size(self._open)
            if self._open.find(b"\n\n", searched) < 0:
                return []
            chunk = bytes(self._open)
            self._open.clear()
        blocks = chunk.split(b"\n\n")
        self._open += blocks.pop()
        events = []
        for block in blocks:
            # The usual event is one line of data, perhaps after a line that names it.
            if data := usual[1] if (usual := _match_usual(block)) else _data(block):
                events.append(data)
        return events

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class LineParser:
    """Gives each line of newline-delimited JSON."""

    def __init__(self) -> None:
        self._open = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        self._open += chunk
        _check_size(self._open)
        if b"\n" not in chunk:
            return []
        *lines, self._open = self._open.split(b"\n")
        return [bytes(line) for line in lines if line.strip()]


def _check_size(event: bytearray) -> None:
    if len(event) > MAX_EVENT_BYTES:
        raise ModelError(f"a stream event is larger than {MAX_EVENT_BYTES >> 20} MiB")


def _data(block: bytes) -> bytes:
    lines = block.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
