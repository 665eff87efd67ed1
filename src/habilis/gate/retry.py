"""Trying a failed composite call again, without repeating the inner calls that finished.

The journal only grows, so the retry is a new call. Notes give it the ids of the inner calls that
it takes over, and the gate replays those as it does after a pause.
"""

from collections.abc import Iterator

from habilis.entries import Noted
from habilis.gate.outcomes import in_doubt
from habilis.store import Journal

FAILED_AT = "failed at"  # The inner calls that a composite failed on. Without it, there's no retry.
TAKEN_OVER = "taken over"
IN_DOUBT = "in doubt"


def inner_id(journal: Journal, parent: str, number: int) -> str:
    earlier = journal.noted.get((parent, TAKEN_OVER))
    own = f"{parent}.{number}"
    return earlier.value.get(str(number), own) if earlier else own


def can_retry(journal: Journal, call_id: str) -> bool:
    return (call_id, FAILED_AT) in journal.noted


def notes_for_retry(journal: Journal, old: str, new: str) -> Iterator[Noted]:
    """What makes the call `new` carry on from the failed call `old`."""
    for (call, key), note in journal.noted.items():
        if call == old and key not in (FAILED_AT, TAKEN_OVER):
            yield Noted(new, key, note.value)
    if not can_retry(journal, old):
        if in_doubt(journal.finished[old]):
            yield Noted(new, IN_DOUBT, True)
        return
    failed, kept = journal.noted[old, FAILED_AT].value, {}
    for number in range(1, failed["calls"] + 1):
        inner = inner_id(journal, old, number)
        if inner in failed["ids"]:
            yield from notes_for_retry(journal, inner, f"{new}.{number}")
        elif inner in journal.finished or inner in journal.started:
            kept[str(number)] = inner
    yield Noted(new, TAKEN_OVER, kept)
