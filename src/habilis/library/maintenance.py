"""What the user does to one stored tool: test it again, or change its state or its grants.

Every change here can be undone.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from habilis.errors import UsageError
from habilis.library.admission import Admission, problems_in
from habilis.library.records import StateChange, Tested
from habilis.library.store import ToolStore, ToolTransaction, no_such_tool
from habilis.library.toolset import Toolset
from habilis.library.version import DamagedVersion, ToolState
from habilis.text import Text


async def retest(toolset: Toolset, name: str, *, score: bool) -> Tested:
    """Run a tool's tests and the user's own cases, or replay a routine. A damaged one fails."""
    try:
        version = await toolset.store.require(name)
    except DamagedVersion as error:
        [summary] = await toolset.store.summaries_of(name)
        return Tested(name, summary.version, 0, [str(error)])
    tested = Tested(name, version.number, 0, [])
    if version.routine:
        if version.routine.recording is not None:
            tested.tests = 1
            tested.problems = await toolset.as_routine(version).test()
        return tested
    if version.tests:
        report = await toolset.sandbox.test(version.program, version.tests)
        tested.tests = len(report.cases)
        tested.problems = problems_in(report)
    if version.contract and not version.needs.is_networked:
        tested.tests += len(version.contract.examples) + len(version.contract.failures)
        tested.problems += await Admission(toolset).check_version(version)
    if score and not tested.problems and (strength := await toolset.scorer.score(version)):
        tested.strength = strength.share
        tested.mutants = strength.tried
        tested.survivors = strength.survivors
    return tested


async def remove(store: ToolStore, name: str) -> StateChange:
    def work(transaction: ToolTransaction) -> StateChange:
        if routines := transaction.callers(name):
            raise UsageError(
                Text(
                    "{name} is needed by {routines}. Remove that first.",
                    name=name,
                    routines=", ".join(routines),
                )
            )
        removed = replace(transaction.require(name), state="removed", survivor="")
        return _put(transaction, name, removed, "removed")

    return await store.change(work)


async def restore(store: ToolStore, name: str) -> StateChange:
    return await _change_state(
        store, name, "restored", lambda now: replace(now, state="active", survivor="")
    )


async def archive(store: ToolStore, name: str) -> StateChange:
    return await _change_state(
        store, name, "archived", lambda now: replace(_require_own(name, now), state="archived")
    )


async def pin(store: ToolStore, name: str, pinned: bool) -> StateChange:
    def changed(now: ToolState) -> ToolState:
        state = "active" if pinned else now.state
        return replace(_require_own(name, now), pinned=pinned, state=state)

    return await _change_state(store, name, "pinned" if pinned else "unpinned", changed)


async def rollback(toolset: Toolset, name: str, number: int | None) -> StateChange:
    """Make that version the current one, or else the one before the current one."""

    def work(transaction: ToolTransaction) -> StateChange:
        now = _require_own(name, transaction.require(name))
        if number is None and now.version == 1:
            raise UsageError(Text("{name} has no earlier version.", name=name))
        target = transaction.version(name, now.version - 1 if number is None else number).number
        wanted = replace(now, version=target, state="active")
        return _put(transaction, name, wanted, f"rolled back to version {target}")

    async with toolset.changing(name) as routines:
        change = await toolset.store.change(work)
    return replace(change, routines=routines)


async def undo(store: ToolStore) -> list[StateChange]:
    """Take back the toolset's last change, and return its steps, the latest first."""
    owner = await store.database.role()
    if undone := await store.change(lambda transaction: transaction.undo(owner)):
        return [StateChange(name, action) for name, action in undone]
    raise UsageError(Text("There is nothing to undo."))


async def revoke(toolset: Toolset, name: str) -> None:
    """Take back all that the user has granted a tool."""
    async with _changing_grant(toolset.store, name, "grants revoked"):
        await toolset.grants.revoke(name)


async def widen(
    toolset: Toolset,
    name: str,
    *,
    always: bool,
    internal_hosts: Sequence[str],
    update: Sequence[str],
) -> None:
    """Let a tool's calls run without asking, reach private addresses or replace files."""
    version = await toolset.store.require(name)
    async with _changing_grant(toolset.store, name, "grants widened"):
        await toolset.grants.widen(
            version, always=always, internal_hosts=internal_hosts, update=update
        )


@asynccontextmanager
async def _changing_grant(store: ToolStore, name: str, action: str) -> AsyncIterator[None]:
    """Log what is done to the tool's grant inside, as a change that `undo` can take back."""
    if await store.state(name) is None:
        raise no_such_tool(name)
    owner = await store.database.role()
    before = await store.grant(name, owner)
    yield
    await store.change(lambda transaction: transaction.log_grant(name, owner, before, action))


async def _change_state(
    store: ToolStore, name: str, action: str, changed: Callable[[ToolState], ToolState]
) -> StateChange:
    return await store.change(
        lambda transaction: _put(transaction, name, changed(transaction.require(name)), action)
    )


def _put(transaction: ToolTransaction, name: str, wanted: ToolState, action: str) -> StateChange:
    if wanted == transaction.require(name):
        return StateChange(name, action, changed=False)
    transaction.put(name, wanted, action)
    return StateChange(name, action)


def _require_own(name: str, state: ToolState) -> ToolState:
    """Return the state, unless the tool was merged or removed."""
    if state.state == "merged":
        raise UsageError(Text("{name} was merged. First: habilis tools restore {name}", name=name))
    if state.state == "removed":
        raise UsageError(Text("{name} was removed. First: habilis tools restore {name}", name=name))
    return state
