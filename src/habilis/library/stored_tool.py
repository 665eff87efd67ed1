"""A library version as a tool: what it must ask before it runs, and running it."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from habilis.errors import Outage, ToolError
from habilis.gate import CallContext, Tool
from habilis.library.grants import Grant, obtain
from habilis.library.reach import Place, Reach, paths_in
from habilis.library.runner import Job
from habilis.library.version import Version
from habilis.sandbox import Access

if TYPE_CHECKING:
    from habilis.library.library import Library

OUTAGE = "This is an outage, not a fault in the tool, so do not fix or rebuild it."
# Appended to a networked tool that has never worked, whose tests may rest on a guessed reply.
# Its failure then carries the real one, from which `fix_tool` can work.
_SHOW_FETCHED = """

def _show_fetched(tool, real_fetch):
    import functools, inspect

    if real_fetch is None or inspect.iscoroutinefunction(tool):
        return tool, real_fetch
    replies = []

    def fetch(*args, **kwargs):
        replies.append(real_fetch(*args, **kwargs))
        return replies[-1]

    @functools.wraps(tool)
    def telling(*args, **kwargs):
        try:
            return tool(*args, **kwargs)
        except Exception as error:
            if not replies:
                raise
            raise RuntimeError(f"{{error!r}}; fetch returned {{replies[-1]!r}}") from error

    return telling, fetch


{name}, fetch = _show_fetched({name}, globals().get("fetch"))
"""


class StoredTool(Tool):
    """Made for one call, so what `authorize` settles is still there for `run`."""

    def __init__(self, library: "Library", version: Version, grant: Grant) -> None:
        self.spec = version.spec
        self._library, self._version, self._grant = library, version, grant
        self._may_replace: list[Path] = []

    def is_read_only(self, arguments: dict[str, Any], context: CallContext) -> bool:
        writes = any(place.folder for place in self._places(arguments, context).values())
        return not writes and not self._sends

    def may_overlap(self, arguments: dict[str, Any], context: CallContext) -> bool:
        """The next call may name the file that this one is about to make or revise."""
        places, home = self._places(arguments, context).values(), self._library.home
        return not any(place.new or place.path.is_relative_to(home) for place in places)

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        version = self._version
        grant = await obtain(self._grant, version.name, version.needs, version.source, context)
        await self._remember(grant)
        written = [place for place in self._places(arguments, context).values() if place.folder]
        if not written and not self._sends:
            return
        existing = [place.path for place in written if place.path.is_file()]
        why = [f"It can change things at {', '.join(version.needs.hosts)}."] * self._sends
        why += [f"It may write {place.path}." for place in written if place.path not in existing]
        why += [f"It may overwrite {path}." for path in existing]
        # With nobody to ask, a call that is already allowed writes beside the file instead.
        allowed = grant.always or context.typed_by_person
        if not allowed or (existing and context.gate.attended):
            answer = await context.confirm_call(
                version.name, arguments, " ".join(why), offers_always=not grant.always
            )
            self._may_replace = existing
            grant = replace(grant, always=grant.always or answer == "always")
        folders = dict.fromkeys([*grant.write, *(str(place.folder) for place in written)])
        await self._remember(replace(grant, write=tuple(folders), source=version.source))

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        library, version = self._library, self._version
        context.version = version.number
        program, needs = version.program, version.needs
        if await library.is_provisional(version):
            program = replace(
                program, source=program.source + _SHOW_FETCHED.format(name=program.name)
            )
        if version.lock:
            await library.sandbox.prepare(
                version.lock, lambda text: context.report(version.name, text)
            )
        job = Job(
            program,
            self.spec.parameters,
            arguments,
            self._places(arguments, context),
            context.gate.output_folder(context.id),
            Access(
                needs.hosts,
                tuple(host for host in self._grant.internal_hosts if host in needs.hosts),
                library.secrets.values(needs.secrets),
            ),
            self._may_replace,
        )
        began = time.perf_counter()
        try:
            result, context.artifacts = await library.runner.run(job)
        except Outage as error:
            raise Outage(f"{OUTAGE} {error}") from None
        except ToolError:
            await library.record_use(version, context.journal, time.perf_counter() - began, False)
            raise
        await library.record_use(version, context.journal, time.perf_counter() - began, True)
        return result

    @property
    def _sends(self) -> bool:
        return bool(self._version.needs.hosts) and not self._version.needs.read_only

    def _places(self, arguments: dict[str, Any], context: CallContext) -> dict[str, Place]:
        named = paths_in(arguments, self.spec.parameters)
        if not named:
            return {}
        allow = context.journal.allow
        write = () if self._version.needs.read_only else allow.write + self._grant.write
        reach = Reach(
            self._library.home,
            context.journal.files,
            allow.read + allow.write,
            write,
            anywhere=context.typed_by_person and not allow.read,
            outputs=context.gate.output_folder(context.id).parent,
        )
        return {each: reach.place(each) for each in named}

    async def _remember(self, grant: Grant) -> None:
        if grant != self._grant:
            await self._library.grants.put(self.spec.name, grant)
            self._grant = grant
