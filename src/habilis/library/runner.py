"""One call of a stored tool: its files, its secrets and the sandbox."""

import asyncio
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from habilis.arguments import Schema, map_paths
from habilis.errors import ToolError
from habilis.library.file_access import ResolvedPath
from habilis.library.file_use import FileUse
from habilis.library.secrets import beginnings, masks, replace_in
from habilis.sandbox import Access, Limits, Program, Sandbox, Workspace
from habilis.values import map_json

if TYPE_CHECKING:
    from habilis.library.staging import Staging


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
    def __init__(self, sandbox: Sandbox, home: Path, limits: Limits) -> None:
        self._sandbox, self._home, self._limits = sandbox, home, limits

    async def run(self, job: ToolJob, use: FileUse | None = None) -> tuple[Any, list[str]]:
        """Return the result and the files made, in the person's own paths, with secrets masked.

        `use` gets the account of the call's files, even if the call fails.
        """
        from habilis.library.staging import Staging

        use, secrets = use or FileUse(), job.access.secrets
        with self._sandbox.workspace() as space:
            handover = Staging(space.inputs, space.work, self._home, self._limits.disk_mb, use)
            try:
                result = await self._call(job, space, handover)
            except OSError as error:
                raise ToolError(f"A file could not be copied: {error}") from None
            except ToolError as error:
                message = _workspace_paths(str(error), space)
                hidden = masks(secrets) | beginnings(secrets, message) | handover.originals()
                error.args = (replace_in(message, hidden),)
                raise error from None
            finally:
                use.artifacts = list(dict.fromkeys(handover.saved.values()))
                if space.contacted_host:
                    job.on_sent()
        paths = handover.originals() | handover.saved
        if not job.outputs:
            paths[f"{space.work}/"] = ""
        elif handover.saved:
            paths[str(space.work)] = str(job.outputs)  # For the folders that it made.
        if paths:
            result = _workspace_paths(result, space)
        return replace_in(result, masks(secrets) | paths), use.artifacts

    async def _call(self, job: ToolJob, space: Workspace, handover: "Staging") -> Any:
        from habilis.library.saving import exclusive_use

        arguments = job.arguments
        writable = [place.path for place in job.places.values() if place.folder]
        async with exclusive_use(writable, self._home):
            if job.places:
                staged = await asyncio.to_thread(handover.copy_in, job.places)
                arguments = map_paths(arguments, job.parameters, staged.__getitem__)
            result = await self._sandbox.call(
                job.program, arguments, space, job.access, self._limits
            )
            if job.outputs and (writable or os.listdir(space.work)):
                await asyncio.to_thread(handover.copy_out, job.outputs, job.may_replace)
        return result


def _workspace_paths(value: Any, space: Workspace) -> Any:
    """Rewrite paths that a tool resolved while its workspace was moved to a deeper folder."""
    root = space.root
    moved = re.compile(rf"{re.escape(str(root.parent))}(?:/\w+)+?/{re.escape(root.name)}")
    return map_json(
        value, lambda leaf: moved.sub(lambda _: str(root), leaf) if isinstance(leaf, str) else leaf
    )
