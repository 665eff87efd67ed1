"""When a test goes against what the person wants."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from habilis.entries import Asked
from habilis.forge.examination import Examination
from habilis.forge.feedback import described
from habilis.gate import CallContext
from habilis.gate.results import as_text, clip
from habilis.gate.tool import show_call
from habilis.library import Example, suite
from habilis.library.admission import same_value
from habilis.library.privacy import leaves, plain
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
    for example, case in contradictions:
        claim = (
            f"{show_call(examination.tool, example.arguments)} returns {as_text(example.result)}"
        )
        if suite.top_level(case.name) in kept or not _typed(example, context.journal):
            await context.confirm(
                examination.tool,
                f"Is it right that {claim}? The test {case.name} says otherwise, and would go.",
                case.message,
            )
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
    calls = [case.observations[-1].shown if case.observations else case.name for case in failing]
    await context.confirm(
        examination.tool,
        f"The repaired {examination.tool} fails stored tests. Are these results right, and the "
        "tests to go?\n" + "\n".join(f"- {clip(each, 300)}" for each in calls),
        "\n".join([*map(described, failing), f"The writer, a model, says: {reason}"]),
    )
    names = ", ".join(case.name for case in failing)
    await examination.overrule(failing, report, f"The person says that {names} must go.")
    return True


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
