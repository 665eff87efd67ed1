"""Before a build: is there a tool, on offer or archived, that makes it needless?"""

from habilis.errors import ToolError
from habilis.gate import CallContext, Offer
from habilis.library import Contract, Library, Version
from habilis.library.archiving import wake
from habilis.library.twins import words
from habilis.tools.finding import announce
from habilis.tools.words import terms

MAX_CLOSE = 3
# The share of a requirement's words that a stored tool must have to be offered in its place.
CLOSE_SHARE = 0.6


async def refuse_if_covered(
    name: str, contract: Contract, context: CallContext, library: Library
) -> None:
    if holder := await library.holder(name):
        line = holder.version.line
        await offer([holder.version], context)
        raise ToolError(f"That name is in use. Call it, fix it, or choose another:\n{line}")
    if await context.gate.catalog.find(name):
        raise ToolError(f"You already have a tool named {name}. Call it, or choose another name.")
    close = await _close_to(f"{name} {contract.requirement}", library)
    for version in close:
        await wake(library, version.name, "its job was asked for")
    # One that the model has already been offered, it has already turned down.
    if lines := await offer(close, context):
        advice = "Not built: this may do already. Call it, or call make_tool again if it will not."
        raise ToolError("\n".join([advice, *lines]))


async def offer(versions: list[Version], context: CallContext) -> list[str]:
    """Tell the model of stored tools. Returns the lines that it has not yet read."""
    offers = [Offer(version.name, version.line, 0) for version in versions]
    return await announce(context.journal, context.gate.catalog, offers)


async def _close_to(job: str, library: Library) -> list[Version]:
    wanted = set(terms(job))
    offered = [await library.find(offer.name) for offer in await library.search(job, MAX_CLOSE)]
    shares = [
        (len(wanted & words(version)) / max(len(wanted), 1), version)
        for version in [*filter(None, offered), *await library.all("archived")]
    ]
    shares.sort(key=lambda pair: -pair[0])
    return [version for share, version in shares[:MAX_CLOSE] if share >= CLOSE_SHARE]
