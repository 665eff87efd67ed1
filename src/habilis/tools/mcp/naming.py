"""Names that a plan can call: `SERVER__TOOL`, in ASCII letters, digits and underscores."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

SEPARATOR = "__"
MAX_PREFIX, MAX_NAME = 24, 64


def prefix(server: str) -> str:
    """It never holds the separator or ends in part of one, so a name has only one reading."""
    plain = "_".join(re.findall(r"[A-Za-z0-9]+", server))
    if plain[:1].isalpha() and len(plain) <= MAX_PREFIX and server.isascii():
        return plain
    return "_".join(filter(None, ["mcp", plain[:12].rstrip("_"), _digest(server)]))


def identifiers(server: str, tools: Collection[str]) -> dict[str, str]:
    """By each tool's own name. Those that would be alike, or too long, end in a digest."""
    start = prefix(server) + SEPARATOR
    plain = {tool: start + re.sub(r"\W", "_", tool, flags=re.ASCII) for tool in tools}
    users = Counter(plain.values())
    return {
        tool: name
        if len(name) <= MAX_NAME and (users[name] == 1 or name == start + tool)
        else f"{name[: MAX_NAME - 7]}_{_digest(tool)}"
        for tool, name in plain.items()
    }


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
