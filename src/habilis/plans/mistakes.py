"""A failed plan as its author reads it: the line, the remedy, and what had already run."""

import re
from collections.abc import Sequence

from habilis.entries import CallFinished
from habilis.gate.results import as_text, clip
from habilis.gate.tool import show_call

MAX_LISTED = 12
NO_VALUE = "The plan ran to its end, with no answer and no last value."
_MODULES = "json, re, math, statistics, decimal, datetime, collections, itertools, csv, random"
_REMEDIES = {
    "ModuleNotFoundError": "Tools are already defined as functions, with no import. "
    f"Modules: {_MODULES}. For more, use a tool.",
    "NameError": "Call a tool by its bare name, or as use_tool(name, arguments). "
    "Import what comes from a module. Variables do not outlive a plan.",
    ".*cannot suspend": "A tool cannot be called inside key=, map() or filter(). "
    "Call it first, in a loop or a comprehension.",
    ".*object is not callable": "A variable may have taken the name of a tool, answer or result.",
    r".*(not (yet )?support|AttributeError: (module |type object )?'(datetime|decimal|sys))": (
        "Plans run a subset of Python, with no yield, del or custom exceptions and a smaller "
        "library. Write it more plainly."
    ),
    "(TimeoutError|MemoryError)": "A plan is glue. Leave heavy work to a tool.",
}


def explain(message: str, line: int, code: str) -> str:
    lines = code.split("\n")
    where = [f"Line {line}: {clip(lines[line - 1].strip(), 200)}"] if 0 < line <= len(lines) else []
    remedies = [text for pattern, text in _REMEDIES.items() if re.match(pattern, message[:300])]
    return "\n".join([*where, clip(message, 3000), *remedies[:1]])


def already_ran(calls: Sequence[CallFinished]) -> str:
    done = [call for call in calls if call.error is None]
    if not done:
        return "No call had finished."
    lines = [
        f"{call.id} {clip(show_call(call.name, call.arguments), 120)} "
        f"→ {clip(as_text(call.result), 160)}"
        for call in done[-MAX_LISTED:]
    ]
    if earlier := done[:-MAX_LISTED]:
        names = ", ".join(dict.fromkeys(call.name for call in earlier))
        lines.insert(0, f"{len(earlier):,} calls of {names}, from {earlier[0].id}, and then:")
    return "\n".join(['Already ran, so do not repeat (result("id") gives the value):', *lines])
