"""Adding a file that the forge did not write."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.arguments import OBJECT, STRING, parameters
from habilis.errors import NotAdmitted
from habilis.gate import CallContext, Tool
from habilis.library import test_files
from habilis.library.admission import Admission, Candidate, problems_in
from habilis.library.duplicates import shape
from habilis.library.grants import obtain
from habilis.library.tool_file import check_new_name, read_tool
from habilis.library.toolset import Toolset
from habilis.library.usage import unarchive
from habilis.library.version import (
    Author,
    Contract,
    Grant,
    Origin,
    Verdict,
    Version,
    declaring_utf8,
)
from habilis.sandbox import Report
from habilis.text import Text, joined
from habilis.transcript import ToolSpec

_BOOLEAN = {"type": "boolean"}


class AddTool(Tool):
    """Tests a Python file and stores it.

    No agent lists it: it is a tool so that adding can ask, pause and resume like any call. Only the
    user can `replace` a tool with one that fails its tests, or change those tests by naming the
    version that their file `revises`. An `imported` file takes no name that is in use.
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
        current = await self._toolset.store.find(arguments["name"])
        return await _Addition(self._toolset, arguments, context, current).run()


class _Addition:
    """Carries out one call of `add_tool`."""

    def __init__(
        self,
        toolset: Toolset,
        arguments: dict[str, Any],
        context: CallContext,
        current: Version | None,
    ) -> None:
        self._toolset, self._context = toolset, context
        self._arguments, self._current = arguments, current
        self._admission = Admission(toolset)
        self._name = arguments["name"]
        by_user = context.typed_by_user
        imported = arguments.get("imported")
        self._author: Author = "import" if imported else "person" if by_user else "client"
        self._previous = None if arguments.get("replace") and self._author == "person" else current
        self._revises = arguments.get("revises") if self._author == "person" else None

    async def run(self) -> dict[str, Any]:
        toolset, name, current = self._toolset, self._name, self._current
        file = read_tool(name, self._arguments["source"])
        tests = self._tests()
        given = [declaring_utf8(file.source), declaring_utf8(tests)]
        unchanged = current is not None and [*current.files.values()] == given
        if not unchanged:
            self._check_name_is_open()
        held = await toolset.grants.get(name) if current else Grant()
        grant = await obtain(held, name, file.needs, file.source, self._context)
        async with toolset.changing(*([] if unchanged else [name])) as routines:
            if current and unchanged:
                stored = current
                await unarchive(toolset.store, name, "it was added again", automatic=False)
            else:
                candidate = await self._admission.load(file, self._report)
                stored = await self._store(await self._admitted(candidate, tests))
            if grant != await toolset.grants.get(name):
                await toolset.grants.put(name, grant)
        outcome = {"name": name, "version": stored.number, "tests": str(stored.verdict)}
        return outcome | ({"routines": routines} if routines else {})

    def _tests(self) -> str:
        """Return the given tests, with any stored ones that they lack, such as a repair's."""
        given: str = self._arguments.get("tests", "")
        stored = self._previous.tests if self._previous else ""
        if self._revises is not None or declaring_utf8(stored).strip() in declaring_utf8(given):
            return given
        if test_files.holds(declaring_utf8(stored), declaring_utf8(given)):
            return stored
        if self._author == "client":
            return test_files.joined(stored, test_files.renamed_apart(given, stored))
        lacking = test_files.without(stored, test_files.names_in(given))
        return test_files.joined(lacking, given) if test_files.names_in(lacking) else given

    def _check_name_is_open(self) -> None:
        previous = self._previous
        if self._current is None and self._author != "import":
            check_new_name(self._name)
        if self._revises is not None and self._revises != (self._current and self._current.number):
            raise NotAdmitted(
                Text(
                    "{name} has changed since version {number}.",
                    name=self._name,
                    number=self._revises,
                )
            )
        if previous and self._author == "import":
            raise NotAdmitted(
                Text("Another {name} is here. Remove it, or use another toolset.", name=self._name)
            )
        if previous and (previous.routine or not (previous.tests or self._author == "person")):
            raise NotAdmitted(
                Text(
                    "Another {name} is stored, and no test can show that this one does its job. "
                    "Choose another name, or use `habilis tools add --replace`.",
                    name=self._name,
                )
            )

    async def _admitted(self, candidate: Candidate, tests: str) -> Version:
        name = self._name
        previous = self._previous
        verdict = Verdict()
        if previous and previous.tests not in ("", tests) and self._revises is None:
            report = await self._admission.test(candidate.program, previous.tests)
            _require_pass(
                report, Text("Another {name} is stored, and this one fails its tests.", name=name)
            )
        if tests:
            self._report("testing")
            report = await self._admission.test(candidate.program, tests)
            _require_pass(report, Text("{tool} was not admitted.", tool=name))
            verdict = Verdict(len(report.cases))
        contract = previous.contract if previous else self._given_contract()
        origin = Origin(self._author, time.time(), self._context.journal.conversation)
        version = replace(candidate.as_version(tests, verdict, origin), contract=contract)
        if wrong := await self._admission.check_version(version):
            raise NotAdmitted(
                joined("\n", [Text("{name} fails a case that it must pass.", name=name), *wrong])
            )
        return version

    async def _store(self, version: Version) -> Version:
        previous = self._previous
        succeeds = previous is not None and shape(previous) == shape(version)
        return await self._toolset.save(version, self._current, succeeds=succeeds)

    def _given_contract(self) -> Contract | None:
        try:
            contract: Contract | None = msgspec.convert(
                self._arguments.get("contract"), Contract | None
            )
        except msgspec.ValidationError as error:
            raise NotAdmitted(
                Text("The contract of {name} is wrong: {error}", name=self._name, error=error)
            ) from error
        return contract

    def _report(self, text: str) -> None:
        self._context.report(self._name, text)


def _require_pass(report: Report, headline: Text) -> None:
    if not report.passed:
        raise NotAdmitted(joined("\n", [headline, *problems_in(report)[:10]]))
