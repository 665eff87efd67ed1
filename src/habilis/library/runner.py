"""One call of a stored tool: its files, its secrets and the sandbox."""

import asyncio
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from habilis.errors import ToolError
from habilis.gate.arguments import Schema
from habilis.library.reach import Place, map_paths
from habilis.library.secrets import beginnings, masks, replace_in
from habilis.sandbox import Access, Limits, Program, Sandbox


class Job(NamedTuple):
    """`places` has each path argument. Without `outputs`, written files are dropped."""

    program: Program
    parameters: Schema
    arguments: dict[str, Any]
    places: Mapping[str, Place]
    outputs: Path | None = None
    access: Access = Access()
    may_replace: Collection[Path] = ()


class Runner:
    def __init__(self, sandbox: Sandbox, home: Path, limits: Limits) -> None:
        self._sandbox, self._home, self._limits = sandbox, home, limits

    async def run(self, job: Job) -> tuple[Any, list[str]]:
        """The result and the files made, in the person's own paths and with secrets masked."""
        from habilis.library.handover import Handover

        hidden = masks(job.access.secrets)
        with self._sandbox.workspace() as space:
            handover = Handover(space.inputs, space.work, self._home, self._limits.disk_mb)
            arguments, made = job.arguments, {}
            try:
                if job.places:
                    staged = await asyncio.to_thread(handover.copy_in, job.places)
                    arguments = map_paths(arguments, job.parameters, staged.__getitem__)
                result = await self._sandbox.call(
                    job.program, arguments, space, job.access, self._limits
                )
                if job.outputs and os.listdir(space.work):
                    made = await asyncio.to_thread(handover.copy_out, job.outputs, job.may_replace)
            except OSError as error:
                raise ToolError(f"A file could not be copied: {error}") from None
            except ToolError as error:
                hidden |= beginnings(job.access.secrets) | handover.originals()
                raise type(error)(replace_in(str(error), hidden)) from None
        if made:
            result = _full_paths(result, {os.path.relpath(f, space.work): made[f] for f in made})
            hidden[str(space.work)] = str(job.outputs)  # For the folders that it made.
        return replace_in(result, hidden | handover.originals() | made), list(made.values())


def _full_paths(value: Any, paths: Mapping[str, str]) -> Any:
    """A tool names what it wrote relative to a working folder that no longer exists."""
    if isinstance(value, list):
        return [_full_paths(each, paths) for each in value]
    if isinstance(value, dict):
        return {key: _full_paths(each, paths) for key, each in value.items()}
    return paths.get(value, value) if isinstance(value, str) else value
