"""From the model's request for a tool to a build, unless something makes one needless."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.errors import NotAdmitted, ToolError
from habilis.forge import failures, repair
from habilis.forge.build import FIRST_DRAFT, Build
from habilis.forge.contract import ContractPrompt, normalized, request_behind
from habilis.forge.file_profile import profile
from habilis.forge.repair import latest_reply
from habilis.forge.tools import BuildModels
from habilis.gate import CallContext, SearchHit
from habilis.library import Contract, Example, Needs, Toolset, Version
from habilis.library.archiving import wake
from habilis.library.dependents import recheck_routines
from habilis.library.duplicates import words
from habilis.library.store import undo_group
from habilis.library.stored_tool import OUTAGE
from habilis.library.tool_file import check_name, checked_needs
from habilis.store.claims import Claim
from habilis.tools.discovery import announce
from habilis.tools.words import terms

MAX_BUILDS = 3
MAX_PROFILES = 3
MAX_REQUIREMENT = 30_000
NOT_ADMITTED = "was not admitted and cannot be called"

MAX_CLOSE = 3
# The share of a requirement's words that a stored tool must have to be offered in its place.
CLOSE_SHARE = 0.6


async def make(
    arguments: dict[str, Any], context: CallContext, toolset: Toolset, staff: BuildModels
) -> dict[str, Any]:
    name = arguments["name"]
    check_name(name)
    contract = Contract(
        normalized(arguments["signature"]),
        arguments["requirement"],
        checked_needs(_converted(arguments.get("needs", {}), Needs, "needs")),
        _converted(arguments.get("examples", []), tuple[Example, ...], "examples"),
    )
    version = await _found_or_built(name, contract, context, toolset, staff)
    outcome = await _announced(version, context)
    if (stored := version.contract) and not _same_order(stored, contract):
        outcome["note"] = f"Another run has just built it. Check that it fits: {stored.requirement}"
    if "first_call" in arguments:
        call = await context.call(name, arguments["first_call"])
        outcome |= {"result": call.result} if call.error is None else {"error": call.error}
    return outcome


async def fix(
    arguments: dict[str, Any], context: CallContext, toolset: Toolset, staff: BuildModels
) -> dict[str, Any]:
    name = arguments["name"]
    current = await repair.repairable(name, toolset)
    faulty = await toolset.version(name, await context.note("faulty", lambda: current.number))
    with undo_group():
        # They differ when a run that was killed just after storing the repair is resumed.
        if current == faulty or current.origin.conversation != context.journal.conversation:
            async with _turn(name, faulty, context, toolset):
                if await toolset.find(name) != current:
                    raise ToolError(f"Another run has just changed {name}. Call it again first.")
                brief = await _repair_brief(faulty, arguments, context, toolset)
                current = await _build(brief, context, toolset, staff)
        routines = await recheck_routines(toolset, name)
    for routine, problems in routines.items():
        stays = f"stays on the old {name}: {'; '.join(problems)}"
        context.report(routine, stays if problems else f"still works with the new {name}")
    broken = {routine: problems for routine, problems in routines.items() if problems}
    outcome = await _announced(current, context)
    return outcome | ({"routines_left_behind": broken} if broken else {})


async def _found_or_built(
    name: str, contract: Contract, context: CallContext, toolset: Toolset, staff: BuildModels
) -> Version:
    if holder := await toolset.holder(name):
        await wake(toolset, name, "it was asked for")
        if _same_order(holder.version.contract, contract):
            return holder.version
        await refuse_if_covered(name, contract, context, toolset)
    async with _turn(name, None, context, toolset):
        holder = await toolset.holder(name)
        # Runs that wanted it at the same moment seldom use the same words.
        if holder and _same_but_for_wording(holder.version.contract, contract):
            return holder.version
        # A build that paused goes on, whatever has come to resemble it since.
        if holder or (context.id, FIRST_DRAFT) not in context.journal.consulted:
            await refuse_if_covered(name, contract, context, toolset)
        return await _build(await _brief(name, contract, context), context, toolset, staff)


@asynccontextmanager
async def _turn(
    name: str, before: Version | None, context: CallContext, toolset: Toolset
) -> AsyncIterator[None]:
    """Wait until no other run, in any process, is at work on that name."""

    async def changed() -> bool:
        return await toolset.find(name) != before

    claim = Claim(toolset.database, f"{toolset.name}/{name}", context.journal.conversation)
    if not await claim.take(changed):
        context.report(name, "another run is building it; waiting")
        while not await claim.take(changed):
            pass
    # Others do not wait on a person who has yet to answer this run's question.
    async with claim.held(at_work=lambda: not context.gate.is_asking):
        yield


async def _repair_brief(
    faulty: Version, arguments: dict[str, Any], context: CallContext, toolset: Toolset
) -> ContractPrompt:
    examples = _converted(arguments.get("examples", []), tuple[Example, ...], "examples")
    failure = await repair.live_failure(faulty, context.journal, toolset)
    if failure and failure.error_kind == "outage":
        if not examples:
            advice = "Tell the person, who can try again later."
            raise ToolError(f"Nothing was changed. {OUTAGE} {advice}")
        failure = None
    contract, problem = await repair.amended(faulty, examples, context), arguments["problem"]
    brief = await _brief(faulty.name, contract, context, problem)
    tests = await repair.binding_tests(faulty, toolset)
    reply = await latest_reply(faulty, failure, context, toolset) if failure else ""
    return brief._replace(faulty=faulty, problem=problem, failure=failure, tests=tests, reply=reply)


async def _build(
    brief: ContractPrompt, context: CallContext, toolset: Toolset, staff: BuildModels
) -> Version:
    journal = context.journal
    if sum((call.id, FIRST_DRAFT) in journal.consulted for call in journal.calls) >= MAX_BUILDS:
        raise ToolError(
            f"A run builds {MAX_BUILDS} tools at most. Tell the person what is missing."
        )
    if len(brief.contract.requirement) + len(brief.problem) > MAX_REQUIREMENT:
        raise ToolError(f"The requirement is longer than {MAX_REQUIREMENT:,} characters.")
    failures.refuse_repeat(brief, context, staff)
    await toolset.sandbox.check()
    try:
        return await Build(brief, context, toolset, staff).run()
    except NotAdmitted as error:
        state = "is unchanged" if brief.faulty else NOT_ADMITTED
        if isinstance(error, failures.BuildFailed):
            await failures.record(brief, context, staff)
            state += f". {failures.advice(staff).removesuffix('.')}"
        raise NotAdmitted(f"{brief.name} {state}. {error}") from None


async def _brief(
    name: str, contract: Contract, context: CallContext, problem: str = ""
) -> ContractPrompt:
    journal = context.journal
    files = list(dict.fromkeys(reversed(journal.files)))[:MAX_PROFILES]
    profiles = [await asyncio.to_thread(profile, Path(file)) for file in reversed(files)]
    request = request_behind(problem or f"{name} {contract.requirement}", journal)
    return ContractPrompt(name, contract, request, profiles)


def _same_order(stored: Contract | None, asked: Contract) -> bool:
    """True when a resumed call, or another process, has already built this."""
    return stored is not None and replace(stored, examples=()) == replace(asked, examples=())


def _same_but_for_wording(stored: Contract | None, asked: Contract) -> bool:
    return stored is not None and _same_order(
        stored, replace(asked, requirement=stored.requirement)
    )


async def _announced(version: Version, context: CallContext) -> dict[str, Any]:
    await offer([version], context)
    return {"admitted": version.line, "tests": str(version.verdict)}


def _converted(value: Any, kind: Any, field: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"Invalid {field}: {error}") from error


async def refuse_if_covered(
    name: str, contract: Contract, context: CallContext, toolset: Toolset
) -> None:
    if holder := await toolset.holder(name):
        line = holder.version.line
        await offer([holder.version], context)
        raise ToolError(f"That name is in use. Call it, fix it, or choose another:\n{line}")
    if await context.gate.catalog.find(name):
        raise ToolError(f"You already have a tool named {name}. Call it, or choose another name.")
    close = await _close_to(f"{name} {contract.requirement}", toolset)
    for version in close:
        await wake(toolset, version.name, "its job was asked for")
    # One that the model has already been offered, it has already turned down.
    if lines := await offer(close, context):
        advice = "Not built: this may do already. Call it, or call make_tool again if it will not."
        raise ToolError("\n".join([advice, *lines]))


async def offer(versions: list[Version], context: CallContext) -> list[str]:
    """Tell the model of stored tools. Returns the lines that it has not yet read."""
    offers = [SearchHit(version.name, version.line, 0) for version in versions]
    return await announce(context.journal, context.gate.catalog, offers)


async def _close_to(job: str, toolset: Toolset) -> list[Version]:
    wanted = set(terms(job))
    offered = [await toolset.find(offer.name) for offer in await toolset.search(job, MAX_CLOSE)]
    shares = [
        (len(wanted & words(version)) / max(len(wanted), 1), version)
        for version in [*filter(None, offered), *await toolset.all("archived")]
    ]
    shares.sort(key=lambda pair: -pair[0])
    return [version for share, version in shares[:MAX_CLOSE] if share >= CLOSE_SHARE]
