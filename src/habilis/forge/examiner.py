"""The examiner's side of a build. Nothing here is ever given the tool's code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from habilis.forge.builders import BuildFailed
from habilis.forge.contract import ContractPrompt
from habilis.forge.roles import RoleReply, RoleSession
from habilis.library import test_files
from habilis.library.privacy import plain, telling_texts
from habilis.prompts import prompt
from habilis.sandbox import CaseResult, Report
from habilis.text import Text
from habilis.values import clip

MAX_CORRECTIONS = 2

MAX_SHOWN = 4


class Examination:
    """Holds the examiner's tests through one build.

    `kept` are the tests of the version under repair, which the examiner cannot change. It may call
    some of them `outdated`, which only the user can then drop.
    """

    def __init__(self, task: ContractPrompt, examiner: RoleSession) -> None:
        self._task, self._examiner = task, examiner
        self.tool, self.kept = task.name, task.tests
        self.outdated: set[str] = set()
        self._own = self._rewritten = ""
        self._corrections = 0

    @property
    def tests(self) -> str:
        return test_files.joined(self.kept, self._own)

    @property
    def requirement(self) -> str:
        """The requirement with a repair's correction. A rewrite that lost much of it is ignored."""
        old, problem = self._task.contract.requirement, self._task.problem
        if not problem:
            return old
        if 2 * len(self._rewritten) >= len(old) > 0:
            return self._rewritten
        return f"{old}\nA fault that was put right, which outranks the above: {problem}"

    async def write(self) -> None:
        reply = await self._examiner.ask(self._task.for_examiner())
        self.outdated = set(re.findall(r"\w+", reply.outdated))
        self._own = await self._acceptable(reply)
        private = telling_texts(self._task.failure.arguments if self._task.failure else None)
        if not any(text in plain(reply.requirement) for text in private):
            self._rewritten = reply.requirement
        if any(text in plain(self._own) for text in private):
            self._own = await self._file(f"{prompt('examiner_private')} {prompt('examiner_whole')}")

    async def correct(self, fault: str) -> None:
        self._count_correction(fault)
        refused = self._own
        self._own = await self._file(f"{fault}\n\n{prompt('examiner_whole')}")
        if self._own == refused:
            raise BuildFailed(
                Text("The examiner wrote no usable tests, twice the same. {fault}", fault=fault)
            )

    async def add_unseen_cases(self, shown: Sequence[str]) -> None:
        """Ask for more tests like those that the writer has seen.

        A repair could special-case the inputs that the writer is being shown.
        """
        additions = await self._file(prompt("examiner_more").format(names=", ".join(shown)))
        if additions.strip() not in self._own:
            self._own = test_files.joined(
                self._own, test_files.renamed_apart(additions, self.tests)
            )

    async def reconsider(self, objection: str) -> None:
        """Put the writer's objection to the examiner.

        The examiner may stand by the tests, by replying with no file.
        """
        reply = await self._examiner.ask(prompt("examiner_dispute").format(objection=objection))
        if reply.file:
            self._own = await self._acceptable(reply)

    async def overrule(self, cases: Sequence[CaseResult], report: Report, verdict: str) -> None:
        """Remove those tests, whatever the examiner thinks. It may send corrected ones."""
        self.kept = test_files.without_cases(self.kept, self.tool, cases, report)
        self._own = test_files.without_cases(self._own, self.tool, cases, report)
        reply = await self._examiner.ask(prompt("examiner_overruled").format(verdict=verdict))
        if reply.file:
            self._own = await self._acceptable(reply)

    async def _file(self, request: str) -> str:
        return await self._acceptable(await self._examiner.ask(request))

    async def _acceptable(self, reply: RoleReply) -> str:
        file, rows = reply.file, self._task.private_rows
        if reply.unfinished:
            fault = "The file was cut off, since it was too long."
            self._count_correction(fault)
            self._corrections = MAX_CORRECTIONS  # Such replies are slow, so it gets one more try.
            return await self._file(f"{fault} Send a short one, with at most twelve cases.")
        if file and not test_files.copies_a_row(file, rows):
            return test_files.renamed_apart(test_files.importing(file, self.tool), self.kept)
        fault = (
            "The tests copy a row of the person's file. Invent all data: names, dates and amounts."
            if file
            else "The reply had no file in a fenced block."
        )
        self._count_correction(fault)
        return await self._file(f"{fault} Send it again.")

    def _count_correction(self, fault: str) -> None:
        self._corrections += 1
        if self._corrections > MAX_CORRECTIONS:
            raise BuildFailed(Text("The examiner wrote no usable tests. {fault}", fault=fault))


class FailedAttempt(NamedTuple):
    """Why a draft failed, fit for the writer. `shown` names the tests that `detail` gives away."""

    headline: str
    detail: str
    shown: tuple[str, ...] = ()
    report: Report = Report()

    def repeats(self, earlier: "FailedAttempt") -> bool:
        """Whether the draft fails just as the `earlier` one did, on all that the writer saw."""
        if not earlier.shown:
            return (self.headline, self.detail) == (earlier.headline, earlier.detail)
        shown = [case for case in earlier.report.failures if case.name in earlier.shown]
        return set(map(described, shown)) <= set(map(described, self.report.failures))


def failed_tests(report: Report) -> FailedAttempt:
    """Show the writer some failures, as calls and outcomes.

    The rest, and the source, stay unseen.
    """
    failures = report.failures
    if not failures:
        return FailedAttempt("the tests did not run to their end", clip(report.error, 1500))
    count = min(MAX_SHOWN, (len(failures) + 1) // 2)
    shown = [failures[at * len(failures) // count] for at in range(count)]
    return FailedAttempt(
        f"{len(report.cases) - len(failures)} of {len(report.cases)} passed",
        "\n".join([*map(described, shown), clip(report.error, 500)]).strip(),
        tuple(case.name for case in shown),
        report,
    )


def objection(reason: str, source: str) -> str:
    """Return the writer's reason for a dispute, without any line of code that it quotes."""
    for line in sorted(map(str.strip, source.splitlines()), key=len, reverse=True):
        if len(line) > 8:
            reason = reason.replace(line, "…")
    return re.sub(r"(?s)```.*", "", reason)[:800]


def described(case: CaseResult) -> str:
    calls = [f"  {clip(call.shown, 1500)}" for call in case.observations[-2:]]
    return "\n".join([f"{case.name}:", *calls, f"  {clip(case.message, 800)}"])
