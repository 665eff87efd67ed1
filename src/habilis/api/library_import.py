"""Importing a folder of tools, none of which is trusted."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from habilis.api.library_export import CONTRACT, SCRIPTS
from habilis.errors import NotAdmitted, ToolError, UsageError
from habilis.events import Result
from habilis.library import Toolset
from habilis.library.privacy import without_requests
from habilis.library.records import Imported
from habilis.library.store import undo_group
from habilis.library.tool_file import read_files, read_source
from habilis.plans import routine_files
from habilis.text import Text

MAX_TOOLS = 10_000


async def import_folder(
    toolset: Toolset, folder: Path, add: Callable[[dict[str, Any]], Awaitable[Result]]
) -> list[Imported]:
    """Admit each tool and routine in a folder. `add` runs `add_tool` with the given arguments.

    Each tool is a run of its own, so one that is refused or waits holds up no other.
    """
    outcomes = []
    files = _tool_files(folder)
    with undo_group():
        for file in (path for path in files if path.suffix == ".py"):
            try:
                arguments = _arguments(file)
            except (UsageError, NotAdmitted) as error:
                outcomes.append(Imported(file.stem, "failed", str(error)))
                continue
            if await _is_here(toolset, arguments):
                outcomes.append(Imported(file.stem, "done", "already here"))
                continue
            result = await add(arguments)
            done = result.status == "done"
            detail = result.calls[0].result["tests"] if done else result.error or "needs a grant"
            outcomes.append(Imported(file.stem, result.status, detail, result))
        plans = [path for path in files if path.suffix == routine_files.CODE]
        await _import_routines(toolset, plans, outcomes)
    return outcomes


async def _import_routines(toolset: Toolset, files: list[Path], outcomes: list[Imported]) -> None:
    read = {}
    for file in files:
        try:
            read[file.stem] = routine_files.read(file)
        except (UsageError, NotAdmitted) as error:
            outcomes.append(Imported(file.stem, "failed", str(error)))
    brought = {outcome.name for outcome in outcomes if outcome.status == "done"}
    for name in routine_files.callees_first({name: parts[1].tools for name, parts in read.items()}):
        try:
            detail = await routine_files.admit(toolset, name, *read[name], brought)
        except ToolError as error:
            outcomes.append(Imported(name, "failed", str(error)))
        else:
            outcomes.append(Imported(name, "done", detail))
            brought.add(name)


def _tool_files(folder: Path) -> list[Path]:
    if os.path.isfile(folder / "SKILL.md"):
        folder /= SCRIPTS
        if folder.is_symlink():
            raise UsageError(Text("{folder} is a link, and an import follows none.", folder=folder))
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UsageError(
            Text("Cannot read the folder {folder}: {reason}", folder=folder, reason=error.strerror)
        ) from error
    files = [
        folder / name
        for name in names
        if name.endswith((".py", routine_files.CODE))
        and name != "conftest.py"
        and not name.startswith(("test_", ".", "_"))
    ]
    if not 0 < len(files) <= MAX_TOOLS:
        raise UsageError(
            Text(
                "{folder} must hold from 1 to {max_tools:,} tools, each as NAME.py.",
                folder=folder,
                max_tools=MAX_TOOLS,
            )
        )
    return files


def _arguments(file: Path) -> dict[str, Any]:
    contract = file.with_name(CONTRACT.format(file.stem))
    for path in (file, file.with_name(f"test_{file.name}"), contract):
        # A link could bring one of the user's own files into the library.
        if path.is_symlink():
            raise UsageError(Text("{path} is a link, and an import follows none.", path=path))
    arguments: dict[str, Any] = {**read_files(file), "imported": True}
    if contract.exists():
        try:
            arguments["contract"] = msgspec.json.decode(read_source(contract), type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(
                Text("Cannot read {contract}: {error}", contract=contract, error=error)
            ) from error
    return arguments


async def _is_here(toolset: Toolset, arguments: dict[str, Any]) -> bool:
    version = await toolset.store.find(arguments["name"], skip_damaged=True)
    if version and not version.routine and version.tests == arguments["tests"]:
        with suppress(NotAdmitted):
            source: str = arguments["source"]
            return source == version.source or source == without_requests(version)
    return False
