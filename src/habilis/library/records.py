"""The plain data that the library reports: summaries, histories, test results and statistics."""

from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from habilis.entries import CallFinished, Record
from habilis.events import Result
from habilis.library.version import (
    DamagedVersion,
    Needs,
    Origin,
    State,
    ToolState,
    Verdict,
    Version,
)
from habilis.text import Text
from habilis.tools.discovery import one_line
from habilis.transcript import ToolSpec

# Each routine that was checked again, with the problems that keep it on the versions that it had.
Rechecks = dict[str, list[str]]
# Why generated inputs cannot compare two tools.
Doubt = Literal["files", "clock", "slow", "few_inputs"]


class _Ignored(Struct):
    pass


class Head(Struct):
    """The part of a stored version that a list shows. Decoding it skips the code and tests."""

    spec: ToolSpec
    origin: Origin
    returns: str = ""
    needs: Needs = Needs()
    verdict: Verdict = Verdict()
    routine: _Ignored | None = None


_DAMAGED = Head(ToolSpec("", "", {}), Origin("person", 0))
_decode_head = msgspec.json.Decoder(Head).decode


def decode_head(body: str) -> Head:
    """Decode a row of `versions`. A damaged one gives a head with nothing in it."""
    try:
        return _decode_head(body)
    except ValueError:
        return _DAMAGED


class Survivor(Record, frozen=True):
    """A small change to a tool's code, a mutant, that none of its tests catches."""

    line: int
    change: str


class Strength(Record, frozen=True):
    """How a tool's tests fared against its mutants.

    With nothing `tried`, the code has nothing to mutate or does not pass its tests.
    """

    tried: int = 0
    survivors: tuple[Survivor, ...] = ()

    @property
    def share(self) -> float | None:
        return 1 - len(self.survivors) / self.tried if self.tried else None


class ToolSummary(Struct):
    """One version of a tool, without its code.

    `strength` is None until it is scored, and where there is nothing to score.
    """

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
    description: str

    @classmethod
    def of(
        cls, name: str, state: ToolState, head: Head, strength: Strength | None, has_worked: bool
    ) -> "ToolSummary":
        damaged = head is _DAMAGED
        return cls(
            name=name,
            version=state.version,
            signature=name if damaged else one_line(head.spec, head.returns),
            state=state.state,
            pinned=state.pinned,
            merged_into=state.survivor or None,
            routine=head.routine is not None,
            author="unknown" if damaged else head.origin.author,
            at=head.origin.at,
            tested=bool(head.verdict.passed),
            verdict="damaged" if damaged else str(head.verdict),
            blind=head.verdict.blind,
            provisional=bool(head.needs.hosts) and not has_worked,
            strength=strength.share if strength else None,
            damaged=damaged,
            description=str(DamagedVersion(name))
            if damaged
            else head.spec.description.partition("\n")[0],
        )

    @property
    def marks(self) -> str:
        """The version, the state and what the tests showed, in one line."""
        if self.damaged:
            return str(DamagedVersion(Text("Version {number}", number=self.version)))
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
    """One entry in a tool's log of changes."""

    at: float
    action: str
    undone: bool


class History(Struct):
    """A tool's versions and all that was done to it, oldest first."""

    current: int
    versions: list[ToolSummary]
    changes: list[Change]


class Diff(Struct):
    """A unified diff of two versions' code and tests. It is empty if they are the same."""

    old: int
    new: int
    diff: str

    @classmethod
    def between(cls, old: Version, new: Version) -> "Diff":
        import difflib

        before, after = old.files, new.files
        lines = (
            line
            for file in after
            for line in difflib.unified_diff(
                before[file].splitlines(),
                after[file].splitlines(),
                f"{file} (version {old.number})",
                f"{file} (version {new.number})",
                lineterm="",
            )
        )
        return cls(old.number, new.number, "\n".join(lines))


class ToolUse(Struct):
    """The calls of one version in one conversation, whose id is empty if it has been deleted."""

    conversation: str
    version: int
    at: float
    calls: int
    failures: int


class Stored(Struct):
    """A tool that was added, edited, made or fixed. `tests` says how many passed."""

    name: str
    version: int
    tests: str
    routines: Rechecks = {}


class StateChange(Struct):
    """What was done to a tool, such as "archived". It is not `changed` if it was so already."""

    name: str
    action: str
    changed: bool = True
    routines: Rechecks = {}

    def lines(self) -> list[str]:
        action = self.action if self.changed else f"already {self.action}"
        return [f"{self.name}: {action}", *describe_rechecks(self.routines)]


class Strengthened(Record, frozen=True):
    """What came of asking the examiner for more tests. `version` is the current one afterwards.

    `caught` counts the mutants newly caught. `disagreements` are new tests that the tool fails,
    which are not stored: either may be wrong. `error` says why nothing could be done.
    """

    name: str
    version: int = 0
    caught: int = 0
    disagreements: tuple[str, ...] = ()
    error: str | None = None

    @classmethod
    def of(cls, call: CallFinished) -> "Strengthened":
        if call.error is not None:
            return cls(call.arguments["name"], error=call.error)
        return msgspec.convert(call.result, cls)

    def lines(self) -> list[str]:
        """Return what the user should be told, which may be nothing."""
        lines = [f"The examiner disagrees with {call}" for call in self.disagreements]
        if self.caught:
            more = f"its new tests catch {self.caught} more of its mutants"
            lines.insert(0, f"{self.name} is now version {self.version}: {more}.")
        if self.error:
            cause = " ".join(self.error.split())
            lines.append(f"The tests of {self.name} were not strengthened. {cause}")
        return lines


def strengthening_call(name: str) -> tuple[str, dict[str, Any]]:
    """Return the call that strengthens a tool's tests. It goes to the forge, with its examiner."""
    return "fix_tool", {"name": name, "problem": "", "strengthen": True}


class Tested(Struct):
    """The outcome of running a stored tool's tests again. It passed if there are no `problems`.

    `tests` counts the user's own cases too. `survivors` are mutants that no test catches.
    """

    name: str
    version: int
    tests: int
    problems: list[str]
    strength: float | None = None
    mutants: int = 0
    survivors: tuple[Survivor, ...] = ()
    strengthened: Strengthened | None = None


class Stats(Struct):
    """What a tool cost to build, how it has been used, and what that may have saved.

    `build_tokens` includes `refused_build_tokens`, which were spent on builds that stored nothing.
    A tool that was never admitted has the state "refused". Dollars are at the writer's list price,
    and None where no price is known.

    A reuse is a conversation, other than one that built it, in which the tool worked, unless it
    is a routine's run or a batch's row that failed. The savings assume that each reuse would
    otherwise have paid for the first admitted build again.
    """

    name: str
    state: State | Literal["refused"]
    strength: float | None
    build_tokens: int
    estimated_build_dollars: float | None
    uses: int
    failures: int
    seconds: float
    last_used: float | None
    reuses: int
    estimated_tokens_saved: int
    estimated_dollars_saved: float | None
    refused_build_tokens: int


class Day(Struct):
    start: float
    calls: int = 0
    failures: int = 0
    build_tokens: int = 0


class DailyUse(Struct):
    """Calls and builds by day. `build_dollars` is for one tool, at the writer's list price."""

    days: list[Day]
    build_dollars: float | None


class Merge(NamedTuple):
    """Two tools that agreed on that many `inputs`, of which the `survivor` is to stay.

    `combined` is the survivor's next version: the same code, with both sets of tests.
    """

    merged: Version
    survivor: Version
    combined: Version
    inputs: int


class Disagreement(NamedTuple):
    """Two similar tools that differ. `calls` shows one input, and what each makes of it."""

    names: tuple[str, str]
    calls: list[str]


class Undecided(NamedTuple):
    """Two tools that pass each other's tests, but that generated inputs cannot compare."""

    names: tuple[str, str]
    doubt: Doubt


class Tidying(NamedTuple):
    """What could be merged or archived, and why the rest stays. `archives` has the reasons."""

    merges: list[Merge]
    disagreements: list[Disagreement]
    undecided: list[Undecided]
    archives: dict[str, str]


class Exported(Struct):
    """The `tools` that were written, and what was left out.

    `withheld` tools are damaged, or seem to hold the user's data. `cases_left` counts the user's
    own examples and failed calls.
    """

    tools: list[str] = []
    withheld: dict[str, str] = {}
    routines_left: list[str] = []
    cases_left: int = 0


class Imported(NamedTuple):
    """How one file of an import fared.

    `result` is None for a routine, and for a tool that is here already or is unreadable.
    """

    name: str
    status: str
    detail: str
    result: Result | None = None


def describe_rechecks(routines: Rechecks) -> list[str]:
    return [
        f"{routine} stays on the version that it had: {'; '.join(problems)}"
        if problems
        else f"{routine} still works"
        for routine, problems in routines.items()
    ]
