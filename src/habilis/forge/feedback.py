"""The little that crosses between the writer and the examiner."""

import re
from typing import NamedTuple

from habilis.gate.results import clip
from habilis.sandbox import CaseResult, Report

MAX_SHOWN = 4


class Setback(NamedTuple):
    """Why a draft failed, fit for the writer. `shown` names the tests that `detail` gives away."""

    headline: str
    detail: str
    shown: tuple[str, ...] = ()
    report: Report = Report()

    def repeats(self, earlier: "Setback") -> bool:
        """Whether the draft fails just as the `earlier` one did, on all that the writer saw."""
        if not earlier.shown:
            return (self.headline, self.detail) == (earlier.headline, earlier.detail)
        shown = [case for case in earlier.report.failures if case.name in earlier.shown]
        return set(map(described, shown)) <= set(map(described, self.report.failures))


def failed_tests(report: Report) -> Setback:
    """Some of the failures, as calls and outcomes. The rest, and the source, stay unseen."""
    failures = report.failures
    if not failures:
        return Setback("the tests did not run to their end", clip(report.error, 1500))
    count = min(MAX_SHOWN, (len(failures) + 1) // 2)
    shown = [failures[at * len(failures) // count] for at in range(count)]
    return Setback(
        f"{len(report.cases) - len(failures)} of {len(report.cases)} passed",
        "\n".join([*map(described, shown), clip(report.error, 500)]).strip(),
        tuple(case.name for case in shown),
        report,
    )


def objection(reason: str, source: str) -> str:
    """The writer's reason for a dispute, without any line of code that it quotes."""
    for line in sorted(map(str.strip, source.splitlines()), key=len, reverse=True):
        if len(line) > 8:
            reason = reason.replace(line, "…")
    return re.sub(r"(?s)```.*", "", reason)[:800]


def described(case: CaseResult) -> str:
    calls = [f"  {clip(each.shown, 1500)}" for each in case.observations[-2:]]
    return "\n".join([f"{case.name}:", *calls, f"  {clip(case.message, 800)}"])
