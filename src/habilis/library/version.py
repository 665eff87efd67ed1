"""What the library stores: versions, states and grants.

These are kept as JSON, so a change to them may only add fields, with defaults.
"""

import re
from typing import Any, Literal

import msgspec

from habilis.entries import Record
from habilis.errors import ToolError
from habilis.sandbox import Program
from habilis.text import Text
from habilis.tools.discovery import one_line
from habilis.transcript import ToolSpec, Usage
from habilis.values import as_text, show_call

Author = Literal["forge", "person", "client", "import"]
State = Literal["active", "archived", "merged", "removed"]


class Needs(Record, frozen=True, forbid_unknown_fields=True):
    """What a tool declares in its header. `read_only` is its claim to change nothing outside."""

    packages: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    read_only: bool = False

    @property
    def is_networked(self) -> bool:
        """Whether the tool has hosts or secrets, and so cannot be tried on made-up inputs."""
        return bool(self.hosts or self.secrets)


class Example(Record, frozen=True):
    """A call and the result that it must give."""

    arguments: dict[str, Any]
    result: Any


class Contract(Record, frozen=True):
    """What the writer and the examiner both work from.

    `failures` are arguments on which the tool once failed in use. They and the examples are
    cases that every later version must pass. They are the user's, so no test file holds them.
    """

    signature: str
    requirement: str
    needs: Needs = Needs()
    examples: tuple[Example, ...] = ()
    failures: tuple[dict[str, Any], ...] = ()


class Verdict(Record, frozen=True):
    """How a version did in its tests. `passed` is 0 for an untested tool.

    `blind` tests were written without seeing the code. They are `strengthened` once the examiner
    has added some for the mutants that survived.
    """

    passed: int = 0
    blind: bool = False
    repairs: int = 0
    strengthened: bool = False

    def __str__(self) -> str:
        return f"{self.passed} of {self.passed} passed" if self.passed else "untested"


class Origin(Record, frozen=True):
    """Who made a version, and what that cost. "client" is a program's own model."""

    author: Author
    at: float
    conversation: str = ""
    writer: str = ""
    examiner: str = ""
    usage: Usage = Usage()


class Routine(Record, frozen=True):
    """What a kept plan has beyond its code. `pins` is the version of each tool that it calls."""

    pins: dict[str, int]
    recording: Any = None


class Version(Record, frozen=True, kw_only=True):
    """One version of a tool: its schema, code, tests and origin. It never changes once stored.

    `requests` are examples of what a user might ask of the tool, for search.
    """

    spec: ToolSpec
    number: int = 1
    returns: str = ""
    source: str
    tests: str = ""
    lock: str = ""
    needs: Needs = Needs()
    requests: tuple[str, ...] = ()
    contract: Contract | None = None
    verdict: Verdict = Verdict()
    origin: Origin
    routine: Routine | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def line(self) -> str:
        """The signature and the summary, in one line."""
        return one_line(self.spec, self.returns)

    @property
    def program(self) -> Program:
        return Program(self.name, self.source, self.lock)

    @property
    def files(self) -> dict[str, str]:
        """The code and the tests by file name, to be written as UTF-8."""
        source, tests = declaring_utf8(self.source), declaring_utf8(self.tests)
        return {f"{self.name}.py": source, f"test_{self.name}.py": tests}

    @property
    def own_cases(self) -> list[str]:
        """The user's examples and failed calls, which every version must pass, in words."""
        if self.contract is None:
            return []
        examples = [
            f"{show_call(self.name, example.arguments)} returns {as_text(example.result)}"
            for example in self.contract.examples
        ]
        failures = self.contract.failures
        return examples + [f"{show_call(self.name, call)} does not fail" for call in failures]


class ToolState(Record, frozen=True):
    """Which version of a tool is current, and whether it is in use.

    Only an active tool is offered, and only a removed one cannot be called by name. A merged tool
    still runs its own code. Its `survivor` is offered in its place.
    """

    version: int
    state: State = "active"
    pinned: bool = False
    survivor: str = ""


class Grant(Record, frozen=True):
    """What the user has allowed one tool.

    `source` is the code that was last allowed: secrets and folders are granted to it alone.
    `read_only` says that the user accepted the tool's claim to change nothing on its hosts,
    and `always` that its calls need not ask. `update` names the files, and the folders of files,
    that it may replace without asking.
    """

    packages: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    internal_hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    read_only: bool = False
    always: bool = False
    source: str = ""
    update: tuple[str, ...] = ()

    @property
    def allows_anything(self) -> bool:
        return self != Grant(read_only=self.read_only, source=self.source)


def declaring_utf8(source: str) -> str:
    """Make a source's coding line, if it has one, name UTF-8, in which it will be written out."""
    # PEP 263: in the first line, or in the second after a comment or a blank line.
    found = re.match(
        r"\ufeff?(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)", source
    )
    if not found or found[1].lower() == "utf-8":
        return source
    return f"{source[: found.start(1)]}utf-8{source[found.end(1) :]}"


class DamagedVersion(ToolError):
    """A version's row in the database cannot be read."""

    def __init__(self, name: Text | str = "") -> None:
        super().__init__(
            Text(
                "{name} is damaged in the database. Go back with `habilis tools rollback`, or "
                "`habilis tools remove` it and add it again.",
                name=name or Text("A tool"),
            )
        )


_decode_version = msgspec.json.Decoder(Version).decode


def decode_version(body: str, name: Text | str = "") -> Version:
    """Decode a row of `versions`. Raises DamagedVersion."""
    try:
        return _decode_version(body)
    except ValueError as error:
        raise DamagedVersion(name) from error


def readable_version(body: str) -> Version | None:
    """Decode a row of `versions`, or give None if it is damaged."""
    try:
        return decode_version(body)
    except DamagedVersion:
        return None
