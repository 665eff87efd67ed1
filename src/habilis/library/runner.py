"""Running one call of a stored tool, with its files and its secrets, in the sandbox."""

import asyncio
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from habilis.arguments import Schema, map_paths
from habilis.errors import ToolError
from habilis.library.file_access import FileUse, ResolvedPath
from habilis.library.secrets import Secrets, beginnings, masks, replace_in
from habilis.library.version import Grant, Needs
from habilis.sandbox import Access, Program, Sandbox, Workspace
from habilis.text import Text
from habilis.values import map_json

if TYPE_CHECKING:
    from habilis.library.staging import Staging


# How the sandbox reports a write, or a read, that its confinement stopped.
_REFUSED = re.compile(r"(?m)^(PermissionError\b|OSError: \[Errno 30\])")


class ToolJob(NamedTuple):
    """One call to make. `places` has each path argument.

    Without `outputs`, written files are dropped. An existing file is replaced only if it is in
    `may_replace`, or in a folder that is. `on_sent` is called if bytes left for a host.
    """

    program: Program
    parameters: Schema
    arguments: dict[str, Any]
    places: Mapping[str, ResolvedPath]
    outputs: Path | None = None
    access: Access = Access()
    may_replace: Collection[Path] = ()
    on_sent: Callable[[], None] = lambda: None


class Runner:
    """Runs a tool in the sandbox, on copies of its files."""

    def __init__(self, sandbox: Sandbox, home: Path, secrets: Secrets) -> None:
        self.sandbox, self.home, self._secrets = sandbox, home, secrets

    def access(self, needs: Needs, grant: Grant) -> Access:
        """Return the hosts and the secrets' values for a tool whose needs have been granted."""
        internal = tuple(host for host in grant.internal_hosts if host in needs.hosts)
        return Access(needs.hosts, internal, self._secrets.values(needs.secrets))

    async def run(self, job: ToolJob, use: FileUse | None = None) -> tuple[Any, list[str]]:
        """Return the result and the files made, in the user's own paths, with secrets masked.

        `use` gets the account of the call's files, even if the call fails.
        """
        from habilis.library.staging import Staging

        use = use or FileUse()
        secrets = job.access.secrets
        with self.sandbox.workspace() as space:
            staging = Staging(space.inputs, space.work, self.home, self.sandbox.limits.disk_mb, use)
            try:
                result = await self._call(job, space, staging, use)
            except OSError as error:
                raise ToolError(Text("A file could not be copied: {error}", error=error)) from None
            except ToolError as error:
                message = _workspace_paths(str(error), space)
                hidden = masks(secrets) | beginnings(secrets, message) | staging.originals()
                new = [place.path for place in job.places.values() if place.new]
                hidden |= {str(space.work / name): str(name) for name in new}
                message = replace_in(message, hidden)
                error.args = (_with_missing_grant(message, job, use),)
                raise error from None
            finally:
                use.artifacts = list(dict.fromkeys(staging.saved.values()))
                if space.contacted_host:
                    job.on_sent()
        paths = staging.originals() | staging.saved
        if not job.outputs:
            paths[f"{space.work}/"] = ""
        elif staging.saved:
            paths[str(space.work)] = str(job.outputs)  # For the folders that it made.
        if paths:
            result = _workspace_paths(result, space)
        return replace_in(result, masks(secrets) | paths), use.artifacts

    async def _call(self, job: ToolJob, space: Workspace, staging: "Staging", use: FileUse) -> Any:
        from habilis.library.saving import exclusive_use

        arguments = job.arguments
        writable = [place.path for place in job.places.values() if place.folder]
        async with exclusive_use(writable, self.home):
            if job.places:
                try:
                    staged = await asyncio.to_thread(staging.copy_in, job.places)
                except (OSError, ToolError):
                    use.lacked_access = True
                    raise
                arguments = map_paths(arguments, job.parameters, staged.__getitem__)
            result = await self.sandbox.call(job.program, arguments, space, job.access)
            if job.outputs and (writable or os.listdir(space.work)):
                await asyncio.to_thread(staging.copy_out, job.outputs, job.may_replace)
        return result


def _with_missing_grant(message: str, job: ToolJob, use: FileUse) -> str:
    """Add the cause and the remedy to an error that comes of a file that was not granted."""
    if not _REFUSED.search(message):
        return message
    name = job.program.name
    for place in job.places.values():
        if not (place.folder or place.new) and str(place.path) in message:
            use.lacked_access = True
            return (
                f"{name} tried to write to {place.path}, which it was only given to read. Nothing "
                "was changed. The user can grant that with --allow-write, unless the tool "
                f"declares read_only.\n{message}"
            )
    return (
        f"{message}\nThe sandbox lets {name} use only its working folder and the files that it "
        "gets through parameters typed Path, which --allow-read or --allow-write must grant."
    )


def _workspace_paths(value: Any, space: Workspace) -> Any:
    """Rewrite paths that a tool resolved while its workspace was moved to a deeper folder."""
    root = space.root
    moved = re.compile(rf"{re.escape(str(root.parent))}(?:/\w+)+?/{re.escape(root.name)}")
    return map_json(
        value, lambda leaf: moved.sub(lambda _: str(root), leaf) if isinstance(leaf, str) else leaf
    )
