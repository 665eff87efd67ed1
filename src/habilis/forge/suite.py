"""Edits to a test file that must not lose a test by accident."""

import ast
import re
from collections.abc import Collection, Iterable

from habilis.library.source import parse

_TOP_LEVEL_TEST = re.compile(r"^((?:async def|def|class) +)([Tt]est\w*)", re.MULTILINE)


def names_in(tests: str) -> set[str]:
    return {match[2] for match in _TOP_LEVEL_TEST.finditer(tests)}


def top_level(case: str) -> str:
    """`test_x` for the case `test_x[1900]`, and the class for a method."""
    return re.split(r"\[|::|\.", case)[0]


def renamed_apart(additions: str, tests: str) -> str:
    """A second function with a name already in use would silently replace the first."""
    taken = names_in(tests)

    def renamed(match: re.Match[str]) -> str:
        name = match[2]
        while name in taken:
            name += "_more"
        taken.add(name)
        return match[1] + name

    return _TOP_LEVEL_TEST.sub(renamed, additions)


def joined(tests: str, additions: str) -> str:
    if not tests:
        return additions
    return f"{tests.rstrip()}\n\n\n" + re.sub(r"(?m)^from __future__ .*\n", "", additions)


def without(tests: str, names: Collection[str]) -> str:
    lines = tests.split("\n")
    for node in reversed(parse(tests, "The test file").body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names:
            first = min(each.lineno for each in [node, *node.decorator_list])
            del lines[first - 1 : node.end_lineno]
    return "\n".join(lines)


def copies_a_row(source: str, rows: Iterable[list[str]]) -> bool:
    """Whether one line has every cell of one of the person's rows."""
    lines = source.replace("\\n", "\n").splitlines()
    for row in rows:
        cells = [cell.strip() for cell in row if cell.strip()]
        # So short a row could be invented by chance.
        telling = len(cells) > 1 and sum(map(len, cells)) >= 12
        if telling and any(all(cell in line for cell in cells) for line in lines):
            return True
    return False
