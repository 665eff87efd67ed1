"""Keep figures true on their way from the request to a tool, and from its result back."""

import re
from collections.abc import Sequence
from typing import Any

from habilis.arguments import parse
from habilis.constants import BUILT_INS, MAX_CHECKED, MAX_SHOWN, USE_TOOL
from habilis.entries import CallFinished, Checkpoint
from habilis.errors import ToolError
from habilis.gate.results import failed_call
from habilis.store import Journal
from habilis.transcript import Message, Reply, ToolResult
from habilis.values import as_text, clip, show_call

_SENT_BACK = "miscopied"


def refuse_miscopies(
    calls: Sequence[tuple[str, str, str]], journal: Journal, small_model: bool
) -> list[CallFinished]:
    """Journal as failed the calls that miscopy the request. A run does this only once."""
    request = journal.asked.text
    if len(request) > MAX_CHECKED or not (small_model or re.search(r"\d[.．]\d", request)):
        return []
    if any((call.id, _SENT_BACK) in journal.noted for call in journal.calls):
        return []
    from habilis.miscopies import miscopies  # Slow to load, and most runs need none of it.

    refused = []
    for call_id, name, given in calls:
        is_new = call_id not in journal.started and call_id not in journal.finished
        if not is_new or len(given) > MAX_CHECKED or (name in BUILT_INS and name != USE_TOOL):
            continue
        try:
            arguments = parse(given)
        except ToolError:
            continue
        if slips := miscopies(arguments, request, _read_by_model(journal), small_model):
            error = f"Not run. {' '.join(slips)} Call it again with the right values."
            refused.append(failed_call(call_id, name, arguments, error))
            journal.add(Checkpoint(call_id, _SENT_BACK, True), refused[-1])
    return refused


def as_answers(calls: Sequence[CallFinished]) -> list[str]:
    """The results of library tools as an answer, or nothing if another kind of tool ran."""
    return [] if any(call.version is None for call in calls) else [*map(_worded, calls)]


def left_out(reply: Reply, journal: Journal) -> str:
    """The latest results, if the reply misstates their figures, or a small model's omits them."""
    if reply.calls or not reply.usage.model_calls or not journal.calls:
        return ""
    if not (reply.small_model or re.search(r"\d", reply.text)):
        return ""
    from habilis.miscopies import is_garbling, numbers_in

    results = [c for c in journal.calls if c.error is None and c.name not in BUILT_INS][-3:]
    text = "\n\n".join(map(_worded, results))
    if not text or len(text) + len(reply.text) > MAX_CHECKED:
        return ""
    stated, given = (
        numbers_in(reply.text),
        numbers_in("\n".join(as_text(c.result) for c in results)),
    )
    missing = [number for number in given if number not in stated]
    if not missing:
        return ""
    invented = set(stated) - set(numbers_in(_read_by_model(journal)))
    garbled = any(is_garbling(number, right) for number in invented for right in missing)
    return text if garbled or (reply.small_model and (invented or missing == given)) else ""


def is_unaided(journal: Journal) -> bool:
    """Whether tools were offered, and the latest run has made none of them work."""
    return bool(journal.announced) and not any(
        (call.error is None or call.may_have_run) and call.name != "find_tools"
        for call in journal.calls
    )


def _worded(call: CallFinished) -> str:
    if isinstance(call.result, dict) and call.result:
        text = "\n".join(f"{key}: {_plainly(value)}" for key, value in call.result.items())
    elif isinstance(call.result, str | list) and call.result:
        text = _plainly(call.result)
    else:
        text = f"{clip(show_call(call.name, call.arguments), 300)}: {as_text(call.result)}"
    return clip(text, MAX_SHOWN)


def _plainly(value: Any) -> str:
    is_words = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
    return ", ".join(value) if is_words else as_text(value)


def _read_by_model(journal: Journal) -> str:
    texts = [entry.text for entry in journal.entries if isinstance(entry, Message | ToolResult)]
    return "\n".join(texts)[-10 * MAX_CHECKED :]
