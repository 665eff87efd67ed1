"""Finding out what a service now replies, for the repair of a tool that failed on it."""

import re
from typing import Any

from msgspec.structs import replace

from habilis.entries import CallFinished
from habilis.gate import CallContext, Tool
from habilis.gate.results import clip
from habilis.library import Library, Version
from habilis.library.grants import Grant, obtain
from habilis.library.reach import paths_in
from habilis.library.runner import Job
from habilis.sandbox import Access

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


async def latest_reply(
    faulty: Version, failure: CallFinished, context: CallContext, library: Library
) -> str:
    """Make the failed call again and return the service's reply, masked, or "" if there is none.

    Only a tool that the person accepted as read-only is called. One that has never worked is
    not, since its error already holds the reply.
    """
    grant = await library.grants.get(faulty.name)
    repeatable = faulty.needs.hosts and faulty.needs.read_only and grant.read_only
    if not repeatable or paths_in(failure.arguments, faulty.spec.parameters):
        return ""
    if await library.is_provisional(faulty):
        return ""
    [call] = await context.call_many([(_Probe(library, faulty, grant), failure.arguments)])
    return call.result or ""


class _Probe(Tool):
    """The faulty tool under its own grant, returning the last reply that it read."""

    read_only = True

    def __init__(self, library: Library, version: Version, grant: Grant) -> None:
        self.spec = version.spec
        self._library, self._version, self._grant = library, version, grant

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        version = self._version
        self._grant = await obtain(
            self._grant, version.name, version.needs, version.source, context
        )

    async def run(self, arguments: dict[str, Any], context: CallContext) -> str:
        program, needs = self._version.program, self._version.needs
        program = replace(program, source=program.source + _RETURN_REPLY.format(name=program.name))
        internal = tuple(host for host in self._grant.internal_hosts if host in needs.hosts)
        access = Access(needs.hosts, internal, self._library.secrets.values(needs.secrets))
        job = Job(program, self.spec.parameters, arguments, {}, access=access)
        reply, _ = await self._library.runner.run(job)
        return clip(_CREDENTIAL.sub(r"\1\2***\2", str(reply)), MAX_CHARACTERS)
