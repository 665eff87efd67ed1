"""Adding a file that the forge did not write."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.arguments import OBJECT, STRING, parameters
from habilis.errors import NotAdmitted
from habilis.gate import CallContext, Tool
from habilis.library import test_files
from habilis.library.admission import Admission, Candidate
from habilis.library.archiving import wake
from habilis.library.dependents import recheck_routines
from habilis.library.duplicates import shape
from habilis.library.grants import Grant, obtain
from habilis.library.store import undo_group
from habilis.library.tool_file import read_tool
from habilis.library.toolset import Toolset
from habilis.library.version import Author, Contract, Origin, Verdict, Version
from habilis.sandbox import Report
from habilis.transcript import ToolSpec

_BOOLEAN = {"type": "boolean"}


class AddTool(Tool):
    """A tool, though no agent lists it, so that adding can ask, pause and resume like any call.

    Only the person can `replace` a tool with one that fails its tests, or change those tests by
    naming the version that their file `revises`. An `imported` file takes no name that is in use.
    """

    spec = ToolSpec(
        "add_tool",
        "Test a Python file and store it in the library.",
        parameters(
            {"name": STRING, "source": STRING},
            tests=STRING,
            replace=_BOOLEAN,
            revises={"type": "integer"},
            imported=_BOOLEAN,
            contract=OBJECT,
        ),
    )
    composite = True

    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset

    async def run(self, arguments: dict[str, Any], context: CallContext) -> dict[str, Any]:
        holder = await self._toolset.holder(arguments["name"])
        addition = _Addition(self._toolset, arguments, context, holder and holder.version)
        with undo_group():
            return await addition.run()


class _Addition:
    def __init__(
        self, toolset: Toolset, order: dict[str, Any], context: CallContext, current: Version | None
    ) -> None:
        self._toolset, self._order, self._context, self._current = toolset, order, context, current
        self._admission, self._name = Admission(toolset), order["name"]
        by_person, imported = context.typed_by_user, order.get("imported")
        self._author: Author = "import" if imported else "person" if by_person else "client"
        self._previous = None if order.get("replace") and self._author == "person" else current
        self._revises = order.get("revises") if self._author == "person" else None

    async def run(self) -> dict[str, Any]:
        toolset, name, current = self._toolset, self._name, self._current
        file = read_tool(name, self._order["source"])
        tests = self._tests()
        unchanged = current is not None and (current.source, current.tests) == (file.source, tests)
        if not unchanged:
            self._check_name_is_open()
        held = await toolset.grants.get(name) if current else Grant()
        grant = await obtain(held, name, file.needs, file.source, self._context)
        routines = {}
        if current and unchanged:
            stored = current
            await wake(toolset, name, "it was added again", automatic=False)
        else:
            candidate = await self._admission.load(file, self._report)
            stored = await self._store(await self._admitted(candidate, tests))
        if grant != await toolset.grants.get(name):
            await toolset.grants.put(name, grant)
        if not unchanged:
            routines = await recheck_routines(toolset, name)
        outcome = {"name": name, "version": stored.number, "tests": str(stored.verdict)}
        return outcome | ({"routines": routines} if routines else {})

    def _tests(self) -> str:
        """Stored tests that the new file lacks, such as a repair's, stay."""
        given: str = self._order.get("tests", "")
        stored = self._previous.tests if self._previous else ""
        if self._revises is not None or stored.strip() in given:
            return given
        if given.strip() in stored:
            return stored
        if self._author == "client":
            return test_files.joined(stored, test_files.renamed_apart(given, stored))
        lacking = test_files.without(stored, test_files.names_in(given))
        return test_files.joined(lacking, given) if test_files.names_in(lacking) else given

    def _check_name_is_open(self) -> None:
        previous = self._previous
        if self._revises is not None and self._revises != (self._current and self._current.number):
            raise NotAdmitted(f"{self._name} has changed since version {self._revises}.")
        if previous and self._author == "import":
            raise NotAdmitted(f"Another {self._name} is here. Remove it, or use another toolset.")
        if previous and (previous.routine or not (previous.tests or self._author == "person")):
            raise NotAdmitted(
                f"Another {self._name} is stored, and no test can show that this one does its "
                "job. Choose another name, or use `habilis tools add --replace`."
            )

    async def _admitted(self, candidate: Candidate, tests: str) -> Version:
        name, previous, verdict = self._name, self._previous, Verdict()
        if previous and previous.tests not in ("", tests) and self._revises is None:
            report = await self._admission.test(candidate.program, previous.tests)
            _require_pass(report, f"Another {name} is stored, and this one fails its tests")
        if tests:
            self._report("testing")
            report = await self._admission.test(candidate.program, tests)
            _require_pass(report, f"{name} was not admitted")
            verdict = Verdict(len(report.cases))
        contract = previous.contract if previous else self._given_contract()
        origin = Origin(self._author, time.time(), self._context.journal.conversation)
        version = replace(candidate.as_version(tests, verdict, origin), contract=contract)
        if wrong := await self._admission.check_version(version):
            raise NotAdmitted("\n".join([f"{name} fails a case that it must pass.", *wrong]))
        return version

    async def _store(self, version: Version) -> Version:
        previous = self._previous
        succeeds = previous is not None and shape(previous) == shape(version)
        return await self._toolset.store(version, self._current, succeeds=succeeds)

    def _given_contract(self) -> Contract | None:
        try:
            contract: Contract | None = msgspec.convert(
                self._order.get("contract"), Contract | None
            )
        except msgspec.ValidationError as error:
            raise NotAdmitted(f"The contract of {self._name} is wrong: {error}") from error
        return contract

    def _report(self, text: str) -> None:
        self._context.report(self._name, text)


def _require_pass(report: Report, headline: str) -> None:
    if not report.passed:
        raise NotAdmitted("\n".join([f"{headline}.", *problems_in(report)[:10]]))


def problems_in(report: Report) -> list[str]:
    failures = [f"{case.name}: {case.message}" for case in report.failures]
    return [*filter(None, [report.error]), *failures]
