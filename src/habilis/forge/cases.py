"""The user's own cases in a build: their examples, and the calls that failed in use."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from habilis.entries import RunRequested, Subject
from habilis.errors import ToolError
from habilis.forge.contract import ContractPrompt
from habilis.forge.examiner import Examination, FailedAttempt, described
from habilis.gate import CallContext
from habilis.library import Contract, Example, Toolset, test_files
from habilis.library.admission import Admission, Candidate, same_value
from habilis.library.file_access import PathPolicy, paths_in
from habilis.library.privacy import plain
from habilis.sandbox import CaseResult, Report
from habilis.store import Journal
from habilis.transcript import ToolSpec
from habilis.values import as_text, clip, leaves, show_call

MAX_KEPT_CHARACTERS = 20_000
_REFUSAL = "ValueError"
Arguments = dict[str, Any]


class Cases:
    """The examples and failed calls that every draft of a tool must get right."""

    def __init__(self, brief: ContractPrompt, context: CallContext, toolset: Toolset) -> None:
        self._brief, self._context, self._admission = brief, context, Admission(toolset)
        files, allow = context.journal.files, context.journal.allow
        outputs = context.gate.output_folder(context.id).parent
        self._reach = PathPolicy(toolset.home, files, allow.read + allow.write, outputs=outputs)
        self.examples = list(brief.contract.examples)
        self._failures = list(brief.contract.failures)
        self._live = self._replayable_failure()
        self._live_is_cured = False
        self._unmet: list[tuple[Example | Arguments, str]] = []

    async def check(self, candidate: Candidate) -> FailedAttempt | None:
        """Run a draft on the cases, and describe those that it gets wrong."""
        self._unmet = []
        if candidate.file.needs.is_networked:
            return None  # Nothing goes out before admission; the examiner has these cases.
        program, spec = candidate.program, candidate.spec
        for example in self.examples:
            if wrong := await self._admission.check_example(program, spec, example, self._reach):
                self._unmet.append((example, wrong))
        for arguments in [*self._failures, *([] if self._live is None else [self._live])]:
            _, error = await self._admission.attempt(program, spec, arguments, self._reach)
            if arguments is self._live:
                self._live_is_cured = not error
            if error and not (arguments is self._live and self._is_now_a_clear_refusal(error)):
                call = clip(show_call(spec.name, arguments), 2000)
                self._unmet.append((arguments, f"{call} must not fail, but does: {error}"))
        detail = "\n".join(wrong for _, wrong in self._unmet)
        return FailedAttempt("an example fails", detail) if detail else None

    async def resolve_dispute(self) -> bool:
        """Drop the unmet cases that the writer disputes, and tell whether any case was unmet.

        A stored one goes only if the user agrees.
        """
        stored = self._brief.faulty.contract if self._brief.faulty else None
        for case, wrong in self._unmet:
            if case is self._live:
                self._live = None  # The writer holds that such input should be refused.
            elif stored and case in (*stored.examples, *stored.failures):
                subject = Subject(problem=wrong)
                await self._context.confirm(self._brief.name, "drop_case", subject=subject)
                self.examples = [example for example in self.examples if example != case]
                self._failures = [failure for failure in self._failures if failure != case]
        return bool(self._unmet)

    def to_store(self, spec: ToolSpec) -> Contract:
        """Return the contract with only the cases that can be run again later.

        A case on one of the user's files would fail once that file has moved.
        """

        def can_store(arguments: Arguments) -> bool:
            small = len(as_text(arguments)) <= MAX_KEPT_CHARACTERS
            return small and not paths_in(arguments, spec.parameters)

        cured = [self._live] if self._live is not None and self._live_is_cured else []
        return replace(
            self._brief.contract,
            examples=tuple(example for example in self.examples if can_store(example.arguments)),
            failures=tuple(filter(can_store, [*self._failures, *cured])),
        )

    def _replayable_failure(self) -> Arguments | None:
        failure, faulty = self._brief.failure, self._brief.faulty
        if not (failure and faulty) or any(
            example.arguments == failure.arguments for example in self.examples
        ):
            return None
        try:
            for named in paths_in(failure.arguments, faulty.spec.parameters):
                self._reach.place(named)
        except ToolError:
            return None
        return dict(failure.arguments)

    def _is_now_a_clear_refusal(self, error: str) -> bool:
        before = self._brief.failure.error if self._brief.failure else None
        return error.startswith(_REFUSAL) and not (before or "").startswith(_REFUSAL)


class Contradiction(NamedTuple):
    """An example, and a test that expects another result for its arguments."""

    example: Example
    case: CaseResult


def contradicted_by(examples: Sequence[Example], report: Report) -> list[Contradiction]:
    """Find the tests that fail on the very arguments of an example that the tool gets right."""
    return [
        Contradiction(example, case)
        for case in report.failures
        for example in examples
        if case.observations and same_value(case.observations[-1].arguments, example.arguments)
    ]


async def confirm_corrections(
    brief: ContractPrompt, context: CallContext, toolset: Toolset
) -> None:
    """Before a repair costs anything, ask about each stored test that a new example goes against.

    Such a test passes on a call for which the faulty version does not give the example's result.
    """
    faulty = brief.faulty
    if not (faulty and brief.tests and brief.contract.examples):
        return
    if faulty.needs.is_networked:
        return
    report = await toolset.sandbox.test(faulty.program, brief.tests)
    admission, reach = Admission(toolset), PathPolicy(toolset.home)
    for example in brief.contract.examples:
        cases = [
            case
            for case in report.cases
            if case.passed
            and any(same_value(call.arguments, example.arguments) for call in case.observations)
        ]
        if cases and await admission.check_example(faulty.program, faulty.spec, example, reach):
            for case in cases:
                await _confirm(brief.name, Contradiction(example, case), context)


async def overrule(
    contradictions: Sequence[Contradiction],
    report: Report,
    examination: Examination,
    context: CallContext,
) -> None:
    """Drop the tests that the user's examples contradict.

    The user outranks a test, but a model's word that they said so does not. So they are asked,
    unless they typed the example and the test is no older than this build.
    """
    kept = test_files.names_in(examination.kept)
    claims = []
    for contradiction in contradictions:
        example, case = contradiction
        if test_files.top_level(case.name) in kept or not _typed(example, context.journal):
            await _confirm(examination.tool, contradiction, context)
        claim = _claim(examination.tool, example)
        claims.append(f"{case.name} is wrong: the person says that {claim}.")
    await examination.overrule([case for _, case in contradictions], report, " ".join(claims))


async def retire_disputed(
    reason: str, report: Report, examination: Examination, context: CallContext
) -> bool:
    """Ask about the failing stored tests, if the writer's dispute names one of them.

    A corrected rule breaks stored tests on other inputs too. Only the user can drop those.
    """
    kept = test_files.names_in(examination.kept)
    failing = [case for case in report.failures if test_files.top_level(case.name) in kept]
    if not {test_files.top_level(case.name) for case in failing} & set(re.findall(r"\w+", reason)):
        return False
    await _retire(failing, f"The writer, a model, says: {reason}", report, examination, context)
    return True


async def retire_outdated(report: Report, examination: Examination, context: CallContext) -> bool:
    """Ask about the stored tests that the examiner called outdated, if no other test fails."""
    outdated = examination.outdated & test_files.names_in(examination.kept)
    failing = report.failures
    if not failing or any(test_files.top_level(case.name) not in outdated for case in failing):
        return False
    reason = "The examiner, a model, says that they hold the old rule."
    await _retire(failing, reason, report, examination, context)
    return True


async def _retire(
    failing: Sequence[CaseResult],
    reason: str,
    report: Report,
    examination: Examination,
    context: CallContext,
) -> None:
    calls = [case.observations[-1].shown if case.observations else case.name for case in failing]
    await context.confirm(
        examination.tool,
        "drop_tests",
        detail="\n".join([*map(described, failing), reason]),
        subject=Subject(
            tests=tuple(case.name for case in failing),
            results=tuple(clip(call, 300) for call in calls),
        ),
    )
    names = ", ".join(case.name for case in failing)
    await examination.overrule(failing, report, f"The person says that {names} must go.")


async def _confirm(tool: str, contradiction: Contradiction, context: CallContext) -> None:
    """Ask whether an example overrules a test.

    The question is the same before a build and during it, so it is answered once.
    """
    example, case = contradiction
    subject = Subject(example=example.arguments, result=example.result, tests=(case.name,))
    await context.confirm(tool, "overrule_test", subject=subject)


def _claim(tool: str, example: Example) -> str:
    return f"{show_call(tool, example.arguments)} returns {as_text(example.result)}"


def _typed(example: Example, journal: Journal) -> bool:
    """Tell whether the user's own requests hold every value of an example.

    Users say "is not a leap year", never `false`, so only numbers and text are looked for.
    """
    requests = " ".join(entry.text for entry in journal.entries if isinstance(entry, RunRequested))
    said = plain(requests).replace(",", "")
    values = [
        re.escape(plain(str(leaf)).replace(",", ""))
        for leaf in leaves([example.arguments, example.result])
        if leaf is not None and not isinstance(leaf, bool)
    ]
    # 31 was not typed by someone who typed 310.
    return bool(values) and all(re.search(rf"(?<!\d){value}(?!\d)", said) for value in values)
