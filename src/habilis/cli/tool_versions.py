"""`habilis tools history`, `diff`, `runs`, `test` and `edit`."""

from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json, ModelOptions, Permissions, ToolLimits
from habilis.cli.terminal import note, out
from habilis.cli.tools import MAX_VERSION, Number, library_from, print_data, report, when
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from pathlib import Path

    from habilis.api.library import Tested


@command
async def history(name: str, home: Home, as_json: Json = False) -> None:
    """List a tool's versions, and all that was done to it."""
    found = await library_from(home).history(name)
    if as_json:
        return print_data(found)
    for tool in found.versions:
        strength = "" if tool.strength is None else f", test strength {tool.strength:.0%}"
        mark = f"  ← current, {tool.state}" if tool.version == found.current else ""
        made = f"{when(tool.at)}  {tool.author}"
        out(f"version {tool.version}  {made}, {tool.verdict}{strength}{mark}")
    out("")
    for change in found.changes:
        out(f"{when(change.at)}  {change.action}{' (undone)' if change.undone else ''}")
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
    found = await library_from(home).diff(name, old, new)
    if as_json:
        print_data(found)
    elif found.diff:
        out(found.diff)
    else:
        note("Their code and tests are the same.")


@command
async def runs(name: str, home: Home, version: Number = None, as_json: Json = False) -> None:
    """List the runs that used a tool, or one version of it."""
    found = await library_from(home).runs(name, version)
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
    library = library_from(models)
    outcomes = []
    for tool in [name] if name else [summary.name for summary in await library.list()]:
        outcomes.append(await library.test(tool, score=score, strengthen=strengthen))
        if not as_json:
            out(_described(outcomes[-1]))
    if as_json:
        print_data(outcomes)
    elif not outcomes:
        note("The library is empty.")
    return int(any(tested.problems for tested in outcomes))


@command
async def edit(
    name: str, limits: ToolLimits, permissions: Permissions, as_json: Json = False
) -> int:
    """Open a tool and its tests in $EDITOR, then admit the result as a new version."""
    import shutil
    import tempfile
    from pathlib import Path

    library = library_from(limits, permissions)
    version = await library.editable(name)
    folder = Path(tempfile.mkdtemp(prefix="habilis-edit-"))
    code = 1
    try:
        for file, text in version.files.items():
            (folder / file).write_text(text, encoding="utf-8")
        _open_in_editor([folder / file for file in version.files])
        events = library.stream_add(folder / f"{name}.py", revises=version.number)
        code = await report(events, limits, as_json)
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
        raise UsageError(
            Text("The editor {editor!r} failed. Check $EDITOR. {error}", editor=editor, error=error)
        ) from error


def _described(checked: "Tested") -> str:
    head = f"{checked.name} version {checked.version}"
    if checked.problems:
        return "\n    ".join([f"✗ {head} fails", *checked.problems])
    if not checked.tests:
        return f"? {head} is untested"
    line = f"✓ {head}: {checked.tests} passed"
    if checked.strength is not None:
        caught = f"{checked.mutants - len(checked.survivors)} of {checked.mutants} mutants caught"
        line += f"; test strength {checked.strength:.0%} ({caught})"
    missed = [f"not caught, line {miss.line}: {miss.change}" for miss in checked.survivors]
    added = checked.strengthened.lines() if checked.strengthened else []
    return "\n".join([line, *added, *missed]).replace("\n", "\n    ")
