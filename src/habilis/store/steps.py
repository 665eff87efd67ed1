"""A step as a row of the database: the columns beside its entries, and reading it back."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from habilis.entries import Entry, RunEnded, RunRequested
from habilis.store.format_1 import Upgrader
from habilis.transcript import Reply, ToolCall

_decode = msgspec.json.Decoder(list[Entry]).decode


class Columns(NamedTuple):
    """What lists are made from. They are part of the step, so they cannot disagree with it.

    `status` is the latest run's after this step, and `asks` is 1 if the step begins a run. Only a
    first step has a `kind`, and only that of a direct call a `call_digest`.
    """

    status: str
    asks: int
    kind: str = ""
    call_digest: str = ""


INSERT = f"INSERT INTO steps (conversation, number, at, entries, {', '.join(Columns._fields)}"


def columns(entries: Sequence[Entry], number: int, is_row: bool) -> Columns:
    """Describe the step with that number in its conversation."""
    status, asked = "unfinished", None
    for entry in entries:
        if isinstance(entry, RunEnded):
            status = entry.status
        elif isinstance(entry, RunRequested):
            status, asked = "unfinished", entry
    if number:
        return Columns(status, int(asked is not None))
    if is_row or not (asked and asked.direct):
        return Columns(status, int(asked is not None), "row" if is_row else "chat")
    calls = (call for entry in entries if isinstance(entry, Reply) for call in entry.calls)
    return Columns(status, 1, "call", "".join(call_digest(call, asked.toolset) for call in calls))


def call_digest(call: ToolCall, toolset: str) -> str:
    """Identify a direct call, whatever the order of its arguments."""
    arguments = call.arguments
    with suppress(ValueError, RecursionError):
        value = msgspec.json.Decoder(float_hook=str).decode(arguments)
        arguments = msgspec.json.encode(value, order="sorted").decode()
    return hashlib.sha256(ascii((toolset, call.name, arguments)).encode()).hexdigest()[:32]


class StepReader:
    """Decodes one conversation's steps, which must be given in order."""

    def __init__(self) -> None:
        self._upgrade = Upgrader().upgrade

    def read(self, step: str) -> list[Entry]:
        return [*map(self._upgrade, _decode(step))]
