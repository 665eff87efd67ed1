"""Keeping the user's words and data out of a tool, its tests and its export."""

import ast
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Any

from habilis.entries import RunRequested
from habilis.errors import NotAdmitted, UsageError
from habilis.library.tool_file import parse, read_tool
from habilis.library.version import Version
from habilis.store import Database, Journal
from habilis.text import Text
from habilis.values import leaves

# Shorter text, such as a date or a column's name, could be anyone's.
TELLING_LENGTH = 12
# How unlikely a cell of each kind is to be invented by chance, and what that must add up to. So an
# identifier tells together with any other cell, and without one it takes all three other kinds.
_WEIGHTS = {"identifier": 2, "text": 1, "number": 1, "date": 1}
_TELLING_WEIGHT = 3
# A text in this many rows is a category, such as "Transfer", which code and tests have to name.
_CATEGORY_ROWS = 3
_DATE = re.compile(
    r"((19|20)\d\d\D?[01]?\d\D?[0-3]?\d|[a-z]?\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)日?([ t]\d.*)?"
    r"|\d\d?:\d\d(:\d\d)?"
)
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+\.\w+")
_SEPARATOR = r"[-, _\u2010\u2212]"

# A string in a printed reply that is a value, not a field's name.
_QUOTED_VALUE = re.compile(r"""[:,\[] ?(['"])(.+?)\1(?!:)(?=[,\]}])""")


def telling_texts(value: Any) -> set[str]:
    """Collect each line of a JSON value's strings that is long enough to be private."""
    lines = (line for leaf in leaves(value) if isinstance(leaf, str) for line in leaf.splitlines())
    return {text for text in map(plain, lines) if len(text) >= TELLING_LENGTH}


def plain(text: str) -> str:
    """Normalize text for comparison."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def repeats_a_row(text: str, rows: list[list[str]]) -> bool:
    """Whether a line of the text has a whole row, or the text has a row's telling cells."""
    text = plain(text)
    lines = text.splitlines()
    records = {tuple(filter(None, map(plain, row))) for row in rows}
    spread = Counter(cell for cells in records for cell in set(cells))
    for cells in records:
        is_long = len(cells) > 1 and sum(map(len, cells)) >= TELLING_LENGTH
        if is_long and any(all(cell in line for cell in cells) for line in lines):
            return True
        found = {cell: kind for cell in cells if (kind := _kind(cell)) and _holds(text, cell)}
        identifiers = [cell for cell, kind in found.items() if kind == "identifier"]
        # A payee who recurs with the same account number is no category.
        alike = sum(set(identifiers) <= set(other) for other in records) if identifiers else 1
        kinds = {
            kind
            for cell, kind in found.items()
            if kind != "text" or spread[cell] - alike + 1 < _CATEGORY_ROWS
        }
        if len(identifiers) > 1 or sum(_WEIGHTS[kind] for kind in kinds) >= _TELLING_WEIGHT:
            return True
    return False


def _kind(cell: str) -> str | None:
    """Classify a cell, or return None for one that anybody might write, such as 10,000."""
    if _DATE.fullmatch(cell):
        return "date"
    digits = re.sub(r"\D", "", cell)
    significant = len(digits.rstrip("0"))
    is_round = len(digits) - significant > 2
    is_long = len(digits) >= 6 or (len(digits) >= 3 and len(cell) >= TELLING_LENGTH)
    if _EMAIL.fullmatch(cell) or (is_long and not is_round):
        return "identifier"
    if sum(map(str.isalpha, cell)) >= 2:
        return "text"
    return "number" if significant >= 3 else None


def _holds(text: str, cell: str) -> bool:
    """Whether the text has the whole cell, however its digits are grouped or it is spaced."""
    bare = re.sub(rf"(?<=\d){_SEPARATOR}(?=\d)|\s", "", cell[:200])
    pattern = f"{_SEPARATOR}?".join(map(re.escape, bare))
    before = r"(?<![a-z0-9])" if re.match(r"[a-z0-9]", bare) else ""
    after = r"(?![a-z0-9])" if re.search(r"[a-z0-9]$", bare) else ""
    return re.search(before + pattern + after, text) is not None


def without_requests(version: Version) -> str:
    """Return the source less its header's `requests`, which repeat what the user asked."""
    file = read_tool(version.name, version.source)
    lines = version.source.split("\n")
    if not file.requests:
        return version.source
    for first in (at for at, line in enumerate(lines) if re.match(r"# +requests *=", line)):
        for end in range(first + 1, lines.index("# ///", first) + 1):
            source = "\n".join([*lines[:first], *lines[end:]])
            with suppress(NotAdmitted):  # The list goes on in the next line.
                shorter = read_tool(version.name, source)
                if not shorter.requests and shorter.needs == file.needs:
                    return source
    raise NotAdmitted(Text("its header's `requests` are not on lines of their own"))


async def private_texts(database: Database, lineage: list[Version]) -> set[str]:
    """Collect what the user said and gave in the conversations that made these versions."""
    found: list[object] = []
    for version in lineage:
        if version.contract:
            found += [(example.arguments, example.result) for example in version.contract.examples]
            found += version.contract.failures
        if version.origin.author == "forge":
            with suppress(UsageError):  # It has been deleted.
                journal = await Journal.load(database, version.origin.conversation)
                found += [
                    entry.text for entry in journal.entries if isinstance(entry, RunRequested)
                ]
                for call in journal.finished.values():
                    if call.name == version.name and call.error:
                        values = [value for _, value in _QUOTED_VALUE.findall(call.error)]
                        found += [call.arguments, values]
    return telling_texts(found)


def first_private_line(source: str, private: set[str]) -> int | None:
    """Find a line that holds one of those texts, or a string that is a long part of one."""
    for number, line in enumerate(map(plain, source.split("\n")), 1):
        if any(text in line for text in private):
            return number
    tree = parse(source, Text("The file"))
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in docstrings:
            parts = telling_texts(node.value)
            if any(part in text for part in parts for text in private):
                return node.lineno
    return None
