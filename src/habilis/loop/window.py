"""The part of a journal that a model sees."""

import hashlib
from collections.abc import Sequence

import msgspec

from habilis.constants import MAX_LISTED
from habilis.entries import Announced, Opened
from habilis.gate import Catalog
from habilis.gate.catalog import MAX_OFFERS
from habilis.loop.recap import recap
from habilis.models import Context, Model
from habilis.models.schemas import is_portable
from habilis.store import Journal
from habilis.transcript import Item, Message, Reply, ToolSpec

RECAP_CHARACTERS = 200_000


class Prefix:
    """A model, a system prompt and an agent's own tools, which never change within a context."""

    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec]) -> None:
        self.model, self.system, self.tools = model, system, tools
        fingerprint = hashlib.sha256(msgspec.json.encode([system, tools])).hexdigest()[:16]
        self._identity = model.name, model.endpoint, fingerprint

    def opening(self, offered: Sequence[ToolSpec] = ()) -> Opened:
        """The entry that starts a context, with the offered tools that can join its array."""
        room = max(MAX_LISTED - len(self.tools), 0)
        return Opened(*self._identity, tuple(filter(is_portable, offered))[:room])

    def matches(self, opened: Opened | None) -> bool:
        """Whether that context was started with this model, prompt and tools."""
        return opened is not None and msgspec.structs.astuple(opened)[:3] == self._identity


class Window:
    """Keeps a model's context in step with the journal.

    Another prefix, or an overflow, starts a fresh context from plain text.
    """

    def __init__(self, prefix: Prefix, journal: Journal, catalog: Catalog) -> None:
        self._prefix, self._journal, self._catalog = prefix, journal, catalog
        self._context: Context | None = None
        self._seen = 0
        self.tools: dict[str, ToolSpec] = {}
        """Those that the model has been told of in this context, by name."""

    async def context(self) -> Context:
        if self._context is None:
            self._context = await self._open()
        for entry in self._journal.entries[self._seen :]:
            if isinstance(entry, Item):
                self._context.append(entry)
            elif isinstance(entry, Announced) and entry.specs:
                self._context.announce(entry.specs)
                self.tools |= {spec.name: spec for spec in entry.specs}
        self._seen = len(self._journal.entries)
        return self._context

    async def compact(self) -> bool:
        """Halve the context, or return False if it cannot be made much smaller."""
        size = sum(map(_size, self._items()))
        shorter = recap(self._journal, size // 2)
        if _size(shorter) > size * 0.9:
            return False
        await self._restart(shorter)
        return True

    async def withdraw_offered(self) -> bool:
        """Start again without the offered tools in the array, if no reply has come with them."""
        opened = self._journal.opened
        if not (opened and opened.offered) or any(isinstance(i, Reply) for i in self._items()):
            return False
        await self._restart(recap(self._journal, RECAP_CHARACTERS), declare=False)
        return True

    async def _open(self) -> Context:
        prefix, journal = self._prefix, self._journal
        if not prefix.matches(journal.opened):
            await self._restart(recap(journal, RECAP_CHARACTERS))
        assert journal.opened
        self._seen = self._start()
        self.tools = {spec.name: spec for spec in (*prefix.tools, *journal.opened.offered)}
        return prefix.model.open(prefix.system, [*self.tools.values()])

    async def _restart(self, message: Message, *, declare: bool = True) -> None:
        latest = await self._catalog.describe(list(self._journal.announced)[-MAX_OFFERS:])
        opened = self._prefix.opening(latest if declare else ())
        undeclared = tuple(spec for spec in latest if spec not in opened.offered)
        self._journal.add(opened, message, *([Announced({}, undeclared)] if undeclared else []))
        self._context = None

    def _items(self) -> list[Item]:
        entries = self._journal.entries[self._start() :]
        return [entry for entry in entries if isinstance(entry, Item)]

    def _start(self) -> int:
        entries = self._journal.entries
        return next(at for at in reversed(range(len(entries))) if isinstance(entries[at], Opened))


def _size(item: Item) -> int:
    if isinstance(item, Reply):
        return max(len(item.native), len(item.text) + sum(len(c.arguments) for c in item.calls))
    return len(item.text)
