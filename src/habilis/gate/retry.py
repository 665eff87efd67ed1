"""Trying a failed composite call again, without repeating the inner calls that finished.

The journal only grows, so the retry is a new call. Checkpoints give it the ids of the inner calls
that it takes over, and the gate replays those as it does after a pause.
"""

from collections.abc import Iterator

from habilis import call_ids
from habilis.entries import AFTER_CALL, BEFORE_CALL, CallFinished, Checkpoint
from habilis.store import Journal

FAILED_AT = "failed at"  # The ids of the inner calls that a composite failed on.
TAKEN_OVER = "taken over"  # The id of each inner call that an earlier attempt made, by number.
IN_DOUBT = "in doubt"  # An earlier attempt at this call may have taken effect.
NOT_SAVED = "not saved"  # The call ran, but its changes to the user's files were not applied.
NO_ACCESS = "no access"  # The call failed for want of a file, or of a grant to write it.
RETRIED_AT = "retried at"  # The times at which a read-only call was tried again after an outage.


def inner_id(journal: Journal, parent: str, number: int) -> str:
    """Return the id of a call's inner call, or of the earlier one that it takes over."""
    earlier = journal.noted.get((parent, TAKEN_OVER))
    own = call_ids.child(parent, number)
    return earlier.value.get(str(number), own) if earlier else own


def inner_calls(journal: Journal, parent: str) -> dict[str, CallFinished]:
    """Return the finished calls that `parent` made or took over, by number and in order."""
    own = (call_id for call_id in journal.finished if call_ids.parent(call_id) == parent)
    ids = {str(call_ids.positions(call_id)[-1]): call_id for call_id in own}
    if earlier := journal.noted.get((parent, TAKEN_OVER)):
        ids |= earlier.value
    return {number: journal.finished[ids[number]] for number in sorted(ids, key=int)}


def can_retry(journal: Journal, call_id: str) -> bool:
    """Tell whether a failed call can be tried again with its finished inner calls replayed."""
    return any((call_id, key) in journal.noted for key in (FAILED_AT, TAKEN_OVER))


def retries_on_resume(journal: Journal) -> bool:
    """Tell whether the run is a failed direct call that a resume would make again."""
    ended = journal.ended
    if not (journal.asked.direct and ended and ended.status == "failed") or journal.unanswered:
        return False
    call = journal.calls[-1]
    if call.may_have_run or call.error_kind == "outage" or can_retry(journal, call.id):
        return True
    return any((call.id, key) in journal.noted for key in (NOT_SAVED, NO_ACCESS))


def can_resume(journal: Journal) -> bool:
    """Tell whether a resume would take the latest run any further."""
    ended = journal.ended
    if ended is None or journal.unanswered:
        return True
    return retries_on_resume(journal) if journal.asked.direct else ended.status != "done"


def notes_for_retry(journal: Journal, old: str, new: str) -> Iterator[Checkpoint]:
    """Yield the checkpoints that make the call `new` carry on from the failed call `old`."""
    # A hook sees the new call afresh, unless inner calls were made with the arguments it chose.
    dropped = {FAILED_AT, TAKEN_OVER, AFTER_CALL, NOT_SAVED, NO_ACCESS, RETRIED_AT}
    if not can_retry(journal, old):
        dropped.add(BEFORE_CALL)
    # Checkpoints further down are for inner calls that the last attempt never got to.
    for (call, key), note in journal.noted.items():
        unreached = call_ids.is_under(call, old) and call not in journal.finished
        if unreached or (call == old and key not in dropped):
            yield Checkpoint(new + call.removeprefix(old), key, note.value)
    if not can_retry(journal, old):
        if journal.finished[old].may_have_run:
            yield Checkpoint(new, IN_DOUBT, True)
        return
    failed = journal.noted.get((old, FAILED_AT))
    kept = {}
    for number, inner in inner_calls(journal, old).items():
        if failed and inner.id in failed.value:
            yield from notes_for_retry(journal, inner.id, call_ids.child(new, int(number)))
        else:
            kept[number] = inner.id
    yield Checkpoint(new, TAKEN_OVER, kept)
