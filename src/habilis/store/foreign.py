"""Steps that another home wrote: their paths are moved here, and their authority is dropped."""

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from habilis.entries import (
    Allow,
    Asked,
    BotActivated,
    CallFinished,
    Decided,
    Entry,
    HandedOver,
    Resumed,
    Seat,
)
from habilis.store.files import Folders
from habilis.store.lease import Lease

T = TypeVar("T")


class Moves:
    """From the folders in which other machines kept a conversation's files, to this one's."""

    def __init__(self, conversation: str, here: Folders) -> None:
        self._conversation, self._here = conversation, here
        self._new: dict[str, str] = {}

    def learn(self, there: Iterable[str]) -> None:
        for old, new in zip(there, self._here, strict=False):
            if old != str(new) and f"/{self._conversation}" in old:
                self._new[_in_json(old)] = _in_json(str(new))

    def in_json(self, text: str) -> str:
        if not self._new:
            return text
        pattern = "|".join(map(re.escape, sorted(self._new, key=len, reverse=True)))
        return re.sub(pattern, lambda match: self._new[match[0]], text)

    def in_record(self, record: T) -> T:
        text = msgspec.json.encode(record).decode()
        moved = self.in_json(text)
        return record if moved == text else msgspec.json.decode(moved, type=type(record))


def disarmed(entry: Entry, here: Folders, lease: Lease | None) -> Entry | None:
    """A worker acts for the submitter, within what it lends. A person is asked again."""

    def allowed(allow: Allow) -> Allow:
        return lease.within(allow) if lease else Allow()

    match entry:
        case Asked():
            direct = entry.direct if lease or not entry.direct else "program"
            files = tuple(filter(here.name, entry.files))
            return replace(entry, files=files, allow=allowed(entry.allow), direct=direct)
        case Resumed():
            return replace(entry, allow=allowed(entry.allow))
        case CallFinished():
            return replace(entry, artifacts=tuple(filter(here.name, entry.artifacts)))
        case Decided() if not lease and entry.answer != "no":
            return None
        case BotActivated() | HandedOver() if not (lease and _names_only(entry.seat, lease)):
            return None  # Loading that bot would run its Python module.
    return entry


def _names_only(seat: Seat, lease: Lease) -> bool:
    return {seat.first, seat.path, seat.back} <= {None, *lease.bots}


def _in_json(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]
