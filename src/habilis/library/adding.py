"""Adding a file that the forge did not write."""

import time
from typing import Any

from msgspec.structs import replace

from habilis.errors import NotAdmitted
from habilis.gate import CallContext, Tool
from habilis.library.admission import Admission
from habilis.library.grants import Grant, obtain
from habilis.library.library import Library
from habilis.library.source import read_tool
from habilis.library.version import Origin, Verdict, Version
from habilis.sandbox import Report
from habilis.tools.finding import STRING, parameters
from habilis.transcript import ToolSpec


class AddTool(Tool):
    """A tool, though no agent lists it, so that adding can ask, pause and resume like any call."""

    spec = ToolSpec(
        "add_tool",
        "Test a Python file and store it in the library.",
        parameters({"name": STRING, "source": STRING}, tests=STRING, replace={"type": "boolean"}),
    )
    composite = True

    def __init__(self, library: Library) -> None:
        self._library, self._admission = library, Admission(library)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> dict[str, Any]:
        name, library = arguments["name"], self._library
        file = read_tool(name, arguments["source"])
        current = await library.find(name)
        succeeds = None if arguments.get("replace") and context.typed_by_person else current
        tests = arguments.get("tests") or (succeeds.tests if succeeds else "")
        held = await library.grants.get(name) if current else Grant()
        grant = await obtain(held, name, file.needs, file.source, context)
        if current and (current.source, current.tests) == (file.source, tests):
            stored = current
        else:
            candidate = await self._admission.load(file, lambda text: context.report(name, text))
            if succeeds and succeeds.tests not in ("", tests):
                report = await self._admission.test(candidate.program, succeeds.tests)
                _require_pass(report, f"Another {name} is stored, and this one fails its tests")
            verdict = Verdict()
            if tests:
                context.report(name, "testing")
                report = await self._admission.test(candidate.program, tests)
                _require_pass(report, f"{name} was not admitted")
                verdict = Verdict(len(report.cases))
            author = "person" if context.typed_by_person else "client"
            origin = Origin(author, time.time(), context.journal.conversation)  # type: ignore[arg-type]
            version = candidate.as_version(tests, verdict, origin)
            stored = await library.store(_inheriting(version, succeeds), current)
        if grant != held:
            await library.grants.put(name, grant)
        return {"name": name, "version": stored.number, "tests": str(stored.verdict)}


def _inheriting(version: Version, previous: Version | None) -> Version:
    return replace(version, contract=previous.contract) if previous else version


def _require_pass(report: Report, headline: str) -> None:
    if not report.passed:
        failures = [f"{case.name}: {case.message}" for case in report.failures[:10]]
        raise NotAdmitted("\n".join([f"{headline}.", *failures, report.error]).strip())
