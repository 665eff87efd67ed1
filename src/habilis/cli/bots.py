"""`habilis bots`: listing, checking and copying manifests."""

from pathlib import Path
from typing import Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Json
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError
from habilis.text import Text

HomeFolder = Annotated[str | None, Option(metavar="PATH", help="Folder for all state.")]


@command
def list_bots(
    folder: Annotated[Path | None, Argument(help="List this folder's bots instead.")] = None,
    home: HomeFolder = None,
    as_json: Json = False,
) -> None:
    """List the installed and shipped bots."""
    import msgspec

    from habilis import bots

    if folder and not folder.is_dir():
        raise UsageError(Text("There is no folder {folder}.", folder=folder))
    state = _home(home)
    found = bots.list_bots(state, folder)
    if as_json:
        return print_json(msgspec.to_builtins(found))
    for bot in found:
        out(bot.line)
    return note(f"To install a bot, put or link its manifest in {state / 'bots'}")


@command
def check(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Manifests, folders or names.")],
    home: HomeFolder = None,
    as_json: Json = False,
) -> int:
    """Name each manifest's errors, and what it would reach. No module is run."""
    import msgspec

    from habilis.bots import check

    reports = check.check(paths, _home(home))
    if as_json:
        print_json(msgspec.to_builtins(reports))
    for report in () if as_json else reports:
        fault = [report.error.key, report.error.cause] if report.error else []
        out(f"{'✗' if fault else '✓'} {': '.join(filter(None, [report.path, *fault]))}")
        for line in [*report.reach, *(f"! {w.key}: {w.cause}" for w in report.warnings)]:
            out(f"    {line}")
    return int(any(report.error for report in reports))


@command
def copy(folder: Annotated[Path, Argument(help="A folder that does not exist yet.")]) -> None:
    """Copy the shipped bots, as a start for your own."""
    import shutil

    from habilis.bots.discovery import SHIPPED

    try:
        shutil.copytree(SHIPPED, folder, ignore=shutil.ignore_patterns("__pycache__"))
    except OSError as error:
        raise UsageError(
            Text(
                "Cannot copy the bots to {folder}: {reason}.",
                folder=folder,
                reason=error.strerror or error,
            )
        ) from None
    note(f"Copied. Try: habilis chat --bot {folder / 'home.yaml'}")


def _home(given: str | None) -> Path:
    from habilis.settings import load_settings

    return Path(load_settings(home=given).home)
