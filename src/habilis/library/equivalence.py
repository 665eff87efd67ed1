"""Checking whether two tools behave alike on tested, recorded and generated inputs."""

import ast
import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from habilis.library.differential import Arguments, InputOutcome, differences, run_on_inputs
from habilis.library.duplicates import renamed_arguments
from habilis.library.inputs import RANDOM_INPUTS, generate_inputs
from habilis.library.records import Doubt
from habilis.library.tool_file import parse
from habilis.library.toolset import Toolset
from habilis.library.version import Version
from habilis.sandbox import Report
from habilis.store import Journal
from habilis.text import Text
from habilis.values import clip, show_call

# Two validators that reject every generated text agree on all of them, which shows nothing. So
# this many inputs must give a result other than the commonest one.
MIN_INFORMATIVE = 30
RECENT_CONVERSATIONS, MAX_RECORDED_CALLS = 50, 500
_CLOCK = {"today", "now", "utcnow", "localtime", "gmtime", "time_ns"}


class Evidence(NamedTuple):
    """What a comparison found. Two tools are equivalent with no `counterexample` and no `doubt`.

    A counterexample is two lines: one input, and what each tool makes of it.
    """

    inputs: int = 0
    counterexample: tuple[str, ...] = ()
    doubt: Doubt | None = None


async def check_equivalence(
    toolset: Toolset, one: Version, other: Version, reports: tuple[Report, Report]
) -> Evidence:
    """Compare two tools of one shape. `reports` are of test runs on `one` and on `other`.

    Raises ToolError if either cannot be run.
    """
    if _takes_files(one.spec.parameters):
        return Evidence(doubt="files")
    known = await _known_calls(toolset, one, reports[0])
    for arguments in await _known_calls(toolset, other, reports[1]):
        known.append(renamed_arguments(arguments, other, one))
    cache = toolset.home / "cache" / "hypothesis"
    schema = one.spec.parameters
    sources = [one.source, other.source]
    for count in (0, RANDOM_INPUTS):  # Most differences show without Hypothesis, which is slower.
        inputs = await generate_inputs(schema, sources, known, cache, count=count, awkward=True)
        evidence = await _compare(toolset, one, other, inputs)
        if evidence.counterexample or evidence.doubt == "slow":
            break
    return evidence


async def _compare(
    toolset: Toolset, one: Version, other: Version, inputs: list[Arguments]
) -> Evidence:
    theirs = [renamed_arguments(arguments, one, other) for arguments in inputs]
    first, second = await asyncio.gather(
        run_on_inputs(toolset.sandbox, one.program, inputs),
        run_on_inputs(toolset.sandbox, other.program, theirs),
    )
    count = min(len(first), len(second))
    if found := differences(inputs, first, second):
        arguments, own, others = found[0]
        if "unfinished" in (own.kind, others.kind):
            return Evidence(count, doubt="slow")
        renamed = renamed_arguments(arguments, one, other)
        return Evidence(count, (_shown(one, arguments, own), _shown(other, renamed, others)))
    if count < len(inputs):
        return Evidence(count, doubt="slow")
    if _reads_clock(one) or _reads_clock(other):
        return Evidence(count, doubt="clock")
    return Evidence(count, doubt=None if _informative(first) >= MIN_INFORMATIVE else "few_inputs")


async def _known_calls(toolset: Toolset, tool: Version, report: Report) -> list[Arguments]:
    """List a tool's arguments in a test run, in the user's own cases, and in recent use."""
    calls = [seen.arguments for case in report.cases for seen in case.observations]
    if tool.contract:
        calls += [*(example.arguments for example in tool.contract.examples)]
        calls += tool.contract.failures
    recorded: list[Arguments] = []
    for conversation in await toolset.store.recent_conversations(tool.name, RECENT_CONVERSATIONS):
        if journal := await Journal.find(toolset.database, conversation):
            finished = journal.finished.values()
            recorded += [c.arguments for c in finished if c.name == tool.name and c.version]
    return calls + recorded[:MAX_RECORDED_CALLS]


def _informative(outcomes: Iterable[InputOutcome]) -> int:
    results = Counter(outcome.fingerprint for outcome in outcomes if outcome.kind == "returned")
    return results.total() - max(results.values(), default=0)


def _takes_files(schema: object) -> bool:
    if isinstance(schema, dict):
        return schema.get("format") == "path" or any(map(_takes_files, schema.values()))
    return isinstance(schema, list) and any(map(_takes_files, schema))


def _reads_clock(tool: Version) -> bool:
    """Whether a tool reads the time, so that agreeing today says nothing of tomorrow."""
    nodes = ast.walk(parse(tool.source, Text("The tool")))
    called = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    return any(name == "time.time" or name.rpartition(".")[2] in _CLOCK for name in called)


def _shown(tool: Version, arguments: Arguments, outcome: InputOutcome) -> str:
    return f"{clip(show_call(tool.name, arguments), 1000)} {outcome.shown}"
