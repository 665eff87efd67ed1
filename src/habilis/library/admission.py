"""The checks that every tool must pass before it is stored, whoever wrote it."""

import ast
import asyncio
import math
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from habilis.arguments import ArgumentValidator
from habilis.errors import NotAdmitted, Outage, SandboxUnavailable, ToolError
from habilis.library import test_files
from habilis.library.file_access import PathPolicy, paths_in
from habilis.library.runner import ToolJob
from habilis.library.tool_file import ToolFile, parse
from habilis.library.toolset import Toolset
from habilis.library.version import Contract, Example, Origin, Verdict, Version
from habilis.sandbox import Program, Report
from habilis.text import Text, joined
from habilis.tools.discovery import spec_from_docstring
from habilis.transcript import ToolSpec
from habilis.values import as_text, clip, show_call

# Any other name resolves too, so that tests which replace `fetch` can still be collected.
_DO_NOTHING = """
def {name}(*args, **kwargs):
    pass

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: None
"""


class WeakTests(NotAdmitted):
    """Tests were refused. The fault is in the test file, not in the tool."""


class Candidate(NamedTuple):
    """A file that loads in the sandbox, with its packages installed."""

    file: ToolFile
    program: Program
    spec: ToolSpec

    def as_version(self, tests: str, verdict: Verdict, origin: Origin) -> Version:
        returns = self.file.function.returns
        return Version(
            spec=self.spec,
            returns=ast.unparse(returns) if returns else "",
            source=self.program.source,
            tests=tests,
            lock=self.program.lock,
            needs=self.file.needs,
            requests=self.file.requests,
            verdict=verdict,
            origin=origin,
        )


class Admission:
    """Loads a tool in the sandbox, and runs its tests and the user's cases on it."""

    def __init__(self, toolset: Toolset) -> None:
        self._toolset, self._sandbox = toolset, toolset.sandbox

    async def load(self, file: ToolFile, progress: Callable[[str], None]) -> Candidate:
        """Call this only once the file's needs are granted."""
        packages = file.needs.packages
        lock = await self._sandbox.lock(packages, progress) if packages else ""
        program = Program(file.name, file.source, lock)
        described = await self._sandbox.describe(program)
        spec = spec_from_docstring(file.name, described.docstring, described.parameters)
        ArgumentValidator(spec.parameters)
        return Candidate(file, program, spec)

    async def test(self, program: Program, tests: str) -> Report:
        """Run the tests on a tool. Raises WeakTests if passing them would prove nothing."""
        try:
            parse(tests, Text("The test file"))
        except NotAdmitted as error:
            raise WeakTests(error.text) from None
        stub = Program(program.name, _DO_NOTHING.format(name=program.name), program.lock)
        idle, report = await asyncio.gather(
            self._sandbox.test(stub, tests), self._sandbox.test(program, tests)
        )
        if not idle.cases:
            raise WeakTests(
                Text(
                    "The test file does not run: {error}",
                    error=idle.error or Text("it has no tests"),
                )
            )
        if idle.passed:
            raise WeakTests(Text("A function that does nothing passes these tests."))
        _refuse_broken_setup(report, idle)
        if report.passed:
            if not idle.error and len(report.cases) != len(idle.cases):
                return Report(report.cases, "The tool changed which tests were run.")
            await self._refuse_constant(program, tests, report)
        return report

    async def check_version(self, version: Version) -> list[str]:
        """List the contract's cases that a version gets wrong.

        Nothing goes out to a host here, so a networked tool has only its tests.
        """
        if version.needs.is_networked:
            return []
        return await self.check_cases(version.program, version.spec, version.contract)

    async def check_cases(
        self, program: Program, spec: ToolSpec, contract: Contract | None
    ) -> list[str]:
        """List what the tool gets wrong of the user's examples and of its past failures."""
        if contract is None:
            return []
        policy = PathPolicy(self._toolset.home)
        outcomes = [await self.check_example(program, spec, e, policy) for e in contract.examples]
        for arguments in contract.failures:
            _, error = await self.attempt(program, spec, arguments, policy)
            outcomes.append(error and f"{show_call(spec.name, arguments)} fails again: {error}")
        return list(filter(None, outcomes))

    async def check_example(
        self, program: Program, spec: ToolSpec, example: Example, policy: PathPolicy
    ) -> str:
        """Say how the tool gets the example wrong, or "" if it is right."""
        call = show_call(spec.name, example.arguments)
        result, error = await self.attempt(program, spec, example.arguments, policy)
        if error:
            return f"{call} must return {as_text(example.result)}, but failed: {error}"
        if same_value(result, example.result):
            return ""
        return f"{call} must return {as_text(example.result)}, not {clip(as_text(result), 1000)}"

    async def attempt(
        self, program: Program, spec: ToolSpec, arguments: dict[str, Any], policy: PathPolicy
    ) -> tuple[Any, str]:
        """Make one call with no host and no writable file, and return its result or error."""
        try:
            arguments = ArgumentValidator(spec.parameters).check(arguments)
            places = {named: policy.place(named) for named in paths_in(arguments, spec.parameters)}
            job = ToolJob(program, spec.parameters, arguments, places)
            result, _ = await self._toolset.runner.run(job)
        except (Outage, SandboxUnavailable):
            raise
        except ToolError as error:
            return None, str(error)
        return result, ""

    async def _refuse_constant(self, program: Program, tests: str, report: Report) -> None:
        """Raise WeakTests if a function that always returns one value passes the tests.

        Tests of errors are left out: a stub that also raised would pass those too. The constant is
        the tool's own first result, and that call has its real effect. So the tests run twice, and
        one that asserts the effect fails the second time.
        """
        twice = test_files.joined(tests, test_files.renamed_apart(tests, tests))
        constant = await self._sandbox.test(program, twice, mode="constant")
        of_results = {
            case.name
            for case in report.cases
            if case.observations and not any(call.raised for call in case.observations)
        } or {case.name for case in report.cases}
        pairs = zip(report.cases * 2, constant.cases, strict=False)
        failed = {case.name for case, with_constant in pairs if not with_constant.passed}
        if not constant.error and not of_results & failed:
            raise WeakTests(
                Text(
                    "A function that always returns the same value passes these tests. They need "
                    "cases with different exact results or, if the result never varies, that "
                    "assert its effect, such as what was written or sent."
                )
            )


def problems_in(report: Report) -> list[str]:
    """List what went wrong in a test run, a line for each failure."""
    failures = [f"{case.name}: {case.message}" for case in report.failures]
    return [*filter(None, [report.error]), *failures]


def _refuse_broken_setup(report: Report, idle: Report) -> None:
    """Raise WeakTests for tests that fail in their own set-up.

    A set-up that works for the stub needs a name that the tool lacks, such as `fetch`.
    """
    reached = {case.name for case in idle.cases if case.observations}
    broken = [
        f"{case.name}: {clip(case.message, 400)}"
        for case in report.failures
        if case.in_setup and (case.observations or case.name not in reached)
    ]
    if broken:
        raise WeakTests(joined("\n", [Text("These tests fail in their own set-up:"), *broken[:5]]))


def same_value(actual: Any, expected: Any) -> bool:
    """Whether two values are equal as JSON.

    A Decimal, which travels as a string, may equal a number.
    """
    if isinstance(actual, dict) and isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(
            same_value(actual[key], expected[key]) for key in actual
        )
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(same_value, actual, expected))
    kinds = {type(actual), type(expected)}
    if float in kinds and kinds <= {int, float}:
        return math.isclose(actual, expected, rel_tol=1e-12)
    if kinds in ({str, int}, {str, float}):
        try:
            return Decimal(str(actual)) == Decimal(str(expected))
        except InvalidOperation:
            return False
    return len(kinds) == 1 and bool(actual == expected)
