"""Keeping the user's words and data out of files that leave the library."""

import ast
import re
from contextlib import suppress

from habilis.entries import RunRequested
from habilis.errors import NotAdmitted, UsageError
from habilis.library.privacy import plain, telling_texts
from habilis.library.tool_file import parse, read_tool
from habilis.library.version import Version
from habilis.store import Database, Journal

# A string in a printed reply that is a value, not a field's name.
_QUOTED_VALUE = re.compile(r"""[:,\[] ?(['"])(.+?)\1(?!:)(?=[,\]}])""")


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
    raise NotAdmitted("its header's `requests` are not on lines of their own")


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
    tree = parse(source, "The file")
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in docstrings:
            parts = telling_texts(node.value)
            if any(part in text for part in parts for text in private):
                return node.lineno
    return None
