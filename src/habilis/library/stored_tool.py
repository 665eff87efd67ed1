"""A library version as a tool: what it must ask before it runs, and running it."""

import asyncio
import os
import shlex
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from habilis.arguments import ArgumentValidator
from habilis.constants import USE_TOOL
from habilis.entries import Allow, Checkpoint, Subject
from habilis.errors import CutOff, Outage, ToolError
from habilis.events import Notice
from habilis.gate import CallContext, Tool
from habilis.gate.retry import NO_ACCESS, NOT_SAVED, RETRIED_AT
from habilis.library.file_access import (
    FileRecord,
    FileUse,
    NotSaved,
    PathPolicy,
    ResolvedPath,
    listed,
    paths_in,
)
from habilis.library.grants import Grants, obtain
from habilis.library.runner import Runner, ToolJob
from habilis.library.usage import UseLog
from habilis.library.version import Grant, Version
from habilis.text import Text, joined

OUTAGE = Text("This is an outage, not a fault in the tool.").to_model(
    "This is an outage, not a fault in the tool, so do not fix or rebuild it."
)
# The pauses before a read-only tool is tried again after an outage.
RETRY_SECONDS = (0.5, 1, 2)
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
    """Runs one version, for one call. So what `authorize` settles is still there for `run`."""

    def __init__(
        self, version: Version, grant: Grant, runner: Runner, grants: Grants, uses: UseLog
    ) -> None:
        self.spec, self.returns = version.spec, version.returns
        self.is_local = not version.needs.is_networked
        self._version, self._grant = version, grant
        self._runner, self._grants, self._uses = runner, grants, uses
        self._may_replace: list[Path] = []

    @cached_property
    def checker(self) -> ArgumentValidator:
        if self.spec.name == USE_TOOL:  # The gate would take its arguments for another call.
            raise ToolError(
                Text(
                    "{use_tool} is a built-in's name. Add the tool under another.",
                    use_tool=USE_TOOL,
                )
            )
        return ArgumentValidator(self.spec.parameters)

    def is_read_only(self, arguments: dict[str, Any], context: CallContext) -> bool:
        writes = any(place.folder for place in self._places(arguments, context).values())
        return not writes and not self._sends

    def may_overlap(self, arguments: dict[str, Any], context: CallContext) -> bool:
        """Whether the call makes and revises no file.

        The next call may name the file that this one is about to make or revise.
        """
        places = self._places(arguments, context).values()
        home = self._runner.home
        return not any(place.new or place.path.is_relative_to(home) for place in places)

    async def authorize(self, arguments: dict[str, Any], context: CallContext) -> None:
        version = self._version
        grant = await obtain(self._grant, version.name, version.needs, version.source, context)
        await self._remember(grant)
        written = [place for place in self._places(arguments, context).values() if place.folder]
        if not written and not self._sends:
            return
        paths = list(dict.fromkeys(place.path for place in written))
        if self._must_ask(paths, context):
            hosts = version.needs.hosts if self._sends else ()
            answer = await context.confirm(
                version.name,
                "library_call",
                needs=Allow(
                    hosts=hosts,
                    internal_hosts=tuple(host for host in hosts if host in grant.internal_hosts),
                    write=tuple(map(str, paths)),
                ),
                subject=Subject(
                    folders=tuple(str(path) for path in paths if path.is_dir()),
                    files=tuple(str(path) for path in paths if path.is_file()),
                ),
                offers_always=True,
            )
            self._may_replace = paths
            if answer == "always":
                named = dict.fromkeys([*grant.update, *map(str, paths)])
                grant = replace(grant, always=True, update=tuple(named))
        else:
            self._may_replace = list(map(Path, grant.update))
        folders = dict.fromkeys([*grant.write, *(str(place.folder) for place in written)])
        await self._remember(replace(grant, write=tuple(folders), source=version.source))

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        version = self._version
        context.version = version.number
        program = version.program
        if await self._uses.is_provisional(version):
            program = replace(
                program, source=program.source + _SHOW_FETCHED.format(name=program.name)
            )
        if version.lock:
            await self._runner.sandbox.prepare(
                version.lock, lambda text: context.report(version.name, text)
            )

        def note_sent() -> None:
            context.sent = self._sends

        job = ToolJob(
            program,
            self.spec.parameters,
            arguments,
            self._places(arguments, context),
            context.gate.output_folder(context.id),
            self._runner.access(version.needs, self._grant),
            self._may_replace,
            note_sent,
        )
        files = FileUse()
        async with self._uses.recording(version, context.journal) as use:
            try:
                return await self._run_with_retries(job, files, context)
            except Outage as error:
                raise Outage(joined(" ", [OUTAGE, error.text])) from None
            except NotSaved as error:
                use.excused = True
                context.journal.add(Checkpoint(context.id, NOT_SAVED, True))
                raise self._explained(error, files) from None
            except ToolError:
                if files.lacked_access:
                    use.excused = True
                    context.journal.add(Checkpoint(context.id, NO_ACCESS, True))
                raise
            finally:
                context.artifacts = files.artifacts
                if job.places:
                    self._report_files(files, context)

    async def _run_with_retries(self, job: ToolJob, use: FileUse, context: CallContext) -> Any:
        """Run the job. After an outage, try again if the user accepted that it only reads."""
        runner = self._runner
        deadline = time.monotonic() + runner.sandbox.limits.seconds
        only_reads = self._version.needs.read_only and self._grant.read_only
        retried: list[float] = []
        for pause in RETRY_SECONDS if only_reads else ():
            try:
                return (await runner.run(job, use))[0]
            except Outage:
                if time.monotonic() + pause > deadline:
                    raise
            context.report(self.spec.name, f"a host is down; trying again in {pause:g} s")
            await asyncio.sleep(pause)
            retried.append(time.time())
            context.journal.add(Checkpoint(context.id, RETRIED_AT, [*retried]))
            use.inputs.clear()
            use.left_out.clear()
        return (await runner.run(job, use))[0]

    def _must_ask(self, paths: list[Path], context: CallContext) -> bool:
        """Whether a call that can change a host or the `paths` needs a question first."""
        grant = self._grant
        unnamed = [path for path in paths if not any(map(path.is_relative_to, grant.update))]
        if not (grant.always or context.typed_by_user):
            return self._sends or bool(unnamed)
        # Unattended, the call goes ahead, since it may only read them: it fails if it changes one.
        # But an "always" that names no file at all has yet to be asked about replacing any.
        can_ask = context.gate.attended or (grant.always and not grant.update)
        return can_ask and any(path.exists() for path in unnamed)

    def _explained(self, error: NotSaved, use: FileUse) -> ToolError:
        kept = listed([path for path in use.artifacts if path not in use.changed])
        if use.changed:
            changed = listed([*use.changed])
            outcome = Text(
                "Only {changed} was saved in place, and the call's version is kept as {kept}.",
                changed=changed,
                kept=kept,
            )
        else:
            outcome = Text(
                "Nothing was saved in place, and the call's version is kept as {kept}.", kept=kept
            )
        sentences = [
            error.text,
            outcome.to_model(f"{outcome} Do not fix or rebuild the tool for this."),
        ]
        if error.unapproved:
            path = os.path.commonpath(error.unapproved)
            command = shlex.join(["habilis", "tools", "grants", self.spec.name, "--update", path])
            sentences.append(Text("The user can allow it with: {command}", command=command))
        message = joined(" ", sentences)
        # What has partly happened must not be taken for a call that is safe to make again.
        return CutOff(message) if self._sends or use.changed else NotSaved(message)

    def _report_files(self, use: FileUse, context: CallContext) -> None:
        name = self.spec.name
        warning = ""
        if use.left_out:
            warning = (
                f"{name} was not given {listed(use.left_out)}. Only ordinary files, and links "
                "to granted files, are copied from a folder."
            )
            context.gate.emit(Notice(warning))
        if use.backups:
            context.report(name, f"the earlier content is in {os.path.commonpath(use.backups)}")
        record = FileRecord(tuple(use.inputs), use.changed, self._sends, warning)
        record.add_to(context.journal, context.id)

    @property
    def _sends(self) -> bool:
        return bool(self._version.needs.hosts) and not self._version.needs.read_only

    def _places(self, arguments: dict[str, Any], context: CallContext) -> dict[str, ResolvedPath]:
        named = paths_in(arguments, self.spec.parameters)
        if not named:
            return {}
        allow = context.journal.allow
        write = () if self._version.needs.read_only else allow.write + self._grant.write
        policy = PathPolicy(
            self._runner.home,
            context.journal.files,
            allow.read + allow.write,
            write,
            anywhere=context.typed_by_user and not allow.read,
            outputs=context.gate.output_folder(context.id).parent,
        )
        return {path: policy.place(path) for path in named}

    async def _remember(self, grant: Grant) -> None:
        if grant != self._grant:
            await self._grants.put(self.spec.name, grant)
            self._grant = grant
