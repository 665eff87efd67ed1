"""What the gate needs from a tool, wherever it comes from."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from habilis.arguments import ArgumentValidator
from habilis.errors import ToolError, UsageError
from habilis.store import Journal
from habilis.text import Text, joined
from habilis.transcript import ToolSpec

if TYPE_CHECKING:
    from habilis.gate.context import CallContext


MAX_OFFERS = 5


class Tool:
    """The base of every tool: a function, a library tool, an MCP tool or a built-in."""

    spec: ToolSpec
    returns = ""  # The type of its result, as Python spells it, if that is known.
    read_only = False
    is_local = False  # It is known to reach no host.
    needs_approval = False
    timeout: float | None = None
    # A composite acts only through its context, which replays what has already happened, so it
    # is safe to run again after a crash or a pause.
    composite = False
    # The gate calls the tool that the arguments name in this one's place, so it has no `run`.
    forwards = False

    async def run(self, arguments: dict[str, Any], context: "CallContext") -> Any:
        """Return a JSON value. The arguments fit `spec.parameters`."""
        raise NotImplementedError

    async def authorize(self, arguments: dict[str, Any], context: "CallContext") -> None:
        """Ask the user whatever must be asked. This may be repeated, so it runs nothing."""
        if self.needs_approval and not context.typed_by_user:
            await context.confirm(self.spec.name, "call")

    def is_read_only(self, arguments: dict[str, Any], context: "CallContext") -> bool:
        """Tell whether this call changes nothing, so that it may be repeated."""
        return self.read_only

    def may_overlap(self, arguments: dict[str, Any], context: "CallContext") -> bool:
        """Tell whether a read-only call may run beside others, since none can depend on it."""
        return True

    @cached_property
    def checker(self) -> ArgumentValidator:
        return ArgumentValidator(self.spec.parameters)


class SearchHit(NamedTuple):
    """A search result. `line` is the signature and summary that the model reads."""

    name: str
    line: str
    score: float


class Source(Protocol):
    """Tools that are found by search, rather than always listed."""

    async def get(self, name: str) -> Tool | None: ...

    async def search(
        self, query: str, limit: int, journal: Journal | None = None
    ) -> list[SearchHit]:
        """Return good matches, best first. `journal` comes with a query that the user wrote."""


class Catalog:
    """The tools that a run can call: those that are always listed, and those in its sources."""

    def __init__(self, listed: Iterable[Tool], sources: Sequence[Source] = ()) -> None:
        self.listed: dict[str, Tool] = {}
        self.sources = sources
        for tool in listed:
            if self.listed.setdefault(tool.spec.name, tool) is not tool:
                raise UsageError(Text("Two tools are named {tool!r}.", tool=tool.spec.name))

    @property
    def has_plans(self) -> bool:
        return "run_plan" in self.listed

    async def find(self, name: str) -> Tool | None:
        """Return the tool with that name, or None. Listed tools come first."""
        if tool := self.listed.get(name):
            return tool
        for source in self.sources:
            if tool := await source.get(name):
                return tool
        return None

    async def get(self, name: str) -> Tool:
        """Return the tool with that name, or raise ToolError with the nearest names."""
        if tool := await self.find(name):
            return tool
        raise ToolError(await self.explain_missing(name))

    async def describe(self, names: Iterable[str]) -> list[ToolSpec]:
        """Return the specs of tools that search found, each described in one paragraph."""
        tools = [await self.find(name) for name in names if name not in self.listed]
        return [
            ToolSpec(tool.spec.name, _summary(tool), tool.spec.parameters) for tool in tools if tool
        ]

    async def explain_missing(self, name: str) -> Text:
        """Tell the model that there is no such tool, and which names are near."""
        import difflib

        found = [hit.name for hit in await self.search(name)]
        near = difflib.get_close_matches(name, [*self.listed, *found], cutoff=0.5) or found
        hint = Text("Near names: {names}.", names=", ".join(near)) if near else ""
        return joined(" ", [Text("There is no tool named {name!r}.", name=name), hint])

    async def search(self, query: str, journal: Journal | None = None) -> list[SearchHit]:
        """Return the best matches from all sources, without the tools that are listed anyway."""
        hits = [
            hit
            for source in self.sources
            for hit in await source.search(query, MAX_OFFERS, journal)
            if hit.name not in self.listed
        ]
        return sorted(hits, key=lambda hit: -hit.score)[:MAX_OFFERS]


def _summary(tool: Tool) -> str:
    return " ".join(filter(None, [tool.spec.summary, tool.returns and f"Returns {tool.returns}."]))
