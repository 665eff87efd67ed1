"""Finding tools that may do one job, and running the tests of one on the other."""

import ast
import json
import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from habilis.library import test_files
from habilis.library.admission import Admission
from habilis.library.tool_file import parse
from habilis.library.toolset import Toolset
from habilis.library.version import Contract, Version
from habilis.sandbox import Report
from habilis.text import Text
from habilis.tools.words import terms


class Comparison(NamedTuple):
    """How one tool fares on another's tests, and on the cases that the user gave that other."""

    report: Report
    wrong_cases: list[str]

    @property
    def passed(self) -> bool:
        return self.report.passed and not self.wrong_cases


def words(version: Version) -> frozenset[str]:
    requirement = version.contract.requirement if version.contract else ""
    parts = [version.name, version.spec.description, requirement, *version.requests]
    return frozenset(terms(" ".join(parts)))


def likeness(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / max(min(len(one), len(other)), 1)


def shape(version: Version) -> str:
    """Return a key that tools share if they take the same values in the same order."""
    schema = version.spec.parameters
    parameters = [
        [name in schema.get("required", ()), {k: v for k, v in field.items() if k != "description"}]
        for name, field in schema.get("properties", {}).items()
    ]
    return json.dumps(_unmarked([parameters, schema.get("$defs")]), sort_keys=True)


def _unmarked(schema: Any) -> Any:
    """Strip the marks on a Decimal or a time, which tools stored in format 1 lack."""
    if isinstance(schema, dict):
        marks = [("format", name) for name in ("decimal", "local-date-time", "partial-time")]
        return {k: _unmarked(v) for k, v in schema.items() if (k, v) not in marks}
    return list(map(_unmarked, schema)) if isinstance(schema, list) else schema


def is_comparable(version: Version) -> bool:
    """Whether a tool's tests can show that another tool does its job.

    Tests replace `fetch`, so they cannot show that two tools ask a host the same thing.
    """
    return bool(version.tests) and not (version.routine or version.needs.is_networked)


async def compare(toolset: Toolset, tool: Version, other: Version) -> Comparison:
    report = await toolset.sandbox.test(tool.program, tests_for(tool, other))
    if not report.passed:
        return Comparison(report, [])
    wrong = await Admission(toolset).check_cases(tool.program, tool.spec, cases_for(tool, other))
    return Comparison(report, wrong)


def tests_for(tool: Version, other: Version) -> str:
    """Return the other's test file, made to call `tool`."""
    lines = other.tests.encode().splitlines(keepends=True)  # Columns count bytes.
    names = _parameter_names(tool, other)
    keywords = [
        keyword
        for node in ast.walk(parse(other.tests, Text("The test file")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == other.name
        for keyword in node.keywords
    ]
    for keyword in sorted(keywords, key=lambda node: -node.col_offset):
        if keyword.arg in names:
            line = lines[keyword.lineno - 1]
            start = keyword.col_offset
            end = start + len(keyword.arg.encode())
            lines[keyword.lineno - 1] = line[:start] + names[keyword.arg].encode() + line[end:]
    return re.sub(
        rf"(?m)^(\s*)from {other.name} import {other.name}\b( as \w+)?",
        lambda match: (
            f"{match[1]}from {tool.name} import {tool.name}{match[2] or f' as {other.name}'}"
        ),
        b"".join(lines).decode(),
    )


def cases_for(tool: Version, other: Version) -> Contract | None:
    """Return the other's contract, with its cases in `tool`'s parameter names."""

    def renamed(arguments: dict[str, Any]) -> dict[str, Any]:
        return renamed_arguments(arguments, other, tool)

    return other.contract and replace(
        other.contract,
        examples=tuple(replace(e, arguments=renamed(e.arguments)) for e in other.contract.examples),
        failures=tuple(map(renamed, other.contract.failures)),
    )


def renamed_arguments(arguments: dict[str, Any], old: Version, new: Version) -> dict[str, Any]:
    """Return the arguments of a call to `old`, under the parameter names of `new`."""
    names = _parameter_names(new, old)
    return {names.get(name, name): value for name, value in arguments.items()}


def both_tests(survivor: Version, other: Version) -> str:
    additions = test_files.renamed_apart(tests_for(survivor, other), survivor.tests)
    return test_files.joined(survivor.tests, additions)


def _parameter_names(tool: Version, other: Version) -> dict[str, str]:
    old, new = (version.spec.parameters.get("properties", {}) for version in (other, tool))
    return dict(zip(old, new, strict=True))
