"""One version of a tool. These are stored as JSON and never changed: add fields, with defaults."""

from typing import Any, Literal

from msgspec import field

from habilis.entries import Record
from habilis.sandbox import Program
from habilis.tools.discovery import one_line
from habilis.transcript import ToolSpec, Usage

Author = Literal["forge", "person", "client", "import"]


class Needs(Record, frozen=True, forbid_unknown_fields=True):
    """What a tool declares in its header. `read_only` is its claim to change nothing outside."""

    packages: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    read_only: bool = False


class Example(Record, frozen=True):
    arguments: dict[str, Any]
    result: Any


class Contract(Record, frozen=True):
    """What the writer and the examiner both work from.

    `failures` are arguments on which the tool once failed in use. They and the examples are
    cases that every later version must pass. They are the person's, so no test file holds them.
    """

    signature: str
    requirement: str
    needs: Needs = Needs()
    examples: tuple[Example, ...] = ()
    failures: tuple[dict[str, Any], ...] = ()


class Verdict(Record, frozen=True):
    """`passed` is 0 for an untested tool. `blind` tests were written without seeing the code.

    They are `strengthened` once the examiner has added some for the mutants that survived.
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
    """What a kept plan has beyond its code. `pins` is the version of each tool that it calls.

    `aliases`, which format 1 stored for merged names, is not followed: each name runs its own code.
    """

    pins: dict[str, int]
    recording: Any = None
    aliases: dict[str, str] = field(default_factory=dict)


class Version(Record, frozen=True, kw_only=True):
    """`requests` are examples of what a person might ask of the tool, for search."""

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
        return one_line(self.spec, self.returns)

    @property
    def program(self) -> Program:
        return Program(self.name, self.source, self.lock)
