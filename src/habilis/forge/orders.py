"""From the model's request for a tool to a build, unless something makes one needless."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.entries import CallFinished
from habilis.errors import NotAdmitted, ToolError
from habilis.forge.brief import Brief
from habilis.forge.build import FIRST_DRAFT, Build
from habilis.forge.builtins import Staff
from habilis.forge.profile import profile
from habilis.forge.signature import normalized, of_source
from habilis.gate import CallContext, Offer
from habilis.library import Contract, Example, Library, Needs, Version
from habilis.library.source import check_name, checked_needs
from habilis.library.stored_tool import OUTAGE
from habilis.store import Journal
from habilis.tools.finding import announce
from habilis.tools.index import terms

MAX_BUILDS = 3
MAX_PROFILES = 3
MAX_REQUIREMENT = 30_000
# The share of a requirement's words that a stored tool must have to be offered in its place.
CLOSE_SHARE = 0.6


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
    version = await library.find(name)
    if not (version and _same_order(version.contract, contract)):
        await _refuse_if_covered(name, contract, context, library)
        brief = await _brief(name, contract, context)
        version = await _build(brief, context, library, staff)
    outcome = _announced(version, context)
    if "first_call" in arguments:
        call = await context.call(name, arguments["first_call"])
        outcome |= {"result": call.result} if call.error is None else {"error": call.error}
    return outcome


async def fix(
    arguments: dict[str, Any], context: CallContext, library: Library, staff: Staff
) -> dict[str, Any]:
    name = arguments["name"]
    faulty = await library.find(name)
    if faulty is None:
        raise ToolError(f"There is no library tool named {name!r}.")
    failure = _last_failure(name, context.journal)
    if failure and OUTAGE in (failure.error or "") and not arguments.get("examples"):
        raise ToolError(f"Nothing was changed. {OUTAGE} Tell the person, who can try again later.")
    examples = _converted(arguments.get("examples", []), tuple[Example, ...], "examples")
    contract = faulty.contract or Contract(of_source(faulty), faulty.spec.description, faulty.needs)
    corrected = [each.arguments for each in examples]
    kept = tuple(each for each in contract.examples if each.arguments not in corrected)
    brief = await _brief(name, replace(contract, examples=kept + examples), context)
    # A tool that never worked live may have tests that rest on a guessed reply.
    tests = "" if await library.is_provisional(faulty) else faulty.tests
    brief = brief._replace(
        faulty=faulty, problem=arguments["problem"], failure=failure, tests=tests
    )
    return _announced(await _build(brief, context, library, staff), context)


async def _build(brief: Brief, context: CallContext, library: Library, staff: Staff) -> Version:
    journal = context.journal
    if sum((call.id, FIRST_DRAFT) in journal.consulted for call in journal.calls) >= MAX_BUILDS:
        raise ToolError(
            f"A run builds {MAX_BUILDS} tools at most. Tell the person what is missing."
        )
    if len(brief.contract.requirement) + len(brief.problem) > MAX_REQUIREMENT:
        raise ToolError(f"The requirement is longer than {MAX_REQUIREMENT:,} characters.")
    await library.sandbox.check()
    try:
        return await Build(brief, context, library, staff).run()
    except NotAdmitted as error:
        state = "is unchanged" if brief.faulty else "was not admitted and cannot be called"
        raise NotAdmitted(f"{brief.name} {state}. {error}") from None


async def _brief(name: str, contract: Contract, context: CallContext) -> Brief:
    journal = context.journal
    files = list(dict.fromkeys(reversed(journal.files)))[:MAX_PROFILES]
    profiles = [await asyncio.to_thread(profile, Path(file)) for file in reversed(files)]
    return Brief(name, contract, journal.asked.text, profiles)


async def _refuse_if_covered(
    name: str, contract: Contract, context: CallContext, library: Library
) -> None:
    if taken := await library.find(name):
        announce(context.journal, [Offer(name, taken.line, 0)])
        raise ToolError(f"That name is in use. Call it, fix it, or choose another:\n{taken.line}")
    if await context.gate.catalog.find(name):
        raise ToolError(f"You already have a tool named {name}. Call it, or choose another name.")
    wanted = f"{name} {contract.requirement}"
    close = []
    for offer in await library.search(wanted, 3):
        version = await library.find(offer.name)
        if version and _shared_words(wanted, version) >= CLOSE_SHARE:
            close.append(offer)
    # One that the model has already been offered, it has already turned down.
    if lines := announce(context.journal, close):
        advice = "Not built: this may do already. Call it, or call make_tool again if it will not."
        raise ToolError("\n".join([advice, *lines]))


def _shared_words(wanted: str, version: Version) -> float:
    requirement = version.contract.requirement if version.contract else ""
    known = terms(
        " ".join([version.name, version.spec.description, requirement, *version.requests])
    )
    words = set(terms(wanted))
    return len(words.intersection(known)) / max(len(words), 1)


def _same_order(stored: Contract | None, asked: Contract) -> bool:
    """True when a resumed call, or another process, has already built this."""
    return stored is not None and replace(stored, examples=()) == replace(asked, examples=())


def _announced(version: Version, context: CallContext) -> dict[str, Any]:
    announce(context.journal, [Offer(version.name, version.line, 0)])
    return {"admitted": version.line, "tests": str(version.verdict)}


def _last_failure(name: str, journal: Journal) -> CallFinished | None:
    calls = (call for call in reversed(journal.finished.values()) if call.name == name)
    last = next(calls, None)
    return last if last and last.error is not None else None


def _converted(value: Any, kind: Any, field: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"Invalid {field}: {error}") from error
