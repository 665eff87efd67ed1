"""The part of a journal that a model sees."""

import hashlib
from collections.abc import Sequence

import msgspec

from habilis.entries import Opened
from habilis.loop.recap import recap
from habilis.models import Context, Model
from habilis.store import Journal
from habilis.transcript import Item, Message, Reply, ToolSpec

RECAP_CHARACTERS = 200_000


class Prefix:
    """A model, a system prompt and a tools array: what never changes within one context."""

    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec]) -> None:
        self.model, self.system, self.tools = model, system, tools
        fingerprint = hashlib.sha256(msgspec.json.encode([system, tools])).hexdigest()[:16]
        self.opened = Opened(model.name, model.endpoint, fingerprint)


class Window:
    """Follows the journal. Another prefix, or an overflow, starts afresh from plain text."""

    def __init__(self, prefix: Prefix, journal: Journal) -> None:
        self._prefix, self._journal = prefix, journal
        self._context: Context | None = None
        self._seen = 0

    def context(self) -> Context:
        journal = self._journal
        if self._context is None:
            if journal.opened != self._prefix.opened:
                self._restart(recap(journal, RECAP_CHARACTERS))
            self._context = self._prefix.model.open(self._prefix.system, self._prefix.tools)
            self._seen = self._start()
        for entry in journal.entries[self._seen :]:
            if isinstance(entry, Item):
                self._context.append(entry)
        self._seen = len(journal.entries)
        return self._context

    def compact(self) -> bool:
        """Halve the context, or return False if it cannot be made much smaller."""
        entries = self._journal.entries[self._start() :]
        items = [entry for entry in entries if isinstance(entry, Item)]
        size = sum(map(_size, items))
        shorter = recap(self._journal, size // 2)
        if _size(shorter) > size * 0.9:
            return False
        self._restart(shorter)
        return True

    def _restart(self, message: Message) -> None:
        self._journal.add(self._prefix.opened, message)
        self._context = None

    def _start(self) -> int:
        entries = self._journal.entries
        return next(at for at in reversed(range(len(entries))) if isinstance(entries[at], Opened))


def _size(item: Item) -> int:
    if isinstance(item, Reply):
        return max(len(item.native), len(item.text) + sum(len(c.arguments) for c in item.calls))
    return len(item.text)
