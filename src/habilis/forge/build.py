"""One build: draft and tests side by side, then repairs until it is admitted or refused."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from habilis.entries import Allow
from habilis.errors import NotAdmitted, Outage, SandboxUnavailable, ToolError
from habilis.forge import cases
from habilis.forge.builders import BuildFailed, BuildModels
from habilis.forge.cases import Cases
from habilis.forge.contract import ContractPrompt, check_kept
from habilis.forge.examiner import Examination, FailedAttempt, failed_tests, objection
from habilis.forge.roles import RoleSession
from habilis.gate import CallContext
from habilis.library import Toolset, Verdict, Version, test_files
from habilis.library.admission import Admission, Candidate, WeakTests
from habilis.library.grants import obtain, package_name
from habilis.library.tool_file import ToolFile, read_tool
from habilis.library.version import Grant
from habilis.prompts import prompt
from habilis.sandbox import Program, Report
from habilis.text import Text

T = TypeVar("T")
MAX_REPAIRS = 3
FIRST_DRAFT = "writer.0"


class _Proven(NamedTuple):
    """A draft that has passed its tests."""

    candidate: Candidate
    report: Report


class Build:
    """Builds or repairs one tool, and stores it once it passes."""

    def __init__(
        self, task: ContractPrompt, context: CallContext, toolset: Toolset, models: BuildModels
    ) -> None:
        self._task, self._context, self._toolset, self._models = task, context, toolset, models
        self._admission = Admission(toolset)
        self._writer = RoleSession("writer", models.writer, context, task.name)
        examiner = RoleSession("examiner", models.examiner, context, r"test\w*")
        self._examination = Examination(task, examiner)
        self._cases = Cases(task, context, toolset)
        self._grant = Grant()
        self._shown: list[str] = []  # Tests that the writer has seen, with no unseen twin yet.

    async def run(self) -> Version:
        task = self._task
        if task.faulty:
            self._grant = await self._toolset.grants.get(task.name)
            await cases.confirm_corrections(task, self._context, self._toolset)
        self._report("writing the code and, separately, its tests")
        reply = await _concurrently(self._writer.ask(task.for_writer()), self._examination.write())
        source = reply.file
        repairs = 0
        disputed = False
        outcome = await self._try_draft(source)
        while isinstance(failure := outcome, FailedAttempt):
            self._report(failure.headline)
            if repairs == MAX_REPAIRS:
                raise _failed(
                    Text(
                        "After {repairs} repairs: {problem}.",
                        repairs=repairs,
                        problem=failure.headline,
                    ),
                    failure,
                )
            repairs += 1
            self._report(f"repairing, round {repairs} of {MAX_REPAIRS}")
            reply = await self._writer.ask(
                f"{failure.headline}.\n{failure.detail}\n\n{prompt('repair')}"
            )
            if reply.dispute:
                await self._resolve_dispute(objection(reply.dispute, source), failure)
            elif reply.file == source:
                raise _failed(
                    Text("The repair changed nothing: {problem}.", problem=failure.headline),
                    failure,
                )
            else:
                self._shown += failure.shown
            source = reply.file or source
            outcome = await self._try_draft(source if reply.dispute else reply.file)
            # A writer that loses its first dispute still gets to repair.
            lost_first_dispute = reply.dispute and not disputed
            disputed = bool(reply.dispute)
            if (
                isinstance(outcome, FailedAttempt)
                and outcome.repeats(failure)
                and not lost_first_dispute
            ):
                raise _failed(
                    Text("The repair fails in the same way: {problem}.", problem=outcome.headline),
                    outcome,
                )
        return await self._store(failure, repairs)

    async def _try_draft(self, source: str) -> _Proven | FailedAttempt:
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
        if failure := await self._cases.check(candidate):
            return failure
        report = await self._examine(candidate)
        if report.passed and self._shown:
            await self._examination.add_unseen_cases(list(dict.fromkeys(self._shown)))
            self._shown = []
            report = await self._examine(candidate)
        return _Proven(candidate, report) if report.passed else failed_tests(report)

    async def _examine(self, candidate: Candidate) -> Report:
        """Run the tests, less those that the user drops for going against what they want."""
        report = await self._test(candidate)
        if contradicting := cases.contradicted_by(self._cases.examples, report):
            await cases.overrule(contradicting, report, self._examination, self._context)
            report = await self._test(candidate)
        if await cases.retire_outdated(report, self._examination, self._context):
            report = await self._test(candidate)
        return report

    def _read(self, source: str) -> ToolFile:
        if not source:
            raise NotAdmitted(Text("The reply had no file in a fenced block."))
        file = read_tool(self._task.name, source)
        check_kept(self._task.contract.signature, file.function)
        for package in file.needs.packages:
            package_name(package)
        if test_files.copies_a_row(source, self._task.private_rows):
            raise NotAdmitted(Text("The file copies a row of the person's data. Leave it out."))
        return file

    async def _resolve_dispute(self, reason: str, failure: FailedAttempt) -> None:
        """Put the writer's objection to whoever can decide it.

        The examiner answers for its own tests, and the user for all that was stored.
        """
        if await self._cases.resolve_dispute() or failure.report == Report():
            return  # With no report, no test was run, so there is none to dispute.
        if await cases.retire_disputed(reason, failure.report, self._examination, self._context):
            return
        self._report("the writer disputes a test; the examiner works it out again")
        await self._examination.reconsider(reason)

    async def _test(self, candidate: Candidate) -> Report:
        while True:
            try:
                report = await self._admission.test(candidate.program, self._examination.tests)
                if report.passed and self._task.faulty:
                    await self._check_repair(candidate, self._task.faulty)
                return report
            except WeakTests as fault:
                self._report("the tests were refused; the examiner rewrites them")
                await self._examination.correct(str(fault))

    async def _check_repair(self, candidate: Candidate, faulty: Version) -> None:
        """Raise WeakTests unless the old tests pass alone, and something kept shows the fault."""
        kept = self._examination.kept
        if test_files.names_in(kept) and not await self._passes(candidate.program, kept):
            raise WeakTests(Text("Your additions redefine a name that the stored tests rely on."))
        if faulty.needs.is_networked:
            return  # Its fault may be in `fetch`, which tests replace.
        cases = self._cases.to_store(faulty.spec)
        if await self._passes(faulty.program, self._examination.tests) and not (
            await self._admission.check_cases(faulty.program, faulty.spec, cases)
        ):
            raise WeakTests(
                Text("The faulty version passes these tests: none reproduces the problem.")
            )

    async def _passes(self, program: Program, tests: str) -> bool:
        return (await self._toolset.sandbox.test(program, tests, stop_early=True)).passed

    async def _store(self, proven: _Proven, repairs: int) -> Version:
        origin = self._models.origin(self._context)
        verdict = Verdict(len(proven.report.cases), blind=True, repairs=repairs)
        version = proven.candidate.as_version(self._examination.tests, verdict, origin)
        requirement = self._examination.requirement
        contract = replace(self._cases.to_store(version.spec), requirement=requirement)
        return await self._keep(replace(version, contract=contract))

    async def _keep(self, version: Version) -> Version:
        task, verdict = self._task, version.verdict
        if task.faulty and await self._runs_unattended():
            await self._renew_grant(version)
        version = await self._toolset.save(version, task.faulty)
        await self._toolset.grants.put(task.name, self._grant)
        self._report(f"{verdict}; kept as version {version.number}")
        return version

    async def _runs_unattended(self) -> bool:
        return self._grant.always or bool(await self._toolset.store.callers(self._task.name))

    async def _renew_grant(self, version: Version) -> None:
        """Ask now what the new code's first call would, since nobody may be there by then."""
        name, context = version.name, self._context
        before = await self._toolset.grants.get(name)
        self._grant = await obtain(self._grant, name, version.needs, version.source, context)
        if before.always and not self._grant.always:
            with suppress(ToolError):  # Declined, so each call asks.
                needs = Allow(hosts=version.needs.hosts, write=before.update)
                await context.confirm(name, "keep_always", detail=version.source, needs=needs)
                self._grant = replace(self._grant, always=True, update=before.update)

    def _report(self, text: str) -> None:
        self._context.report(self._task.name, text)


def _failed(why: Text, failure: FailedAttempt) -> BuildFailed:
    return BuildFailed(Text("{why}\n{detail}", why=why, detail=failure.detail))


async def _concurrently(main: Awaitable[T], other: Awaitable[None]) -> T:
    """Await both at once. If one fails the other is stopped, and its error is raised."""
    first = asyncio.ensure_future(main)
    second = asyncio.ensure_future(other)
    try:
        await asyncio.gather(first, second)
    finally:
        first.cancel()
        second.cancel()
        await asyncio.gather(first, second, return_exceptions=True)
    return first.result()
