"""When a test and one of the person's examples disagree."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from habilis.entries import Asked
from habilis.forge import suite
from habilis.forge.brief import Brief
from habilis.forge.examination import Examination
from habilis.gate import CallContext
from habilis.gate.results import as_text
from habilis.gate.tool import show_call
from habilis.library import Example
from habilis.library.admission import same_value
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
    examination: Examination,
    brief: Brief,
    context: CallContext,
) -> None:
    """The person outranks a test, but a model's word that they said so does not.

    So they are asked, unless they typed the example and the test is no older than this build.
    """
    kept, claims = suite.names_in(examination.kept), []
    for example, case in contradictions:
        claim = f"{show_call(brief.name, example.arguments)} returns {as_text(example.result)}"
        if suite.top_level(case.name) in kept or not _typed(example, context.journal):
            await context.confirm(
                brief.name,
                f"Is it right that {claim}? The test {case.name} says otherwise, and would go.",
                case.message,
            )
        claims.append(f"{case.name} is wrong: the person says that {claim}.")
    names = [suite.top_level(each.case.name) for each in contradictions]
    await examination.overrule(names, " ".join(claims))


def _typed(example: Example, journal: Journal) -> bool:
    said = _plain(" ".join(each.text for each in journal.entries if isinstance(each, Asked)))
    return all(_plain(str(leaf)) in said for leaf in _leaves([example.arguments, example.result]))


def _leaves(value: Any) -> Iterator[Any]:
    """People say "is not a leap year", never `false`, so only numbers and text are looked for."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield value


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace(",", "")
