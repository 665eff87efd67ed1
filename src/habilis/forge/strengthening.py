"""Adding tests for the mutants that survive. The examiner gets inputs, never code or results."""

import time

from msgspec.structs import replace

from habilis.errors import ToolError
from habilis.forge.contract import ContractPrompt, fenced
from habilis.forge.roles import RoleSession
from habilis.gate import CallContext
from habilis.library import Toolset, Version, test_files
from habilis.library.records import Strengthened
from habilis.library.survivors import KillingInput, revealing_inputs, surviving
from habilis.library.tool_file import contract_of
from habilis.models import Model
from habilis.prompts import prompt
from habilis.sandbox import CaseResult, Program, Report
from habilis.text import Text
from habilis.values import clip, show_call


async def strengthen(
    name: str, context: CallContext, toolset: Toolset, model: Model
) -> Strengthened:
    """Store a version with the same code and more tests, if those catch a surviving mutant."""
    state = await toolset.store.state(name)
    if state is None or state.state != "active":
        raise ToolError(Text("There is no active library tool named {name!r}.", name=name))
    version = await toolset.store.version(name, state.version)
    unchanged = Strengthened(name, version.number)
    if version.routine or version.needs.is_networked:
        return unchanged  # It cannot be run on generated inputs.
    context.report(name, "looking for inputs that its tests miss")
    strength = await toolset.scorer.score(version)
    if not (strength and strength.survivors):
        return unchanged
    survivors = await _uncaught(await surviving(version, strength), version.tests, toolset)
    revealing = await revealing_inputs(toolset, version, survivors)
    if not revealing.inputs:
        return unchanged
    context.report(name, f"the examiner works out {len(revealing.inputs)} more cases")
    examiner = RoleSession("examiner", model, context, r"test\w*")
    tests, failures = await _more_tests(version, revealing, examiner, toolset)
    outcome = replace(unchanged, disagreements=tuple(map(_disagreement, failures)))
    report = await _run(version.program, tests, toolset)
    if tests == version.tests or not report.passed:
        return outcome
    caught = len(survivors) - len(await _uncaught(survivors, tests, toolset))
    if not caught:
        return outcome
    journal = context.journal
    origin = replace(
        version.origin,
        at=time.time(),
        conversation=journal.conversation,
        examiner=model.name,
        usage=journal.usage_of(context.id),
    )
    verdict = replace(version.verdict, passed=len(report.cases), strengthened=True)
    stronger = replace(version, tests=tests, verdict=verdict, origin=origin)
    stored = await toolset.save(stronger, version)
    return replace(outcome, version=stored.number, caught=caught)


async def _more_tests(
    version: Version, revealing: KillingInput, examiner: RoleSession, toolset: Toolset
) -> tuple[str, list[CaseResult]]:
    """Return the tests with the new ones that pass, and the new ones that fail a recheck too."""
    request = _request(version, revealing)
    additions = ""
    report = Report()
    for _ in range(2):
        reply = await examiner.ask(request)
        if not reply.file:
            break
        additions = test_files.renamed_apart(reply.file, version.tests)
        report = await _run(version.program, test_files.joined(version.tests, additions), toolset)
        if report.passed:
            break
        # A message could give away the tool's result, which the examiner must not copy.
        faults = [
            f"{case.name}: {case.message}" if case.in_setup else case.name
            for case in report.failures
        ]
        request = prompt("examiner_recheck").format(names="; ".join(faults) or report.error)
    if report.error or not additions:
        return version.tests, []
    failures = [
        case
        for case in report.failures
        if test_files.top_level(case.name) in test_files.names_in(additions)
    ]
    additions = test_files.without_cases(additions, version.name, failures, report)
    return test_files.joined(version.tests, additions), [
        case for case in failures if not case.in_setup
    ]


def _request(version: Version, revealing: KillingInput) -> str:
    brief = ContractPrompt(version.name, replace(contract_of(version), examples=()), "", [])
    calls = "\n".join(show_call(version.name, arguments) for arguments in revealing.inputs)
    files = [
        f"`{parameter}` is shown as the text of its file. Write that, in UTF-8 with its line "
        f"endings as they are, to a file such as {name}."
        for parameter, name in revealing.files.items()
    ]
    parts = [brief.for_examiner(), f"Its tests so far:\n{fenced(version.tests)}"]
    return "\n\n".join([*parts, prompt("examiner_strengthen"), *files, calls])


async def _uncaught(mutants: list[Program], tests: str, toolset: Toolset) -> list[Program]:
    return [
        mutant for mutant in mutants if (await _run(mutant, tests, toolset, stop_early=True)).passed
    ]


async def _run(program: Program, tests: str, toolset: Toolset, stop_early: bool = False) -> Report:
    return await toolset.sandbox.test(program, tests, stop_early=stop_early)


def _disagreement(case: CaseResult) -> str:
    call = case.observations[-1].shown if case.observations else case.name
    return f"{clip(call, 1000)}\n  The test says: {clip(case.message, 300)}"
