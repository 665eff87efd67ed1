"""What a repair starts from: the faulty version, its failure in use, and what it must keep."""

from contextlib import suppress

from msgspec.structs import replace

from habilis.entries import CallFinished
from habilis.errors import ToolError, UsageError
from habilis.forge.signature import contract_of
from habilis.gate import CallContext
from habilis.gate.results import as_text
from habilis.gate.tool import show_call
from habilis.library import Contract, Example, Library, Version
from habilis.library.admission import same_value
from habilis.store import Journal

_USES = "FROM uses WHERE toolset = ? AND name = ?"


async def repairable(name: str, library: Library) -> Version:
    holder = await library.holder(name)
    if holder is None:
        raise ToolError(f"There is no library tool named {name!r}.")
    if survivor := holder.standing.survivor:
        raise ToolError(f"{name} is another name for {survivor}. Fix that one.")
    if holder.version.routine:
        raise ToolError(f"{name} is a kept plan. Fix the tool in it, or keep a corrected plan.")
    return holder.version


async def live_failure(faulty: Version, journal: Journal, library: Library) -> CallFinished | None:
    """Its last call, if that failed: in this conversation, or else in a `habilis tools run`."""
    last = _last_call(faulty, journal)
    if last is None:
        key = library.toolset, faulty.name
        sql = f"SELECT conversation {_USES} ORDER BY at DESC LIMIT 1"
        for (conversation,) in await library.database.read(sql, key):
            with suppress(UsageError):  # It has been deleted.
                earlier = await Journal.load(library.database, conversation)
                last = _last_call(faulty, earlier) if earlier.asked.direct == "person" else None
    return last if last and last.error is not None else None


async def amended(faulty: Version, examples: tuple[Example, ...], context: CallContext) -> Contract:
    """Its contract with the new examples. The person is asked before one displaces an old one."""
    contract = contract_of(faulty)
    kept = []
    for old in contract.examples:
        new = next((e for e in examples if same_value(e.arguments, old.arguments)), None)
        if new is None:
            kept.append(old)
        elif not same_value(new.result, old.result):
            await context.confirm(
                faulty.name,
                f"Is it right that {show_call(faulty.name, new.arguments)} returns "
                f"{as_text(new.result)}? An earlier example says {as_text(old.result)}.",
            )
    return replace(contract, examples=(*kept, *examples))


async def binding_tests(faulty: Version, library: Library) -> str:
    """A networked tool that has never worked may have tests that rest on a guessed reply."""
    if faulty.needs.hosts and faulty.origin.author == "forge":
        sql = f"SELECT 1 {_USES} AND succeeded = 1 LIMIT 1"
        if not await library.database.read(sql, (library.toolset, faulty.name)):
            return ""
    return faulty.tests


def _last_call(version: Version, journal: Journal) -> CallFinished | None:
    """A call that was refused before it ran has no version, and is no fault of the tool's."""
    key = version.name, version.number
    return next(
        (c for c in reversed(journal.finished.values()) if (c.name, c.version) == key), None
    )
