"""Guess from a tool's text what it imports, so that a zygote can load that once for all calls."""

import functools
import re
import sys

_STATEMENT = re.compile(
    r"^[ \t]*(?:import[ \t]+([\w., \t]+)"
    r"|from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([\w,\s]*|[\w, \t]+))",
    re.MULTILINE | re.ASCII,
)
# Importing these does something, and zygotes are shared between tools.
_ACTIVE = {"antigravity", "this", "idlelib", "tkinter", "turtle", "turtledemo", "readline", "pip"}
_MOST, _LONGEST = 50, 80


@functools.lru_cache(maxsize=64)
def imports_of(source: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Modules of the standard library, and those of packages. A wrong guess only costs time."""
    names: list[str] = []
    for plain, parent, members in _STATEMENT.findall(source):
        listed = [
            each.split()[0] for each in (plain or members.lstrip("(")).split(",") if each.strip()
        ]
        names += [parent, *(f"{parent}.{each}" for each in listed)] if parent else listed
    if "strptime" in source:
        names.append("_strptime")
    if "async def" in source:
        names.append("asyncio")
    wanted = [name for name in dict.fromkeys(names) if _is_passive(name)][:_MOST]
    standard = tuple(name for name in wanted if name.partition(".")[0] in sys.stdlib_module_names)
    return standard, tuple(name for name in wanted if name not in standard)


def _is_passive(name: str) -> bool:
    return len(name) <= _LONGEST and "__" not in name and name.partition(".")[0] not in _ACTIVE
