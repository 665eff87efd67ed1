"""From the model's request for a tool to a build, unless something makes one needless."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.errors import NotAdmitted, ToolError
from habilis.forge import failures, fault
from habilis.forge.brief import Brief, request_behind
from habilis.forge.build import FIRST_DRAFT, Build
from habilis.forge.builtins import Staff
from habilis.forge.overlap import offer, refuse_if_covered
from habilis.forge.profile import profile
from habilis.forge.replies import latest_reply
from habilis.forge.signature import normalized
from habilis.gate import CallContext
from habilis.library import Contract, Example, Library, Needs, Version
from habilis.library.archiving import wake
from habilis.library.dependents import recheck_routines
from habilis.library.source import check_name, checked_needs
from habilis.library.standing import together
from habilis.library.stored_tool import OUTAGE
from habilis.store.claims import Claim

MAX_BUILDS = 3
MAX_PROFILES = 3
MAX_REQUIREMENT = 30_000
NOT_ADMITTED = "was not admitted and cannot be called"


async def make(
    arguments: dict[str, Any], context: CallContext, library: Library, staff: Staff
) -> dict[str, Any]:
    name = arguments["name"]
    check_name(name)
    contract = Contract(
        normalized(arguments["signature"]),
        arguments["requirement"],
        checked_needs(_converted(arguments.get("needs", {}), Needs, "needs")),
        _converted(arguments.get("examples", []), tuple[Example, ...], "examples"),
    )
    version = await _found_or_built(name, contract, context, library, staff)
    outcome = await _announced(version, context)
    if (stored := version.contract) and not _same_order(stored, contract):
        outcome["note"] = f"Another run has just built it. Check that it fits: {stored.requirement}"
    if "first_call" in arguments:
        call = await context.call(name, arguments["first_call"])
        outcome |= {"result": call.result} if call.error is None else {"error": call.error}
    return outcome


async def fix(
    arguments: dict[str, Any], context: CallContext, library: Library, staff: Staff
) -> dict[str, Any]:
    name = arguments["name"]
    current = await fault.repairable(name, library)
    faulty = await library.version(name, await context.note("faulty", lambda: current.number))
    with together():
        # They differ when a run that was killed just after storing the repair is resumed.
        if current == faulty or current.origin.conversation != context.journal.conversation:
            async with _turn(name, faulty, context, library):
                if await library.find(name) != current:
                    raise ToolError(f"Another run has just changed {name}. Call it again first.")
                brief = await _repair_brief(faulty, arguments, context, library)
                current = await _build(brief, context, library, staff)
        routines = await recheck_routines(library, name)
    for routine, problems in routines.items():
        stays = f"stays on the old {name}: {'; '.join(problems)}"
        context.report(routine, stays if problems else f"still works with the new {name}")
    broken = {routine: problems for routine, problems in routines.items() if problems}
    outcome = await _announced(current, context)
    return outcome | ({"routines_left_behind": broken} if broken else {})


async def _found_or_built(
    name: str, contract: Contract, context: CallContext, library: Library, staff: Staff
) -> Version:
    if holder := await library.holder(name):
        await wake(library, name, "it was asked for")
        if _same_order(holder.version.contract, contract):
            return holder.version
        await refuse_if_covered(name, contract, context, library)
    async with _turn(name, None, context, library):
        holder = await library.holder(name)
        # Runs that wanted it at the same moment seldom use the same words.
        if holder and _same_but_for_wording(holder.version.contract, contract):
            return holder.version
        # A build that paused goes on, whatever has come to resemble it since.
        if holder or (context.id, FIRST_DRAFT) not in context.journal.consulted:
            await refuse_if_covered(name, contract, context, library)
        return await _build(await _brief(name, contract, context), context, library, staff)


@asynccontextmanager
async def _turn(
    name: str, before: Version | None, context: CallContext, library: Library
) -> AsyncIterator[None]:
    """Wait until no other run, in any process, is at work on that name."""

    async def changed() -> bool:
        return await library.find(name) != before

    claim = Claim(library.database, f"{library.toolset}/{name}", context.journal.conversation)
    if not await claim.take(changed):
        context.report(name, "another run is building it; waiting")
        while not await claim.take(changed):
            pass
    # Others do not wait on a person who has yet to answer this run's question.
    async with claim.held(at_work=lambda: not context.gate.is_asking):
        yield


async def _repair_brief(
    faulty: Version, arguments: dict[str, Any], context: CallContext, library: Library
) -> Brief:
    examples = _converted(arguments.get("examples", []), tuple[Example, ...], "examples")
    failure = await fault.live_failure(faulty, context.journal, library)
    if failure and failure.error_kind == "outage":
        if not examples:
            advice = "Tell the person, who can try again later."
            raise ToolError(f"Nothing was changed. {OUTAGE} {advice}")
        failure = None
    contract, problem = await fault.amended(faulty, examples, context), arguments["problem"]
    brief = await _brief(faulty.name, contract, context, problem)
    tests = await fault.binding_tests(faulty, library)
    reply = await latest_reply(faulty, failure, context, library) if failure else ""
    return brief._replace(faulty=faulty, problem=problem, failure=failure, tests=tests, reply=reply)


async def _build(brief: Brief, context: CallContext, library: Library, staff: Staff) -> Version:
    journal = context.journal
    if sum((call.id, FIRST_DRAFT) in journal.consulted for call in journal.calls) >= MAX_BUILDS:
        raise ToolError(
            f"A run builds {MAX_BUILDS} tools at most. Tell the person what is missing."
        )
    if len(brief.contract.requirement) + len(brief.problem) > MAX_REQUIREMENT:
        raise ToolError(f"The requirement is longer than {MAX_REQUIREMENT:,} characters.")
    failures.refuse_repeat(brief, context, staff)
    await library.sandbox.check()
    try:
        return await Build(brief, context, library, staff).run()
    except NotAdmitted as error:
        state = "is unchanged" if brief.faulty else NOT_ADMITTED
        if isinstance(error, failures.BuildFailed):
            await failures.record(brief, context, staff)
            state += f". {failures.advice(staff).removesuffix('.')}"
        raise NotAdmitted(f"{brief.name} {state}. {error}") from None


async def _brief(name: str, contract: Contract, context: CallContext, problem: str = "") -> Brief:
    journal = context.journal
    files = list(dict.fromkeys(reversed(journal.files)))[:MAX_PROFILES]
    profiles = [await asyncio.to_thread(profile, Path(file)) for file in reversed(files)]
    request = request_behind(problem or f"{name} {contract.requirement}", journal)
    return Brief(name, contract, request, profiles)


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
