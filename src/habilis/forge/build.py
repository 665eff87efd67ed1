"""One build: draft and tests side by side, then trial and repair until admitted or refused."""

import asyncio
import time
from collections.abc import Awaitable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from habilis.errors import NotAdmitted, Outage, SandboxUnavailable, ToolError
from habilis.forge import examples
from habilis.forge.brief import Brief
from habilis.forge.builtins import Staff
from habilis.forge.cases import Cases
from habilis.forge.colleague import Colleague, Said
from habilis.forge.examination import Examination
from habilis.forge.feedback import Setback, failed_tests, objection
from habilis.forge.signature import check_kept
from habilis.gate import CallContext
from habilis.library import Library, Origin, Verdict, Version, suite
from habilis.library.admission import Admission, Candidate, WeakTests
from habilis.library.grants import Grant, obtain, package_name
from habilis.library.source import ToolFile, read_tool
from habilis.prompts import prompt
from habilis.sandbox import Program, Report
from habilis.transcript import Usage

T = TypeVar("T")
MAX_REPAIRS = 3
FIRST_DRAFT = "writer.0"


class _Proven(NamedTuple):
    candidate: Candidate
    report: Report


class Build:
    def __init__(self, brief: Brief, context: CallContext, library: Library, staff: Staff) -> None:
        self._brief, self._context, self._library, self._staff = brief, context, library, staff
        self._admission = Admission(library)
        self._writer = Colleague("writer", staff.writer, context, brief.name)
        examiner = Colleague("examiner", staff.examiner, context, r"test\w*")
        self._examination = Examination(brief, examiner)
        self._cases = Cases(brief, context, library)
        self._grant = Grant()

    async def run(self) -> Version:
        brief = self._brief
        if brief.faulty:
            self._grant = await self._library.grants.get(brief.name)
        self._report("writing the code and, separately, its tests")
        said = await _beside(self._writer.ask(brief.for_writer()), self._examination.write())
        source, repairs = said.file, 0
        while isinstance(outcome := await self._trial(source), Setback):
            self._report(outcome.headline)
            if repairs == MAX_REPAIRS:
                raise NotAdmitted(f"After {repairs} repairs: {outcome.headline}.\n{outcome.detail}")
            repairs += 1
            self._report(f"repairing, round {repairs} of {MAX_REPAIRS}")
            said = await self._repair(outcome)
            if said.dispute:
                await self._hear(objection(said.dispute, source), outcome)
            source = said.file or source
        return await self._store(outcome, repairs)

    async def _trial(self, source: str) -> _Proven | Setback:
        try:
            file = self._read(source)
        except NotAdmitted as error:
            return Setback("the file is not usable", str(error))
        self._grant = await obtain(
            self._grant, file.name, file.needs, source, self._context, testing=True
        )
        try:
            candidate = await self._admission.load(file, self._report)
        except (Outage, SandboxUnavailable):
            raise
        except ToolError as error:
            return Setback("the file does not load", str(error))
        self._report("testing")
        if setback := await self._cases.setback(candidate):
            return setback
        report = await self._test(candidate)
        if contradicting := examples.contradicted_by(self._cases.examples, report):
            await examples.overrule(contradicting, report, self._examination, self._context)
            report = await self._test(candidate)
        return _Proven(candidate, report) if report.passed else failed_tests(report)

    def _read(self, source: str) -> ToolFile:
        if not source:
            raise NotAdmitted("The reply had no file in a fenced block.")
        file = read_tool(self._brief.name, source)
        check_kept(self._brief.contract.signature, file.function)
        for package in file.needs.packages:
            package_name(package)
        if suite.copies_a_row(source, self._brief.private_rows):
            raise NotAdmitted("The file copies a row of the person's data. Leave it out.")
        return file

    async def _hear(self, reason: str, setback: Setback) -> None:
        """The examiner answers for its own tests, and the person for all that was stored."""
        if await self._cases.hear_dispute():
            return
        if await examples.retire_disputed(reason, setback.report, self._examination, self._context):
            return
        self._report("the writer disputes a test; the examiner works it out again")
        await self._examination.reconsider(reason)

    async def _test(self, candidate: Candidate) -> Report:
        while True:
            try:
                report = await self._admission.test(candidate.program, self._examination.tests)
                if report.passed and self._brief.faulty:
                    await self._check_repair(candidate, self._brief.faulty)
                return report
            except WeakTests as fault:
                self._report("the tests were refused; the examiner rewrites them")
                await self._examination.correct(str(fault))

    async def _check_repair(self, candidate: Candidate, faulty: Version) -> None:
        """The old tests pass by themselves, and something that is kept shows the old fault."""
        kept = self._examination.kept
        if suite.names_in(kept) and not await self._passes(candidate.program, kept):
            raise WeakTests("Your additions redefine a name that the stored tests rely on.")
        if faulty.needs.hosts or faulty.needs.secrets:
            return  # Its fault may be in `fetch`, which tests replace.
        cases = self._cases.lasting(faulty.spec)
        if await self._passes(faulty.program, self._examination.tests) and not (
            await self._admission.check_cases(faulty.program, faulty.spec, cases)
        ):
            raise WeakTests("The faulty version passes these tests: none reproduces the problem.")

    async def _passes(self, program: Program, tests: str) -> bool:
        sandbox, limits = self._library.sandbox, self._library.limits
        return (await sandbox.test(program, tests, limits=limits, stop_early=True)).passed

    async def _repair(self, setback: Setback) -> Said:
        request = self._writer.ask(f"{setback.headline}.\n{setback.detail}\n\n{prompt('repair')}")
        if not setback.shown:
            return await request
        return await _beside(request, self._examination.add_unseen_cases(setback.shown))

    async def _store(self, proven: _Proven, repairs: int) -> Version:
        brief, journal = self._brief, self._context.journal
        spent = [each.usage for each in journal.consulted.values() if each.call == self._context.id]
        origin = Origin(
            "forge",
            time.time(),
            journal.conversation,
            self._staff.writer.name,
            self._staff.examiner.name,
            sum(spent, Usage()),
        )
        verdict = Verdict(len(proven.report.cases), blind=True, repairs=repairs)
        version = proven.candidate.as_version(self._examination.tests, verdict, origin)
        requirement = "\n".join(
            filter(None, [brief.contract.requirement, brief.problem and f"Fixed: {brief.problem}"])
        )
        contract = replace(self._cases.lasting(version.spec), requirement=requirement)
        return await self._keep(replace(version, contract=contract))

    async def _keep(self, version: Version) -> Version:
        brief, verdict = self._brief, version.verdict
        version = await self._library.store(version, brief.faulty)
        await self._library.grants.put(brief.name, self._grant)
        self._report(f"{verdict}; kept as version {version.number}")
        return version

    def _report(self, text: str) -> None:
        self._context.report(self._brief.name, text)


async def _beside(main: Awaitable[T], other: Awaitable[None]) -> T:
    """Both at once. If one fails the other is stopped, and the error is raised as it is."""
    first, second = asyncio.ensure_future(main), asyncio.ensure_future(other)
    try:
        await asyncio.gather(first, second)
    finally:
        first.cancel()
        second.cancel()
        await asyncio.gather(first, second, return_exceptions=True)
    return first.result()
