"""Define what goes into the sandbox and what comes out."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct


class Program(Struct, frozen=True):
    """A tool's file, which defines the function `name`. `lock` pins its packages."""

    name: str
    source: str
    lock: str = ""


class Access(Struct, frozen=True):
    """What one call may reach.

    A host is `NAME` or `*.NAME`, with `:PORT` unless 80 or 443. Only `internal_hosts` may
    resolve to a private address. Secrets arrive as environment variables.
    """

    hosts: tuple[str, ...] = ()
    internal_hosts: tuple[str, ...] = ()
    secrets: dict[str, str] = {}


class Limits(Struct, frozen=True):
    """Bounds on one call, or on one run of a test file. `test_seconds` is for each test in it."""

    seconds: float = 60
    memory_mb: int = 2048
    disk_mb: int = 1024
    result_mb: int = 16
    test_seconds: float = 10


class Description(Struct, frozen=True):
    """A tool's function as Python sees it. `parameters` is a JSON Schema."""

    parameters: dict[str, Any]
    docstring: str


class Observation(Struct, frozen=True):
    """One call that a test made to the tool.

    `arguments` is by name and in JSON form. `shown` is the call and its outcome for a reader,
    such as `is_leap(year=1900) returned True`, with the start of any file that was passed.
    `texts` has the whole of each such file that is short and in UTF-8, by parameter.
    """

    arguments: dict[str, Any]
    shown: str
    raised: bool
    texts: dict[str, str] = {}


class CaseResult(Struct, frozen=True):
    """One test. A skipped or expected failure has not passed.

    `in_setup` says that the test's own code failed, in a way that no result of the tool caused.
    """

    name: str
    passed: bool
    message: str = ""
    observations: tuple[Observation, ...] = ()
    in_setup: bool = False


class Report(Struct, frozen=True):
    """A run of a test file. `error` says why it was not collected or did not reach its end."""

    cases: tuple[CaseResult, ...] = ()
    error: str = ""

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if not case.passed]

    @property
    def passed(self) -> bool:
        return bool(self.cases) and not self.error and not self.failures


# "constant" lets the tool return once and gives that same result to every later call.
TestMode = Literal["real", "constant"]

# Takes a line for the user to read while packages are installed.
Progress = Callable[[str], None]
