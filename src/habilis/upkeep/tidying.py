"""Finding what could be merged or archived, and then doing it."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from habilis.errors import NotAdmitted, SandboxUnavailable, ToolError
from habilis.forge.contract import contract_of
from habilis.library import Contract, Origin, Toolset, Verdict, Version, duplicates
from habilis.library.archiving import archive_if_stale, reason_to_archive
from habilis.library.dependents import NEEDED_BY, recheck_routines
from habilis.library.equivalence import Doubt, check_equivalence
from habilis.library.store import ToolTransaction, undo_group
from habilis.library.toolset import claim

# Among this few tools of one shape every pair is tried. Among more, only those worded alike.
SMALL_GROUP = 6
NEIGHBOURS = 3
COMMON_WORD = 50
ALIKE_WORDING = 0.5
ALIKE_RESULTS = 0.5
Progress = Callable[[str], None]


class Merge(NamedTuple):
    """`combined` is the survivor's next version: the same code, with both sets of tests.

    `inputs` is the number of inputs on which the two agreed.
    """

    merged: Version
    survivor: Version
    combined: Version
    inputs: int


class Disagreement(NamedTuple):
    """`calls` shows one input, and what each tool makes of it."""

    names: tuple[str, str]
    calls: list[str]


class Undecided(NamedTuple):
    """Two tools that pass each other's tests, but that generated inputs cannot compare."""

    names: tuple[str, str]
    doubt: Doubt


class Tidying(NamedTuple):
    merges: list[Merge]
    disagreements: list[Disagreement]
    undecided: list[Undecided]
    archives: dict[str, str]


async def survey(toolset: Toolset, progress: Progress = lambda text: None) -> Tidying:
    """Changes nothing."""
    versions = await toolset.all()
    stale = await toolset.change(
        lambda edit: {each.name: reason_to_archive(edit, each.name) for each in versions}
    )
    tidying = Tidying([], [], [], {name: why for name, why in stale.items() if why})
    current = {each.name: each for each in versions if duplicates.is_comparable(each)}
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


async def apply(toolset: Toolset, tidying: Tidying) -> dict[str, list[str]]:
    """Do all of it, or none if a tool has changed since the survey.

    Returns the routines that were rechecked, each with what keeps it as it was.
    """

    def work(edit: ToolTransaction) -> None:
        latest: dict[str, Version] = {}
        for merged, survivor, combined, _ in tidying.merges:
            leaving = claim(edit, merged.name, latest.get(merged.name, merged))
            staying = claim(edit, survivor.name, latest.get(survivor.name, survivor))
            if not (leaving and staying and leaving.state == staying.state == "active"):
                raise NotAdmitted(f"{merged.name} or {survivor.name} has changed. Tidy again.")
            stored = latest[survivor.name] = edit.insert(combined)
            action = f"took on the tests of {merged.name}, as version {stored.number}"
            edit.put(survivor.name, replace(staying, version=stored.number), action, succeeds=True)
            gone = replace(leaving, state="merged", survivor=survivor.name)
            edit.put(merged.name, gone, f"merged into {survivor.name}")
        for name in tidying.archives:
            archive_if_stale(edit, name)

    with undo_group():
        await toolset.change(work)
        routines: dict[str, list[str]] = {}
        for name in sorted({merge.survivor.name for merge in tidying.merges}):
            routines |= await recheck_routines(toolset, name)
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
        names, reports = (one.name, other.name), (outcomes[0].report, outcomes[1].report)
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
    """A call from the tests of `owner` that the other tool failed, as each of them made it."""
    failed = next((case for case in outcome.report.failures if case.observations), None)
    if failed is None:
        return outcome.wrong_cases[:1]
    own = await toolset.sandbox.test(owner.program, owner.tests, limits=toolset.limits)
    at = len(failed.observations) - 1
    return [
        each.shown
        for case in (failed, *own.cases)
        if case.name == failed.name
        for each in case.observations[at : at + 1]
    ]


async def _merge(toolset: Toolset, one: Version, other: Version, inputs: int) -> Merge | None:
    ranked = [(await _claim_to_stay(toolset, each), each) for each in (one, other)]
    ((must_stay, *_), merged), (_, survivor) = sorted(ranked, key=lambda pair: pair[0])
    if must_stay:
        return None
    tests = duplicates.both_tests(survivor, merged)
    report = await toolset.sandbox.test(survivor.program, tests, limits=toolset.limits)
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


async def _claim_to_stay(toolset: Toolset, version: Version) -> tuple[bool, bool, int, int]:
    """Pinned or needed by a routine; then not the agent's own; then more used; then older."""
    key, standing = (toolset.name, version.name), await toolset.standing(version.name)
    must = bool(standing and standing.pinned) or bool(await toolset.database.read(NEEDED_BY, key))
    sql = "SELECT count(*) FROM uses WHERE toolset = ? AND name = ?"
    [(uses,)] = await toolset.database.read(sql, key)
    sql = "SELECT min(number) FROM changes WHERE toolset = ? AND name = ?"
    [(first,)] = await toolset.database.read(sql, key)
    return must, version.origin.author != "forge", uses, -first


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
            yield from combinations([each.name for each in group], 2)
        else:
            yield from _neighbours({each.name: duplicates.words(each) for each in group})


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
