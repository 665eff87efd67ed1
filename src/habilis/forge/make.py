"""Carrying out `make_tool` and `fix_tool`: find a tool that will do, or else build one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.errors import NotAdmitted, ToolError
from habilis.forge import builders, repair
from habilis.forge.build import FIRST_DRAFT, Build
from habilis.forge.builders import BuildModels
from habilis.forge.contract import ContractPrompt, normalized, request_behind
from habilis.forge.file_profile import profile
from habilis.forge.repair import latest_reply
from habilis.gate import CallContext, SearchHit
from habilis.library import Contract, Example, Needs, Toolset, Version
from habilis.library.duplicates import words
from habilis.library.stored_tool import OUTAGE
from habilis.library.tool_file import check_name, check_new_name, checked_needs
from habilis.library.usage import unarchive
from habilis.store.claims import Claim
from habilis.text import Text, joined
from habilis.tools.discovery import announce
from habilis.tools.words import terms

MAX_BUILDS = 3
MAX_PROFILES = 3
MAX_REQUIREMENT = 30_000

MAX_CLOSE = 3
# The share of a requirement's words that a stored tool must have to be offered in its place.
CLOSE_SHARE = 0.6


async def make(
    arguments: dict[str, Any], context: CallContext, toolset: Toolset, models: BuildModels
) -> dict[str, Any]:
    """Build a tool or find it built, announce it, and make its first call if one is given."""
    name = arguments["name"]
    check_name(name)
    contract = Contract(
        normalized(arguments["signature"]),
        arguments["requirement"],
        checked_needs(_converted(arguments.get("needs", {}), Needs, "needs")),
        _converted(arguments.get("examples", []), tuple[Example, ...], "examples"),
    )
    version = await _found_or_built(name, contract, context, toolset, models)
    outcome = await _announced(version, context)
    if (stored := version.contract) and not _same_contract(stored, contract):
        outcome["note"] = f"Another run has just built it. Check that it fits: {stored.requirement}"
    if "first_call" in arguments:
        call = await context.call(name, arguments["first_call"])
        outcome |= (
            {"result": call.result} if call.error is None else {"error": call.error_for_model}
        )
    return outcome


async def fix(
    arguments: dict[str, Any], context: CallContext, toolset: Toolset, models: BuildModels
) -> dict[str, Any]:
    """Repair a tool, and recheck the routines that call it."""
    name = arguments["name"]
    current = await repair.repairable(name, toolset)
    faulty = await toolset.store.version(name, await context.note("faulty", lambda: current.number))
    async with toolset.changing(name) as routines:
        # They differ when a run that was killed just after storing the repair is resumed.
        if current == faulty or current.origin.conversation != context.journal.conversation:
            async with _building_alone(name, faulty, context, toolset):
                if await toolset.store.find(name, skip_damaged=True) != current:
                    raise ToolError(
                        Text("Another run has just changed {name}. Call it again first.", name=name)
                    )
                task = await _repair_task(faulty, arguments, context, toolset)
                current = await _build(task, context, toolset, models)
    for routine, problems in routines.items():
        stays = f"stays on the old {name}: {'; '.join(problems)}"
        context.report(routine, stays if problems else f"still works with the new {name}")
    broken = {routine: problems for routine, problems in routines.items() if problems}
    outcome = await _announced(current, context)
    return outcome | ({"routines_left_behind": broken} if broken else {})


async def _found_or_built(
    name: str, contract: Contract, context: CallContext, toolset: Toolset, models: BuildModels
) -> Version:
    if stored := await toolset.store.find(name):
        await unarchive(toolset.store, name, "it was asked for")
        if _same_contract(stored.contract, contract):
            return stored
        await refuse_if_covered(name, contract, context, toolset)
    check_new_name(name)
    async with _building_alone(name, None, context, toolset):
        stored = await toolset.store.find(name)
        # Runs that wanted it at the same moment seldom use the same words.
        if stored and _same_but_for_wording(stored.contract, contract):
            return stored
        # A build that paused goes on, whatever has come to resemble it since.
        if stored or (context.id, FIRST_DRAFT) not in context.journal.consulted:
            await refuse_if_covered(name, contract, context, toolset)
        return await _build(await _new_task(name, contract, context), context, toolset, models)


@asynccontextmanager
async def _building_alone(
    name: str, before: Version | None, context: CallContext, toolset: Toolset
) -> AsyncIterator[None]:
    """Wait until no other run, in any process, is at work on that name."""

    async def changed() -> bool:
        return await toolset.store.find(name, skip_damaged=True) != before

    claim = Claim(toolset.database, f"{toolset.name}/{name}", context.journal.conversation)
    if not await claim.take(changed):
        context.report(name, "another run is building it; waiting")
        while not await claim.take(changed):
            pass
    # Others do not wait on a user who has yet to answer this run's question.
    async with claim.held(at_work=lambda: not context.gate.is_asking):
        yield


async def _repair_task(
    faulty: Version, arguments: dict[str, Any], context: CallContext, toolset: Toolset
) -> ContractPrompt:
    examples = _converted(arguments.get("examples", []), tuple[Example, ...], "examples")
    failure = await repair.live_failure(faulty, context.journal, toolset)
    if failure and failure.error_kind == "outage":
        if not examples:
            advice = Text("Try again later.").to_model("Tell the person, who can try again later.")
            raise ToolError(joined(" ", [Text("Nothing was changed."), OUTAGE, advice]))
        failure = None
    contract = await repair.amended(faulty, examples, context)
    problem = arguments["problem"]
    task = await _new_task(faulty.name, contract, context, problem)
    tests = await repair.binding_tests(faulty, toolset)
    reply = await latest_reply(faulty, failure, context, toolset) if failure else ""
    return task._replace(faulty=faulty, problem=problem, failure=failure, tests=tests, reply=reply)


async def _build(
    task: ContractPrompt, context: CallContext, toolset: Toolset, models: BuildModels
) -> Version:
    journal = context.journal
    if sum((call.id, FIRST_DRAFT) in journal.consulted for call in journal.calls) >= MAX_BUILDS:
        raise ToolError(
            Text("A run builds {max_builds} tools at most.", max_builds=MAX_BUILDS).to_model(
                f"A run builds {MAX_BUILDS} tools at most. Tell the person what is missing."
            )
        )
    if len(task.contract.requirement) + len(task.problem) > MAX_REQUIREMENT:
        raise ToolError(
            Text(
                "The requirement is longer than {max_requirement:,} characters.",
                max_requirement=MAX_REQUIREMENT,
            )
        )
    builders.refuse_repeat(task, context, models)
    await toolset.sandbox.check()
    try:
        return await Build(task, context, toolset, models).run()
    except ToolError as error:
        await models.record_refused(task.name, context, toolset)
        if not isinstance(error, NotAdmitted):
            raise
        sentences = [
            Text("{tool} is unchanged.", tool=task.name)
            if task.faulty
            else Text("{tool} was not admitted and cannot be called.", tool=task.name)
        ]
        if isinstance(error, builders.BuildFailed):
            await builders.record_failure(task, context, models)
            sentences.append(builders.advice(models))
        raise NotAdmitted(joined(" ", [*sentences, error.text])) from None


async def _new_task(
    name: str, contract: Contract, context: CallContext, problem: str = ""
) -> ContractPrompt:
    journal = context.journal
    files = list(dict.fromkeys(reversed(journal.files)))[:MAX_PROFILES]
    profiles = [await asyncio.to_thread(profile, Path(file)) for file in reversed(files)]
    request = request_behind(problem or f"{name} {contract.requirement}", journal)
    return ContractPrompt(name, contract, request, profiles)


def _same_contract(stored: Contract | None, asked: Contract) -> bool:
    """Whether a resumed call, or another process, has already built this."""
    return stored is not None and replace(stored, examples=()) == replace(asked, examples=())


def _same_but_for_wording(stored: Contract | None, asked: Contract) -> bool:
    return stored is not None and _same_contract(
        stored, replace(asked, requirement=stored.requirement)
    )


async def _announced(version: Version, context: CallContext) -> dict[str, Any]:
    await offer([version], context)
    return {"admitted": version.line, "tests": str(version.verdict)}


def _converted(value: Any, kind: Any, field: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ToolError(Text("Invalid {field}: {error}", field=field, error=error)) from error


async def refuse_if_covered(
    name: str, contract: Contract, context: CallContext, toolset: Toolset
) -> None:
    """Raise ToolError if the name is taken, or if a stored tool may do the job already."""
    if stored := await toolset.store.find(name):
        await offer([stored], context)
        raise ToolError(
            Text(
                "That name is in use. Call it, fix it, or choose another:\n{line}", line=stored.line
            )
        )
    if await context.gate.catalog.find(name):
        raise ToolError(
            Text(
                "You already have a tool named {name}. Call it, or choose another name.", name=name
            )
        )
    if context.typed_by_user:  # Only a model builds too eagerly.
        return
    close = await _close_to(f"{name} {contract.requirement}", toolset)
    for version in close:
        await unarchive(toolset.store, version.name, "its job was asked for")
    # One that the model has already been offered, it has already turned down.
    if lines := await offer(close, context):
        advice = Text(
            "Not built: this may do already. Call it, or call make_tool again if it will not."
        )
        raise ToolError(joined("\n", [advice, *lines]))


async def offer(versions: list[Version], context: CallContext) -> list[str]:
    """Tell the model of stored tools. Returns the lines that it has not yet read."""
    hits = [SearchHit(version.name, version.line, 0) for version in versions]
    return await announce(context.journal, context.gate.catalog, hits)


async def _close_to(job: str, toolset: Toolset) -> list[Version]:
    wanted = set(terms(job))
    hits = await toolset.search(job, MAX_CLOSE)
    offered = [await toolset.store.find(hit.name, skip_damaged=True) for hit in hits]
    shares = [
        (len(wanted & words(version)) / max(len(wanted), 1), version)
        for version in [*filter(None, offered), *await toolset.store.all("archived")]
    ]
    shares.sort(key=lambda pair: -pair[0])
    return [version for share, version in shares[:MAX_CLOSE] if share >= CLOSE_SHARE]
