"""Recording each call of a tool, and archiving the agent's own tools that fail or go unused."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from habilis.errors import Outage, SandboxUnavailable, ToolError
from habilis.gate.approval import Paused
from habilis.library.mutation import Scorer
from habilis.library.search import ToolSearch
from habilis.library.store import DAY, IDLE_DAYS, ToolStore, ToolTransaction
from habilis.library.version import Version
from habilis.store import Journal

FAILURES_IN_A_ROW = 3
DAYS_TO_REPAIR = 14
# Longer than a month, so that a monthly job's last success always counts.
DAYS_WITHOUT_SUCCESS = 45
REVIEW_DAYS = 30
REVIEWED_AT_ONCE = 10


@dataclass
class Use:
    """A call under way. If it fails, `excused` says that the cause lay outside the tool."""

    excused: bool = False


class UseLog:
    """Records calls, and keeps search and archiving up to date with them."""

    def __init__(self, store: ToolStore, search: ToolSearch, scorer: Scorer) -> None:
        self._store, self._search, self._scorer = store, search, scorer
        self._running: set[float] = set()  # When each call began, which identifies its row.

    @asynccontextmanager
    async def recording(self, version: Version, journal: Journal) -> AsyncIterator[Use]:
        """Record the call that is made inside, from its start, so that a killed one counts too.

        Only a ToolError that is not excused counts towards archiving.
        """
        store, conversation = self._store, journal.conversation
        # A routine that is resumed is still the same call.
        earlier = await store.cut_off_uses(version, conversation) if version.routine else []
        at = next((at for at in earlier if at not in self._running), time.time())
        while at in self._running:
            at = math.nextafter(at, math.inf)
        self._running.add(at)
        use, began = Use(), time.perf_counter()
        try:
            if at not in earlier:
                await store.begin_use(version, conversation, at)
            yield use
        except Paused:  # It is counted when it is resumed.
            await store.drop_use(conversation, at)
            raise
        except ToolError as error:
            excused = use.excused or isinstance(error, Outage | SandboxUnavailable)
            seconds = time.perf_counter() - began
            await store.end_use(conversation, at, seconds, succeeded=False, excused=excused)
            if not excused:
                await store.review_by(version.name, time.time() + DAYS_TO_REPAIR * DAY)
            await self._review()
            raise
        else:
            seconds = time.perf_counter() - began
            await store.end_use(conversation, at, seconds, succeeded=True, excused=False)
            await self._search.note_served(version.name, journal)
            await unarchive(store, version.name, "it was used")
            await self._review()
        finally:
            self._running.discard(at)

    async def _review(self) -> None:
        """Review the few tools whose date has come, so no call pays for the library's size."""
        store = self._store
        if await store.has_review_due():
            await store.change(_review_due, automatic=True)
        await self._scorer.when_idle()

    async def is_provisional(self, version: Version) -> bool:
        """Whether a tool has hosts and has yet to work. Its tests only use a sample reply."""
        if not version.needs.hosts:
            return False
        return not await self._store.has_worked(version.name, version.number)


async def unarchive(store: ToolStore, name: str, why: str, *, automatic: bool = True) -> None:
    """Restore a tool if it is archived. That is `automatic` unless the user asked for it."""

    def restore(transaction: ToolTransaction) -> None:
        if (state := transaction.require(name)).state == "archived":
            transaction.put(name, replace(state, state="active"), f"restored, because {why}")

    # Most tools are not archived, and a read takes no lock.
    if (before := await store.state(name)) and before.state == "archived":
        await store.change(restore, automatic=automatic)


def archive_if_stale(transaction: ToolTransaction, name: str) -> bool:
    if why := reason_to_archive(transaction, name):
        archived = replace(transaction.require(name), state="archived")
        transaction.put(name, archived, f"archived: {why}")
    return bool(why)


def reason_to_archive(transaction: ToolTransaction, name: str) -> str:
    """Say why a tool should be archived, or return "" for one that stays."""
    state = transaction.require(name)
    if state.state != "active" or state.pinned:
        return ""
    now = time.time()
    changed, used = transaction.last_activity(name)
    if now - changed >= DAYS_TO_REPAIR * DAY and _keeps_failing(transaction, name, state.version):
        why = f"its last {FAILURES_IN_A_ROW} calls failed"
    elif now - max(changed, used) >= IDLE_DAYS * DAY and not (used and _reused(transaction, name)):
        why = f"it was never reused in {IDLE_DAYS} days"
    else:
        return ""
    return why if _is_dispensable(transaction, name) else ""


def _review_due(transaction: ToolTransaction) -> None:
    for name in transaction.due_for_review(REVIEWED_AT_ONCE):
        if not archive_if_stale(transaction, name):
            transaction.set_review(name, time.time() + REVIEW_DAYS * DAY)


def _keeps_failing(transaction: ToolTransaction, name: str, number: int) -> bool:
    last = transaction.last_calls(name, number, FAILURES_IN_A_ROW)
    if len(last) < FAILURES_IN_A_ROW or any(succeeded for succeeded, _ in last):
        return False
    now = time.time()
    had_time = now - last[-1][1] >= DAYS_TO_REPAIR * DAY
    return had_time and now - transaction.successes(name).last >= DAYS_WITHOUT_SUCCESS * DAY


def _reused(transaction: ToolTransaction, name: str) -> bool:
    """Whether it worked in a second conversation, or on a second day.

    The day counts because deleted conversations all have one id.
    """
    worked = transaction.successes(name)
    return worked.conversations > 1 or worked.last - worked.first >= DAY


def _is_dispensable(transaction: ToolTransaction, name: str) -> bool:
    """Whether the agent wrote every version, and it is no routine, and no routine needs it."""
    own = all(
        version and version.origin.author == "forge" and not version.routine
        for version in transaction.readable_versions(name)
    )
    return own and not transaction.callers(name)
