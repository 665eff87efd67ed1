"""When a test goes against what the person wants."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from habilis.entries import Asked
from habilis.forge.brief import Brief
from habilis.forge.examination import Examination
from habilis.forge.feedback import described
from habilis.gate import CallContext
from habilis.gate.arguments import leaves
from habilis.gate.results import as_text, clip
from habilis.gate.tool import show_call
from habilis.library import Example, Library, suite
from habilis.library.admission import Admission, same_value
from habilis.library.privacy import plain
from habilis.library.reach import Reach
from habilis.sandbox import CaseResult, Report
from habilis.store import Journal


class Contradiction(NamedTuple):
    example: Example
    case: CaseResult


def contradicted_by(examples: Sequence[Example], report: Report) -> list[Contradiction]:
    """Tests that fail on an example's very arguments, though the tool gets that example right."""
    return [
        Contradiction(example, case)
        for case in report.failures
        for example in examples
        if case.observations and same_value(case.observations[-1].arguments, example.arguments)
    ]


async def confirm_corrections(brief: Brief, context: CallContext, library: Library) -> None:
    """Before a repair costs anything, ask about each stored test that a new example goes against.

    Such a test passes on a call for which the faulty version does not give the example's result.
    """
    faulty = brief.faulty
    if not (faulty and brief.tests and brief.contract.examples):
        return
    if faulty.needs.hosts or faulty.needs.secrets:
        return
    report = await library.sandbox.test(faulty.program, brief.tests, limits=library.limits)
    admission, reach = Admission(library), Reach(library.home)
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
    """The person outranks a test, but a model's word that they said so does not.

    So they are asked, unless they typed the example and the test is no older than this build.
    """
    kept, claims = suite.names_in(examination.kept), []
    for contradiction in contradictions:
        example, case = contradiction
        if suite.top_level(case.name) in kept or not _typed(example, context.journal):
            await _confirm(examination.tool, contradiction, context)
        claim = _claim(examination.tool, example)
        claims.append(f"{case.name} is wrong: the person says that {claim}.")
    await examination.overrule([each.case for each in contradictions], report, " ".join(claims))


async def retire_disputed(
    reason: str, report: Report, examination: Examination, context: CallContext
) -> bool:
    """A corrected rule breaks stored tests on other inputs too. Only the person can drop those."""
    kept = suite.names_in(examination.kept)
    failing = [case for case in report.failures if suite.top_level(case.name) in kept]
    if not {suite.top_level(case.name) for case in failing} & set(re.findall(r"\w+", reason)):
        return False
    await _retire(failing, f"The writer, a model, says: {reason}", report, examination, context)
    return True


async def retire_outdated(report: Report, examination: Examination, context: CallContext) -> bool:
    """Ask about the stored tests that the examiner called outdated, if no other test fails."""
    outdated = examination.outdated & suite.names_in(examination.kept)
    failing = report.failures
    if not failing or any(suite.top_level(case.name) not in outdated for case in failing):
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
        f"The repaired {examination.tool} fails stored tests. Are these results right, and the "
        "tests to go?\n" + "\n".join(f"- {clip(each, 300)}" for each in calls),
        "\n".join([*map(described, failing), reason]),
    )
    names = ", ".join(case.name for case in failing)
    await examination.overrule(failing, report, f"The person says that {names} must go.")


async def _confirm(tool: str, contradiction: Contradiction, context: CallContext) -> None:
    """The question is the same before a build and during it, so it is answered once."""
    claim, test = _claim(tool, contradiction.example), contradiction.case.name
    await context.confirm(
        tool, f"Is it right that {claim}? The test {test} says otherwise, and would go."
    )


def _claim(tool: str, example: Example) -> str:
    return f"{show_call(tool, example.arguments)} returns {as_text(example.result)}"


def _typed(example: Example, journal: Journal) -> bool:
    """People say "is not a leap year", never `false`, so only numbers and text are looked for."""
    requests = " ".join(each.text for each in journal.entries if isinstance(each, Asked))
    said = plain(requests).replace(",", "")
    values = [
        re.escape(plain(str(leaf)).replace(",", ""))
        for leaf in leaves([example.arguments, example.result])
        if leaf is not None and not isinstance(leaf, bool)
    ]
    # 31 was not typed by someone who typed 310.
    return bool(values) and all(re.search(rf"(?<!\d){value}(?!\d)", said) for value in values)
