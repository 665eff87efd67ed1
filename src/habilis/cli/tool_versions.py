"""`habilis tools history`, `diff`, `runs`, `test` and `edit`."""

from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, ModelOptions, Permissions, ToolLimits
from habilis.cli.terminal import note, out
from habilis.cli.tools import MAX_VERSION, Number, call_directly, print_data, when
from habilis.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from habilis.upkeep.checking import Checked


@command
async def history(name: str, home: Home, as_json: Json = False) -> None:
    """List a tool's versions, and all that was done to it."""
    from habilis.library import records

    library = home.runtime().toolset
    current = (await records.summary_of(library, name)).version
    versions = await records.versions_of(library, name)
    changes = await records.changes_to(library, name)
    if as_json:
        return print_data({"current": current, "versions": versions, "changes": changes})
    for each in versions:
        strength = "" if each.strength is None else f", test strength {each.strength:.0%}"
        mark = f"  ← current, {each.state}" * (each.version == current)
        made = f"{when(each.at)}  {each.author}"
        out(f"version {each.version}  {made}, {each.verdict}{strength}{mark}")
    out("")
    for change in changes:
        out(f"{when(change.at)}  {change.action}{' (undone)' * change.undone}")
    return None


@command
async def diff(
    name: str,
    home: Home,
    old: Annotated[
        int | None, Argument(min=1, max=MAX_VERSION, help="By default, the one before NEW.")
    ] = None,
    new: Annotated[
        int | None, Argument(min=1, max=MAX_VERSION, help="By default, the current version.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show how two versions' code and tests differ."""
    from habilis.library import records

    library = home.runtime().toolset
    after = await records.chosen(library, name, new)
    if old is None and after.number == 1:
        raise UsageError(f"{name} has no version before 1.")
    before = await library.version(name, after.number - 1 if old is None else old)
    text = records.difference(before, after)
    if as_json:
        print_data({"old": before.number, "new": after.number, "diff": text})
    else:
        out(text) if text else note("Their code and tests are the same.")


@command
async def runs(name: str, home: Home, version: Number = None, as_json: Json = False) -> None:
    """List the runs that used a tool, or one version of it."""
    from habilis.library import records

    found = await records.runs_of(home.runtime().toolset, name, version)
    if as_json:
        return print_data(found)
    for run in found:
        calls = f"{run.calls} called, {run.failures} failed"
        out(f"{run.conversation or '(deleted)'}  {when(run.at)}  version {run.version}, {calls}")
    return None if found else note("No run has used it.")


@command
async def test(
    models: ModelOptions,
    name: Annotated[str | None, Argument(help="By default, every active tool.")] = None,
    score: Annotated[
        bool, Option("--score/--no-score", help="Also find the mutants that no test catches.")
    ] = True,
    strengthen: Annotated[
        bool, Option("--strengthen", help="Have the examiner add tests for those mutants.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Run stored tests again, and show how strong they are."""
    from habilis.upkeep import strengthening
    from habilis.upkeep.checking import check, damaged_tools

    runtime = models.runtime()
    library = runtime.toolset
    outcomes = [] if name else await damaged_tools(library)
    if outcomes and not as_json:
        out("\n".join(map(_described, outcomes)))
    for version in [await library.require(name)] if name else await library.all():
        checked = await check(library, version, score=score or strengthen)
        if strengthen and checked.survivors:
            done = await strengthening.strengthen(runtime, version.name)
            if done.caught:
                checked = await check(library, await library.require(version.name), score=score)
            checked.strengthened = done
        outcomes.append(checked)
        if not as_json:
            out(_described(outcomes[-1]))
    if as_json:
        print_data(outcomes)
    elif not outcomes:
        note("The library is empty.")
    return int(any(each.problems for each in outcomes))


@command
async def edit(
    name: str, limits: ToolLimits, permissions: Permissions, as_json: Json = False
) -> int:
    """Open a tool and its tests in $EDITOR, then admit the result as a new version."""
    import shutil
    import tempfile
    from pathlib import Path

    from habilis.library.tool_file import read_files

    version = await limits.runtime().toolset.require(name)
    if version.routine:
        raise UsageError(f"{name} is a routine. Keep a corrected plan in its place.")
    folder = Path(tempfile.mkdtemp(prefix="habilis-edit-"))
    files = {folder / f"{name}.py": version.source, folder / f"test_{name}.py": version.tests}
    code = 1
    try:
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
        _open_in_editor(list(files))
        order = read_files(folder / f"{name}.py") | {"revises": version.number}
        code = await call_directly("add_tool", order, limits, permissions, as_json)
    finally:
        if code == 1:
            note(f"Nothing was stored. Your files are in {folder}")
        else:
            shutil.rmtree(folder)
    return code


def _open_in_editor(paths: list["Path"]) -> None:
    import os
    import shlex
    import subprocess

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        subprocess.run([*shlex.split(editor), *paths], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise UsageError(f"The editor {editor!r} failed. Check $EDITOR. {error}") from error


def _described(checked: "Checked") -> str:
    head = f"{checked.name} version {checked.version}"
    if checked.problems:
        return "\n    ".join([f"✗ {head} fails", *checked.problems])
    if not checked.tests:
        return f"? {head} is untested"
    line = f"✓ {head}: {checked.tests} passed"
    if checked.strength is not None:
        caught = f"{checked.mutants - len(checked.survivors)} of {checked.mutants} mutants caught"
        line += f"; test strength {checked.strength:.0%} ({caught})"
    missed = [f"not caught, line {each.line}: {each.change}" for each in checked.survivors]
    added = checked.strengthened.lines() if checked.strengthened else []
    return "\n".join([line, *added, *missed]).replace("\n", "\n    ")
