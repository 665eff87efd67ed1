"""One build: draft and tests side by side, then trial and repair until admitted or refused."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from habilis.entries import Allow
from habilis.errors import NotAdmitted, Outage, SandboxUnavailable, ToolError
from habilis.forge import cases
from habilis.forge.cases import Cases
from habilis.forge.contract import ContractPrompt, check_kept
from habilis.forge.examiner import Examination, FailedAttempt, failed_tests, objection
from habilis.forge.failures import BuildFailed
from habilis.forge.roles import RoleSession
from habilis.forge.tools import BuildModels
from habilis.gate import CallContext
from habilis.library import Origin, Toolset, Verdict, Version, test_files
from habilis.library.admission import Admission, Candidate, WeakTests
from habilis.library.dependents import NEEDED_BY
from habilis.library.grants import Grant, obtain, package_name
from habilis.library.tool_file import ToolFile, read_tool
from habilis.prompts import prompt
from habilis.sandbox import Program, Report

T = TypeVar("T")
MAX_REPAIRS = 3
FIRST_DRAFT = "writer.0"


class _Proven(NamedTuple):
    candidate: Candidate
    report: Report


class Build:
    def __init__(
        self, brief: ContractPrompt, context: CallContext, toolset: Toolset, staff: BuildModels
    ) -> None:
        self._brief, self._context, self._toolset, self._staff = brief, context, toolset, staff
        self._admission = Admission(toolset)
        self._writer = RoleSession("writer", staff.writer, context, brief.name)
        examiner = RoleSession("examiner", staff.examiner, context, r"test\w*")
        self._examination = Examination(brief, examiner)
        self._cases = Cases(brief, context, toolset)
        self._grant = Grant()
        self._shown: list[str] = []  # Tests that the writer has seen, with no unseen twin yet.

    async def run(self) -> Version:
        brief = self._brief
        if brief.faulty:
            self._grant = await self._toolset.grants.get(brief.name)
            await cases.confirm_corrections(brief, self._context, self._toolset)
        self._report("writing the code and, separately, its tests")
        said = await _beside(self._writer.ask(brief.for_writer()), self._examination.write())
        source, repairs, disputed = said.file, 0, False
        outcome = await self._trial(source)
        while isinstance(setback := outcome, FailedAttempt):
            self._report(setback.headline)
            if repairs == MAX_REPAIRS:
                raise _failed(f"After {repairs} repairs", setback)
            repairs += 1
            self._report(f"repairing, round {repairs} of {MAX_REPAIRS}")
            said = await self._writer.ask(
                f"{setback.headline}.\n{setback.detail}\n\n{prompt('repair')}"
            )
            if said.dispute:
                await self._hear(objection(said.dispute, source), setback)
            elif said.file == source:
                raise _failed("The repair changed nothing", setback)
            else:
                self._shown += setback.shown
            source = said.file or source
            outcome = await self._trial(source if said.dispute else said.file)
            # A writer that loses its first dispute still gets to repair.
            lost_first_dispute, disputed = said.dispute and not disputed, bool(said.dispute)
            if (
                isinstance(outcome, FailedAttempt)
                and outcome.repeats(setback)
                and not lost_first_dispute
            ):
                raise _failed("The repair fails in the same way", outcome)
        return await self._store(setback, repairs)

    async def _trial(self, source: str) -> _Proven | FailedAttempt:
        try:
            file = self._read(source)
        except NotAdmitted as error:
            return FailedAttempt("the file is not usable", str(error))
        self._grant = await obtain(
            self._grant, file.name, file.needs, source, self._context, testing=True
        )
        try:
            candidate = await self._admission.load(file, self._report)
        except (Outage, SandboxUnavailable):
            raise
        except ToolError as error:
            return FailedAttempt("the file does not load", str(error))
        self._report("testing")
        if setback := await self._cases.setback(candidate):
            return setback
        report = await self._examine(candidate)
        if report.passed and self._shown:
            await self._examination.add_unseen_cases(list(dict.fromkeys(self._shown)))
            self._shown = []
            report = await self._examine(candidate)
        return _Proven(candidate, report) if report.passed else failed_tests(report)

    async def _examine(self, candidate: Candidate) -> Report:
        """Run the tests, less those that the person drops for going against what they want."""
        report = await self._test(candidate)
        if contradicting := cases.contradicted_by(self._cases.examples, report):
            await cases.overrule(contradicting, report, self._examination, self._context)
            report = await self._test(candidate)
        if await cases.retire_outdated(report, self._examination, self._context):
            report = await self._test(candidate)
        return report

    def _read(self, source: str) -> ToolFile:
        if not source:
            raise NotAdmitted("The reply had no file in a fenced block.")
        file = read_tool(self._brief.name, source)
        check_kept(self._brief.contract.signature, file.function)
        for package in file.needs.packages:
            package_name(package)
        if test_files.copies_a_row(source, self._brief.private_rows):
            raise NotAdmitted("The file copies a row of the person's data. Leave it out.")
        return file

    async def _hear(self, reason: str, setback: FailedAttempt) -> None:
        """The examiner answers for its own tests, and the person for all that was stored."""
        if await self._cases.hear_dispute() or setback.report == Report():
            return  # With no report, no test was run, so there is none to dispute.
        if await cases.retire_disputed(reason, setback.report, self._examination, self._context):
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
        if test_files.names_in(kept) and not await self._passes(candidate.program, kept):
            raise WeakTests("Your additions redefine a name that the stored tests rely on.")
        if faulty.needs.hosts or faulty.needs.secrets:
            return  # Its fault may be in `fetch`, which tests replace.
        cases = self._cases.lasting(faulty.spec)
        if await self._passes(faulty.program, self._examination.tests) and not (
            await self._admission.check_cases(faulty.program, faulty.spec, cases)
        ):
            raise WeakTests("The faulty version passes these tests: none reproduces the problem.")

    async def _passes(self, program: Program, tests: str) -> bool:
        sandbox, limits = self._toolset.sandbox, self._toolset.limits
        return (await sandbox.test(program, tests, limits=limits, stop_early=True)).passed

    async def _store(self, proven: _Proven, repairs: int) -> Version:
        journal = self._context.journal
        origin = Origin(
            "forge",
            time.time(),
            journal.conversation,
            self._staff.writer.name,
            self._staff.examiner.name,
            journal.usage_of(self._context.id),
        )
        verdict = Verdict(len(proven.report.cases), blind=True, repairs=repairs)
        version = proven.candidate.as_version(self._examination.tests, verdict, origin)
        requirement = self._examination.requirement
        contract = replace(self._cases.lasting(version.spec), requirement=requirement)
        return await self._keep(replace(version, contract=contract))

    async def _keep(self, version: Version) -> Version:
        brief, verdict = self._brief, version.verdict
        if brief.faulty and await self._runs_unattended():
            await self._renew_grant(version)
        version = await self._toolset.store(version, brief.faulty)
        await self._toolset.grants.put(brief.name, self._grant)
        self._report(f"{verdict}; kept as version {version.number}")
        return version

    async def _runs_unattended(self) -> bool:
        toolset, name = self._toolset, self._brief.name
        return self._grant.always or bool(
            await toolset.database.read(NEEDED_BY, (toolset.name, name))
        )

    async def _renew_grant(self, version: Version) -> None:
        """Ask now what the new code's first call would, since nobody may be there by then."""
        name, context = version.name, self._context
        before = await self._toolset.grants.get(name)
        self._grant = await obtain(self._grant, name, version.needs, version.source, context)
        if before.always and not self._grant.always:
            files = f" It may replace {', '.join(before.update)}." if before.update else ""
            text = f"Let the repaired {name} go on running without asking each time?{files}"
            with suppress(ToolError):  # Declined, so each call asks.
                await context.confirm(
                    name,
                    text,
                    version.source,
                    kind="keep_always",
                    needs=Allow(hosts=version.needs.hosts, write=before.update),
                )
                self._grant = replace(self._grant, always=True, update=before.update)

    def _report(self, text: str) -> None:
        self._context.report(self._brief.name, text)


def _failed(why: str, setback: FailedAttempt) -> BuildFailed:
    return BuildFailed(f"{why}: {setback.headline}.\n{setback.detail}")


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
