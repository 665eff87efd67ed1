"""What can be read about the stored tools, as plain data."""

import msgspec
from msgspec import Struct

from habilis.library import Needs, Origin, Toolset, Verdict, Version
from habilis.library.mutation import Strength
from habilis.library.store import DamagedVersion, State, no_such_tool
from habilis.tools.discovery import one_line
from habilis.transcript import ToolSpec
from habilis.values import as_text, show_call

_SUMMARIES = """
    SELECT tools.name, versions.number, versions.body, state, pinned, survivor,
        strengths.pending, strengths.body, EXISTS (
        SELECT 1 FROM uses WHERE uses.toolset = tools.toolset AND uses.name = tools.name
        AND uses.version = versions.number AND succeeded = 1
    )
    FROM tools
    JOIN versions ON versions.toolset = tools.toolset AND versions.name = tools.name
    LEFT JOIN strengths ON strengths.toolset = tools.toolset AND strengths.name = tools.name
        AND strengths.number = versions.number
    WHERE tools.toolset = ? AND {} ORDER BY tools.name, versions.number"""
_CURRENT = "versions.number = tools.version"


class _Ignored(Struct):
    pass


class Head(Struct):
    """The part of a stored version that a list shows. Decoding it skips the code and tests."""

    spec: ToolSpec
    origin: Origin
    number: int = 1
    returns: str = ""
    needs: Needs = Needs()
    verdict: Verdict = Verdict()
    routine: _Ignored | None = None


_DAMAGED = Head(ToolSpec("", "", {}), Origin("person", 0))
_decode_head = msgspec.json.Decoder(Head).decode
_decode_strength = msgspec.json.Decoder(Strength).decode


def decode_head(body: str) -> Head:
    """Decode a row of `versions`. A damaged one gives a head with nothing in it."""
    try:
        return _decode_head(body)
    except ValueError:
        return _DAMAGED


class ToolSummary(Struct):
    """`strength` is None until it is scored, and where there is nothing to score."""

    name: str
    version: int
    signature: str
    state: State
    pinned: bool
    merged_into: str | None
    routine: bool
    author: str
    at: float
    tested: bool
    verdict: str
    blind: bool
    provisional: bool
    strength: float | None
    damaged: bool

    @property
    def marks(self) -> str:
        if self.damaged:
            return str(DamagedVersion(f"Version {self.version}"))
        marks = {
            f"version {self.version}": True,
            f"merged into {self.merged_into}": self.merged_into,
            self.state: self.state in ("archived", "removed"),
            "pinned": self.pinned,
            "routine": self.routine,
            self.verdict: True,
            "tests written blind": self.blind,
            f"test strength {self.strength or 0:.0%}": self.strength is not None,
            "provisional until a live call succeeds": self.provisional,
        }
        return ", ".join(text for text, applies in marks.items() if applies)


class Change(Struct):
    at: float
    action: str
    undone: bool


class ToolUse(Struct):
    """The calls of one version in one conversation, whose id is empty if it has been deleted."""

    conversation: str
    version: int
    at: float
    calls: int
    failures: int


async def summaries(toolset: Toolset, *, every_state: bool = False) -> list[ToolSummary]:
    return await _summaries(
        toolset, _CURRENT if every_state else f"{_CURRENT} AND state = 'active'"
    )


async def versions_of(toolset: Toolset, name: str) -> list[ToolSummary]:
    if found := await _summaries(toolset, "tools.name = ?", name):
        return found
    raise no_such_tool(name)


async def summary_of(toolset: Toolset, name: str) -> ToolSummary:
    """The summary of the tool's current version."""
    if found := await _summaries(toolset, f"{_CURRENT} AND tools.name = ?", name):
        return found[0]
    raise no_such_tool(name)


async def chosen(toolset: Toolset, name: str, number: int | None = None) -> Version:
    """That version, or else the current one, in whatever state the tool is."""
    if standing := await toolset.standing(name):
        return await toolset.version(name, standing.version if number is None else number)
    raise no_such_tool(name)


async def changes_to(toolset: Toolset, name: str) -> list[Change]:
    rows = await toolset.database.read(
        "SELECT at, action, undone FROM changes WHERE toolset = ? AND name = ? ORDER BY number",
        (toolset.name, name),
    )
    return [Change(at, action, bool(undone)) for at, action, undone in rows]


async def runs_of(toolset: Toolset, name: str, number: int | None = None) -> list[ToolUse]:
    """The latest first."""
    await chosen(toolset, name, number)
    rows = await toolset.database.read(
        "SELECT conversation, version, max(at), count(*), count(*) - sum(succeeded) FROM uses "
        "WHERE toolset = ? AND name = ? GROUP BY conversation, version ORDER BY max(at) DESC",
        (toolset.name, name),
    )
    return [ToolUse(*row) for row in rows if number in (None, row[1])]


async def toolsets(toolset: Toolset) -> dict[str, int]:
    """Each toolset in the library's database, with its number of active tools."""
    sql = "SELECT toolset, count(*) FROM tools WHERE state = 'active' GROUP BY toolset"
    return dict(sorted(await toolset.database.read(sql)))


def own_cases(version: Version) -> list[str]:
    name, contract = version.name, version.contract
    if contract is None:
        return []
    return [
        *(f"{show_call(name, e.arguments)} returns {as_text(e.result)}" for e in contract.examples),
        *(f"{show_call(name, arguments)} does not fail" for arguments in contract.failures),
    ]


def difference(old: Version, new: Version) -> str:
    import difflib

    files = {f"{new.name}.py": (old.source, new.source)}
    files[f"test_{new.name}.py"] = old.tests, new.tests
    return "\n".join(
        line
        for file, (before, after) in files.items()
        for line in difflib.unified_diff(
            before.splitlines(),
            after.splitlines(),
            f"{file} (version {old.number})",
            f"{file} (version {new.number})",
            lineterm="",
        )
    )


async def _summaries(toolset: Toolset, condition: str, *values: str) -> list[ToolSummary]:
    rows = await toolset.database.read(_SUMMARIES.format(condition), (toolset.name, *values))
    found = []
    for name, number, body, state, pinned, survivor, pending, strength, has_worked in rows:
        head = decode_head(body)
        damaged = head is _DAMAGED
        summary = ToolSummary(
            name=name,
            version=number,
            signature=name if damaged else one_line(head.spec, head.returns),
            state=state,
            pinned=bool(pinned),
            merged_into=survivor or None,
            routine=head.routine is not None,
            author="unknown" if damaged else head.origin.author,
            at=head.origin.at,
            tested=bool(head.verdict.passed),
            verdict="damaged" if damaged else str(head.verdict),
            blind=head.verdict.blind,
            provisional=bool(head.needs.hosts) and not has_worked,
            strength=_decode_strength(strength).share if pending == 0 else None,
            damaged=damaged,
        )
        found.append(summary)
    return found
