"""Guess which modules a tool imports, so that its zygote can load them ahead of time."""

import functools
import re
import sys

_STATEMENT = re.compile(
    r"^[ \t]*(?:import[ \t]+([\w., \t]+)"
    r"|from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([\w,\s]*|[\w, \t]+))",
    re.MULTILINE | re.ASCII,
)
# Importing these has side effects, and zygotes are shared between tools.
_HAVE_SIDE_EFFECTS = {
    "antigravity",
    "this",
    "idlelib",
    "tkinter",
    "turtle",
    "turtledemo",
    "readline",
    "pip",
}
_MAX_MODULES = 50
_MAX_NAME_LENGTH = 80


@functools.lru_cache(maxsize=64)
def imports_of(source: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the standard modules and the packages' modules. A wrong guess only costs time."""
    names: list[str] = []
    for plain, parent, members in _STATEMENT.findall(source):
        listed = [
            part.split()[0] for part in (plain or members.lstrip("(")).split(",") if part.strip()
        ]
        names += [parent, *(f"{parent}.{member}" for member in listed)] if parent else listed
    if "strptime" in source:
        names.append("_strptime")
    if "async def" in source:
        names.append("asyncio")
    wanted = [name for name in dict.fromkeys(names) if _may_preload(name)][:_MAX_MODULES]
    standard = tuple(name for name in wanted if name.partition(".")[0] in sys.stdlib_module_names)
    return standard, tuple(name for name in wanted if name not in standard)


def _may_preload(name: str) -> bool:
    return (
        len(name) <= _MAX_NAME_LENGTH
        and "__" not in name
        and name.partition(".")[0] not in _HAVE_SIDE_EFFECTS
    )
