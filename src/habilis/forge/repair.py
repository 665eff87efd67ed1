"""What a repair starts from: the faulty version, its failure in use, and what it must keep."""

import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from habilis.entries import CallFinished, Subject
from habilis.errors import ToolError, UsageError
from habilis.gate import CallContext, Tool
from habilis.gate.retry import NOT_SAVED
from habilis.library import Contract, Example, Toolset, Version
from habilis.library.admission import same_value
from habilis.library.file_access import paths_in
from habilis.library.grants import obtain
from habilis.library.runner import ToolJob
from habilis.library.tool_file import contract_of
from habilis.library.version import Grant
from habilis.store import Journal
from habilis.text import Text
from habilis.values import clip

MAX_CHARACTERS = 4000
# A service may issue credentials of its own, which are not among the secrets that get masked.
_CREDENTIAL = re.compile(r"""(?i)((?:token|secret|password|key)['"]\s*:\s*)(['"]).*?(?<!\\)\2""")
# Appended to the tool. Decoding is watched too, since `fetch` itself may be what fails.
_RETURN_REPLY = """

def _returning_reply(tool, real_fetch):
    import asyncio, contextlib, functools, inspect, json

    decoded, fetched, decode = [], [], json.JSONDecoder.decode

    def watched_decode(self, text, *args, **kwargs):
        decoded.append(text)
        return decode(self, text, *args, **kwargs)

    def fetch(*args, **kwargs):
        fetched.append(real_fetch(*args, **kwargs))
        return fetched[-1]

    @functools.wraps(tool)
    def probe(*args, **kwargs):
        json.JSONDecoder.decode = watched_decode
        with contextlib.suppress(Exception):
            if inspect.iscoroutine(result := tool(*args, **kwargs)):
                asyncio.run(result)
        return decoded[-1] if decoded else repr(fetched[-1]) if fetched else ""

    return probe, fetch


{name}, fetch = _returning_reply({name}, globals().get("fetch"))
"""


async def repairable(name: str, toolset: Toolset) -> Version:
    """Return the current version of a tool, or raise ToolError if `fix_tool` cannot repair it."""
    version = await toolset.store.find(name)
    state = await toolset.store.state(name)
    if version is None or state is None:
        raise ToolError(Text("There is no library tool named {name!r}.", name=name))
    if survivor := state.survivor:
        raise ToolError(
            Text(
                "{name} is another name for {survivor}. Fix that one.", name=name, survivor=survivor
            )
        )
    if version.routine:
        raise ToolError(
            Text("{name} is a kept plan. Fix the tool in it, or keep a corrected plan.", name=name)
        )
    return version


async def live_failure(faulty: Version, journal: Journal, toolset: Toolset) -> CallFinished | None:
    """Return a tool's last call if it failed: in this conversation, or the user's direct one."""
    last = _last_call(faulty, journal)
    if last is None:
        for conversation in await toolset.store.recent_conversations(faulty.name, 1):
            with suppress(UsageError):  # It has been deleted.
                earlier = await Journal.load(toolset.database, conversation)
                last = _last_call(faulty, earlier) if earlier.asked.direct == "person" else None
    return last if last and last.error is not None else None


async def amended(faulty: Version, examples: tuple[Example, ...], context: CallContext) -> Contract:
    """Add new examples to a tool's contract. The user is asked before one displaces an old one."""
    contract = contract_of(faulty)
    kept = []
    for old in contract.examples:
        new = next((e for e in examples if same_value(e.arguments, old.arguments)), None)
        if new is None:
            kept.append(old)
        elif not same_value(new.result, old.result):
            subject = Subject(example=new.arguments, result=new.result, earlier_result=old.result)
            await context.confirm(faulty.name, "replace_example", subject=subject)
    return replace(contract, examples=(*kept, *examples))


async def binding_tests(faulty: Version, toolset: Toolset) -> str:
    """Return the stored tests that a repair must go on passing.

    A networked tool that has never worked may have tests that rest on a guessed reply.
    """
    may_be_guessed = faulty.needs.hosts and faulty.origin.author == "forge"
    if may_be_guessed and not await toolset.store.has_worked(faulty.name):
        return ""
    return faulty.tests


def _last_call(version: Version, journal: Journal) -> CallFinished | None:
    """Find the last call of a version.

    A call that was refused before it ran has no version, and is no fault of the tool's. Nor is one
    whose changes could not be saved.
    """
    for call in reversed(journal.finished.values()):
        is_of_version = (call.name, call.version) == (version.name, version.number)
        if is_of_version and (call.id, NOT_SAVED) not in journal.noted:
            return call
    return None


async def latest_reply(
    faulty: Version, failure: CallFinished, context: CallContext, toolset: Toolset
) -> str:
    """Make the failed call again and return the service's reply, masked, or "" if there is none.

    Only a tool that the user accepted as read-only is called. One that has never worked is
    not, since its error already holds the reply.
    """
    grant = await toolset.grants.get(faulty.name)
    repeatable = faulty.needs.hosts and faulty.needs.read_only and grant.read_only
    if not repeatable or paths_in(failure.arguments, faulty.spec.parameters):
        return ""
    if await toolset.uses.is_provisional(faulty):
        return ""
    [call] = await context.call_many([(_Probe(toolset, faulty, grant), failure.arguments)])
    return call.result or ""


class _Probe(Tool):
    """Runs the faulty tool under its own grant, and returns the last reply that it read."""

    read_only = True

    def __init__(self, toolset: Toolset, version: Version, grant: Grant) -> None:
        self.spec = version.spec
        self._toolset, self._version, self._grant = toolset, version, grant

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        version = self._version
        self._grant = await obtain(
            self._grant, version.name, version.needs, version.source, context
        )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        program = self._version.program
        program = replace(program, source=program.source + _RETURN_REPLY.format(name=program.name))
        access = self._toolset.runner.access(self._version.needs, self._grant)
        job = ToolJob(program, self.spec.parameters, arguments, {}, access=access)
        reply, _ = await self._toolset.runner.run(job)
        return clip(_CREDENTIAL.sub(r"\1\2***\2", str(reply)), MAX_CHARACTERS)
