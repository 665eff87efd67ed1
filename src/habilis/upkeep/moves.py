"""The person's changes to how a tool stands. Each returns what happened, and can be undone."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from habilis.errors import UsageError
from habilis.library import Toolset
from habilis.library.dependents import NEEDED_BY, describe_rechecks, recheck_routines
from habilis.library.store import ToolState, ToolTransaction, no_such_tool, undo_group


async def remove(toolset: Toolset, name: str) -> list[str]:
    def work(edit: ToolTransaction) -> list[str]:
        if routines := [each for (each,) in edit.execute(NEEDED_BY, (edit.toolset, name))]:
            raise UsageError(f"{name} is needed by {', '.join(routines)}. Remove that first.")
        return _move(edit, name, "removed", lambda now: replace(now, state="removed", survivor=""))

    return await toolset.change(work)


async def restore(toolset: Toolset, name: str) -> list[str]:
    """Make a removed, archived or merged tool active."""
    return await toolset.change(
        lambda edit: _move(
            edit, name, "restored", lambda now: replace(now, state="active", survivor="")
        )
    )


async def archive(toolset: Toolset, name: str) -> list[str]:
    return await toolset.change(
        lambda edit: _move(
            edit, name, "archived", lambda now: replace(_own(name, now), state="archived")
        )
    )


async def pin(toolset: Toolset, name: str, pinned: bool = True) -> list[str]:
    def pinning(now: ToolState) -> ToolState:
        return replace(_own(name, now), pinned=pinned, state="active" if pinned else now.state)

    action = "pinned" if pinned else "unpinned"
    return await toolset.change(lambda edit: _move(edit, name, action, pinning))


async def rollback(toolset: Toolset, name: str, number: int | None = None) -> list[str]:
    """To that version, or to the one before the current one."""

    def work(edit: ToolTransaction) -> list[str]:
        now = _own(name, edit.require(name))
        if number is None and now.version == 1:
            raise UsageError(f"{name} has no earlier version.")
        target = edit.version(name, now.version - 1 if number is None else number).number
        action = f"rolled back to version {target}"
        return _move(edit, name, action, lambda now: replace(now, version=target, state="active"))

    with undo_group():
        lines = await toolset.change(work)
        return lines + describe_rechecks(await recheck_routines(toolset, name))


async def undo(toolset: Toolset) -> list[str]:
    """Take back the toolset's last change. Doing it again takes back the one before."""
    owner = await toolset.database.role()
    if undone := await toolset.change(lambda edit: edit.undo(owner)):
        return [f"Undone. {name}: {action}" for name, action in undone]
    raise UsageError("There is nothing to undo.")


async def revoke(toolset: Toolset, name: str) -> None:
    """Take back all that the user has granted the tool."""
    async with _changing_grant(toolset, name, "grants revoked"):
        await toolset.grants.revoke(name)


async def widen(
    toolset: Toolset,
    name: str,
    *,
    always: bool,
    internal_hosts: list[str],
    update: Sequence[str] = (),
) -> None:
    """Let the tool's calls run without asking, reach private addresses or replace files."""
    version = await toolset.require(name)
    async with _changing_grant(toolset, name, "grants widened"):
        await toolset.grants.widen(
            version, always=always, internal_hosts=internal_hosts, update=update
        )


@asynccontextmanager
async def _changing_grant(toolset: Toolset, name: str, action: str) -> AsyncIterator[None]:
    """Log what is done to the tool's grant inside, as a change that `undo` can take back."""
    if await toolset.standing(name) is None:
        raise no_such_tool(name)
    owner = await toolset.database.role()
    before = await toolset.change(lambda edit: edit.grant(name, owner))
    yield
    await toolset.change(lambda edit: edit.log_grant(name, owner, before, action))


def _move(
    edit: ToolTransaction, name: str, action: str, to: Callable[[ToolState], ToolState]
) -> list[str]:
    now = edit.require(name)
    if (wanted := to(now)) == now:
        return [f"{name}: already {action}"]
    edit.put(name, wanted, action)
    return [f"{name}: {action}"]


def _own(name: str, standing: ToolState) -> ToolState:
    if standing.state in ("merged", "removed"):
        raise UsageError(f"{name} was {standing.state}. First: habilis tools restore {name}")
    return standing
