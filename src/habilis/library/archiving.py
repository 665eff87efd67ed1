"""Setting aside the agent's own tools that fail or are never reused, and bringing them back."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from habilis.library.dependents import NEEDED_BY
from habilis.library.store import DAY, IDLE_DAYS, ToolTransaction, readable_version

if TYPE_CHECKING:
    from habilis.library.toolset import Toolset

FAILURES_IN_A_ROW = 3
DAYS_TO_REPAIR = 14
# Longer than a month, so that a monthly job's last success always counts.
DAYS_WITHOUT_SUCCESS = 45
REVIEW_DAYS = 30
REVIEWED_AT_ONCE = 10
_NAMED = "WHERE toolset = ? AND name = ?"
_DUE = """SELECT name FROM tools WHERE toolset = ? AND state = 'active' AND review_at <= ?
    ORDER BY review_at LIMIT ?"""


async def after_use(toolset: "Toolset", name: str, succeeded: bool) -> None:
    """Each use reviews the few tools whose date has come, so none pays for the library's size."""
    database, key = toolset.database, (toolset.name, name)
    if not succeeded:
        soon = time.time() + DAYS_TO_REPAIR * DAY
        sql = f"UPDATE tools SET review_at = ? {_NAMED} AND review_at > ?"
        await database.write(sql, (soon, *key, soon))
    elif await database.read(f"SELECT 1 FROM tools {_NAMED} AND state = 'archived'", key):
        await wake(toolset, name, "it was used")
    if await database.read(_DUE, (toolset.name, time.time(), 1)):
        await toolset.change(_review_due, automatic=True)


async def wake(toolset: "Toolset", name: str, why: str, *, automatic: bool = True) -> None:
    """Restore the tool, if it is archived. It is `automatic` unless the user asked for it."""

    def restore(edit: ToolTransaction) -> None:
        if (standing := edit.require(name)).state == "archived":
            edit.put(name, replace(standing, state="active"), f"restored, because {why}")

    await toolset.change(restore, automatic=automatic)


def archive_if_stale(edit: ToolTransaction, name: str) -> bool:
    if why := reason_to_archive(edit, name):
        edit.put(name, replace(edit.require(name), state="archived"), f"archived: {why}")
    return bool(why)


def reason_to_archive(edit: ToolTransaction, name: str) -> str:
    """Empty for a tool that stays."""
    key, now, standing = (edit.toolset, name), time.time(), edit.require(name)
    if standing.state != "active" or standing.pinned:
        return ""
    [(changed,)] = edit.execute(f"SELECT max(at) FROM changes {_NAMED}", key)
    [(runs, used)] = edit.execute(f"SELECT count(*), max(at) FROM uses {_NAMED}", key)
    why = ""
    if now - changed >= DAYS_TO_REPAIR * DAY and _keeps_failing(edit, name, standing.version):
        why = f"its last {FAILURES_IN_A_ROW} calls failed"
    elif now - max(changed, used or 0) >= IDLE_DAYS * DAY and not (runs and _reused(edit, name)):
        why = f"it was never reused in {IDLE_DAYS} days"
    return why if why and _is_dispensable(edit, name) else ""


def _review_due(edit: ToolTransaction) -> None:
    now = time.time()
    for (name,) in edit.execute(_DUE, (edit.toolset, now, REVIEWED_AT_ONCE)):
        if not archive_if_stale(edit, name):
            later = now + REVIEW_DAYS * DAY
            edit.execute(f"UPDATE tools SET review_at = ? {_NAMED}", (later, edit.toolset, name))


def _keeps_failing(edit: ToolTransaction, name: str, number: int) -> bool:
    key, now = (edit.toolset, name), time.time()
    last = edit.execute(
        f"SELECT succeeded, at FROM uses {_NAMED} AND version = ? AND outage = 0 "
        "ORDER BY at DESC LIMIT ?",
        (*key, number, FAILURES_IN_A_ROW),
    )
    if len(last) < FAILURES_IN_A_ROW or any(succeeded for succeeded, _ in last):
        return False
    [(worked,)] = edit.execute(f"SELECT max(at) FROM uses {_NAMED} AND succeeded = 1", key)
    had_time = now - last[-1][1] >= DAYS_TO_REPAIR * DAY
    return had_time and now - (worked or 0) >= DAYS_WITHOUT_SUCCESS * DAY


def _reused(edit: ToolTransaction, name: str) -> bool:
    """In a second conversation, or on a second day: deleted conversations all have one id."""
    [(conversations, first, last)] = edit.execute(
        f"SELECT count(DISTINCT conversation), min(at), max(at) FROM uses {_NAMED} "
        "AND succeeded = 1",
        (edit.toolset, name),
    )
    return bool(conversations > 1 or (conversations and last - first >= DAY))


def _is_dispensable(edit: ToolTransaction, name: str) -> bool:
    """Nothing that a person wrote or brought in, no routine, and nothing that one needs."""
    key = edit.toolset, name
    bodies = edit.execute(f"SELECT body FROM versions {_NAMED}", key)
    versions = [readable_version(body) for (body,) in bodies]
    own = all(v and v.origin.author == "forge" and not v.routine for v in versions)
    return own and not edit.execute(NEEDED_BY, key)
