"""Finding what could be merged or archived, and then doing it."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations

from msgspec.structs import replace

from habilis.errors import NotAdmitted, SandboxUnavailable, ToolError
from habilis.library import duplicates
from habilis.library.equivalence import check_equivalence
from habilis.library.records import Disagreement, Merge, Rechecks, Tidying, Undecided
from habilis.library.store import ToolTransaction
from habilis.library.tool_file import contract_of
from habilis.library.toolset import Toolset
from habilis.library.usage import archive_if_stale, reason_to_archive
from habilis.library.version import Contract, Origin, Verdict, Version
from habilis.text import Text

# Among this few tools of one shape every pair is tried. Among more, only those worded alike.
SMALL_GROUP = 6
NEIGHBOURS = 3
COMMON_WORD = 50
ALIKE_WORDING = 0.5
ALIKE_RESULTS = 0.5


async def survey(toolset: Toolset, progress: Callable[[str], object]) -> Tidying:
    """Find the tools that could be merged or archived, and change nothing."""
    versions = await toolset.store.all()
    stale = await toolset.store.change(
        lambda transaction: {
            tool.name: reason_to_archive(transaction, tool.name) for tool in versions
        }
    )
    tidying = Tidying([], [], [], {name: why for name, why in stale.items() if why})
    current = {tool.name: tool for tool in versions if duplicates.is_comparable(tool)}
    for names in [*_pairs(list(current.values()))]:
        if all(name in current for name in names):
            progress(f"comparing {' and '.join(names)}")
            try:
                await _compare(toolset, [current[name] for name in names], current, tidying)
            except SandboxUnavailable:
                raise
            except ToolError as error:
                progress(f"left as they are: {error}")
    for merge in tidying.merges:
        for name in (merge.merged.name, merge.survivor.name):
            tidying.archives.pop(name, None)
    return tidying


async def apply(toolset: Toolset, tidying: Tidying) -> Rechecks:
    """Do all of it, or none if a tool has changed since the survey.

    Returns the routines that were rechecked, each with what keeps it as it was.
    """

    def work(transaction: ToolTransaction) -> None:
        latest: dict[str, Version] = {}
        for merged, survivor, combined, _ in tidying.merges:
            leaving = transaction.check_unchanged(merged.name, latest.get(merged.name, merged))
            staying = transaction.check_unchanged(
                survivor.name, latest.get(survivor.name, survivor)
            )
            if not (leaving and staying and leaving.state == staying.state == "active"):
                raise NotAdmitted(
                    Text(
                        "{merged} or {survivor} has changed. Tidy again.",
                        merged=merged.name,
                        survivor=survivor.name,
                    )
                )
            stored = latest[survivor.name] = transaction.insert(combined)
            action = f"took on the tests of {merged.name}, as version {stored.number}"
            transaction.put(
                survivor.name, replace(staying, version=stored.number), action, succeeds=True
            )
            gone = replace(leaving, state="merged", survivor=survivor.name)
            transaction.put(merged.name, gone, f"merged into {survivor.name}")
        for name in tidying.archives:
            archive_if_stale(transaction, name)

    survivors = sorted({merge.survivor.name for merge in tidying.merges})
    async with toolset.changing(*survivors) as routines:
        await toolset.store.change(work)
    return routines


async def _compare(
    toolset: Toolset, pair: list[Version], current: dict[str, Version], tidying: Tidying
) -> None:
    one, other = pair
    outcomes = [
        await duplicates.compare(toolset, one, other),
        await duplicates.compare(toolset, other, one),
    ]
    if all(outcome.passed for outcome in outcomes):
        names = (one.name, other.name)
        reports = (outcomes[0].report, outcomes[1].report)
        evidence = await check_equivalence(toolset, one, other, reports)
        if evidence.counterexample:
            tidying.disagreements.append(Disagreement(names, list(evidence.counterexample)))
        elif evidence.doubt:
            tidying.undecided.append(Undecided(names, evidence.doubt))
        elif merge := await _merge(toolset, one, other, evidence.inputs):
            tidying.merges.append(merge)
            current[merge.survivor.name] = merge.combined
            del current[merge.merged.name]
        return
    cases = [case for outcome in outcomes for case in outcome.report.cases]
    agreeing = sum(case.passed for case in cases) / max(len(cases), 1)
    worded_alike = (
        duplicates.likeness(duplicates.words(one), duplicates.words(other)) >= ALIKE_WORDING
    )
    if worded_alike and agreeing >= ALIKE_RESULTS:
        outcome, owner = (outcomes[1], one) if outcomes[0].passed else (outcomes[0], other)
        if calls := await _failed_call(toolset, outcome, owner):
            tidying.disagreements.append(Disagreement((one.name, other.name), calls))


async def _failed_call(
    toolset: Toolset, outcome: duplicates.Comparison, owner: Version
) -> list[str]:
    """Show a call from `owner`'s tests that the other tool failed, as each of them made it."""
    failed = next((case for case in outcome.report.failures if case.observations), None)
    if failed is None:
        return outcome.wrong_cases[:1]
    own = await toolset.sandbox.test(owner.program, owner.tests)
    at = len(failed.observations) - 1
    return [
        call.shown
        for case in (failed, *own.cases)
        if case.name == failed.name
        for call in case.observations[at : at + 1]
    ]


async def _merge(toolset: Toolset, one: Version, other: Version, inputs: int) -> Merge | None:
    ranked = [(await _rank_to_stay(toolset, tool), tool) for tool in (one, other)]
    ((must_stay, *_), merged), (_, survivor) = sorted(ranked, key=lambda pair: pair[0])
    if must_stay:
        return None
    tests = duplicates.both_tests(survivor, merged)
    report = await toolset.sandbox.test(survivor.program, tests)
    if not report.passed or len(report.cases) < survivor.verdict.passed + merged.verdict.passed:
        return None  # The two files use one name for different things.
    combined = replace(
        survivor,
        tests=tests,
        requests=tuple(dict.fromkeys([*survivor.requests, *merged.requests])),
        contract=_both_contracts(survivor, duplicates.cases_for(survivor, merged)),
        verdict=Verdict(len(report.cases), survivor.verdict.blind and merged.verdict.blind),
        origin=Origin(survivor.origin.author, time.time()),
    )
    return Merge(merged, survivor, combined, inputs)


async def _rank_to_stay(toolset: Toolset, version: Version) -> tuple[bool, bool, int, int]:
    """Rank a tool: pinned or needed by a routine; then not the agent's; more used; older."""
    store, name = toolset.store, version.name
    state = await store.state(name)
    must = bool(state and state.pinned) or bool(await store.callers(name))
    uses = sum(run.calls for run in await store.runs(name))
    return must, version.origin.author != "forge", uses, -await store.first_change(name)


def _both_contracts(survivor: Version, cases: Contract | None) -> Contract | None:
    if cases is None:
        return survivor.contract
    own = contract_of(survivor)
    return replace(
        own, examples=own.examples + cases.examples, failures=own.failures + cases.failures
    )


def _pairs(versions: list[Version]) -> Iterator[tuple[str, str]]:
    groups = defaultdict(list)
    for version in versions:
        groups[duplicates.shape(version)].append(version)
    for group in groups.values():
        if len(group) <= SMALL_GROUP:
            yield from combinations([tool.name for tool in group], 2)
        else:
            yield from _neighbours({tool.name: duplicates.words(tool) for tool in group})


def _neighbours(words: dict[str, frozenset[str]]) -> list[tuple[str, str]]:
    having = defaultdict(list)
    for name, own in words.items():
        for word in own:
            having[word].append(name)
    pairs = set()
    for name, own in words.items():
        sharing = [having[word] for word in sorted(own) if len(having[word]) <= COMMON_WORD]
        shared = Counter(other for names in sharing for other in names if other != name)
        for other, _ in shared.most_common(NEIGHBOURS):
            if duplicates.likeness(own, words[other]) >= ALIKE_WORDING:
                pairs.add((min(name, other), max(name, other)))
    return sorted(pairs)
