"""Editing a test file without losing a test by accident."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from habilis.library.privacy import repeats_a_row
from habilis.library.tool_file import parse
from habilis.sandbox import CaseResult, Report
from habilis.text import Text

_TOP_LEVEL_TEST = re.compile(r"^((?:async def|def|class) +)([Tt]est\w*)", re.MULTILINE)
_IMPORT = re.compile(r"^(?:from [\w.]+ )?import [\w., ]+\n", re.MULTILINE)
_OPENING = re.compile(r'\ufeff?(?:(?:from |import |#).*\n|\n|"""[^"]*"""\n)*')
_CALLS_REPORTED = 20
_Test = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def names_in(tests: str) -> set[str]:
    """Name a file's top-level tests."""
    return {match[2] for match in _TOP_LEVEL_TEST.finditer(tests)}


def top_level(case: str) -> str:
    """Return `test_x` for the case `test_x[1900]`, and the class for a method."""
    return re.split(r"\[|::|\.", case)[0]


def renamed_apart(additions: str, tests: str) -> str:
    """Rename the added tests whose names are in use.

    A second function with a name already in use would silently replace the first.
    """
    taken = names_in(tests)
    repeats = Counter[str]()

    def renamed(match: re.Match[str]) -> str:
        name = match[2]
        while name in taken:
            repeats[match[2]] += 1
            name = f"{match[2]}_more{repeats[match[2]] if repeats[match[2]] > 1 else ''}"
        taken.add(name)
        return match[1] + name

    return _TOP_LEVEL_TEST.sub(renamed, additions)


def importing(tests: str, tool: str) -> str:
    """Import the tool from its own module, whichever one the tests guessed."""
    return re.sub(rf"(?m)^from \S+ (?=import {tool}[ \t]*$)", f"from {tool} ", tests)


def joined(tests: str, additions: str) -> str:
    """Append one test file to another, without the imports that it has already."""
    return f"{tests.rstrip()}\n\n\n{_to_append(tests, additions)}" if tests else additions


def holds(tests: str, additions: str) -> bool:
    """Whether a test file has another in it, as it is or as `joined` appends it."""
    return additions.strip() in tests or _to_append(tests, additions).strip() in tests


def _to_append(tests: str, additions: str) -> str:
    additions = re.sub(r"(?m)^from __future__ .*\n", "", additions.removeprefix("\ufeff"))
    imports = set(_IMPORT.findall(f"{tests}\n{additions}"))
    known = set(_IMPORT.findall(_opening(tests)))

    def unless_known(line: re.Match[str]) -> str:
        # After `from datetime import datetime`, a second `import datetime` changes the name.
        rivals = [other for other in imports if _names(other) & _names(line[0])]
        return "" if line[0] in known and len(rivals) == 1 else line[0]

    opening = _opening(additions)
    return (_IMPORT.sub(unless_known, opening) + additions[len(opening) :]).lstrip("\n")


def _opening(tests: str) -> str:
    """Return the docstring, comments and imports with which a file begins."""
    found = _OPENING.match(tests)
    return found[0] if found else ""


def _names(statement: str) -> set[str]:
    return set(re.findall(r"\w+", statement.partition("import ")[2]))


def without(tests: str, names: Collection[str]) -> str:
    """Remove the top-level tests that have those names."""
    lines = tests.split("\n")
    for node in reversed(parse(tests, Text("The test file")).body):
        if isinstance(node, _Test) and node.name in names:
            del lines[_span(node)]
    return "\n".join(lines)


def without_cases(tests: str, tool: str, cases: Sequence[CaseResult], report: Report) -> str:
    """Remove some cases from a test file.

    Only the row or the assertion goes, where one can be told apart. Otherwise its test does.
    """
    lines = tests.split("\n")
    whole = {top_level(case.name) for case in cases}
    for node in reversed(parse(tests, Text("The test file")).body):
        if isinstance(node, ast.FunctionDef) and node.name in whole:
            ran = [case for case in report.cases if top_level(case.name) == node.name]
            if _drop_rows(node, ran, cases) or _drop_assertion(node, tool, ran):
                lines[_span(node)] = [ast.unparse(node)]
                whole.remove(node.name)
    return without("\n".join(lines), whole)


def _drop_rows(test: ast.FunctionDef, ran: list[CaseResult], cases: Sequence[CaseResult]) -> bool:
    match test.decorator_list:
        case [ast.Call(args=[_, ast.List() | ast.Tuple() as table], keywords=[])]:
            rows = [row for row, case in zip(table.elts, ran, strict=False) if case not in cases]
            if rows and len(table.elts) == len(ran):
                table.elts = rows
                return True
    return False


def _drop_assertion(test: ast.FunctionDef, tool: str, ran: list[CaseResult]) -> bool:
    """Remove the assertion that failed, and return whether that could be done.

    When each line is an assertion on one call, the number of calls says which one failed.
    """

    def is_simple(line: ast.stmt) -> bool:
        uses = [part for part in ast.walk(line) if isinstance(part, ast.Name) and part.id == tool]
        loops = any(isinstance(part, ast.comprehension) for part in ast.walk(line))
        return isinstance(line, ast.Assert) and len(uses) == 1 and not loops

    if len(ran) != 1 or len(test.body) < 2 or not all(map(is_simple, test.body)):
        return False
    calls = len(ran[0].observations)
    if not 0 < calls < _CALLS_REPORTED:
        return False
    del test.body[calls - 1]
    return True


def _span(node: _Test) -> slice:
    return slice(min(part.lineno for part in [node, *node.decorator_list]) - 1, node.end_lineno)


def copies_a_row(source: str, rows: Iterable[list[str]]) -> bool:
    """Whether the file holds more of one of the user's rows than chance would explain."""
    return repeats_a_row(source.replace("\\n", "\n").replace("\\t", "\t"), list(rows))
