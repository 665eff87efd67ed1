"""Check manifests without running anything in them."""

import os
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from habilis.bots.actions import RestAction
from habilis.bots.discovery import find_bot, manifests_in, resolve_links
from habilis.bots.files import ManifestError
from habilis.bots.manifest import Bot
from habilis.errors import UsageError
from habilis.text import Text


class Finding(Struct, frozen=True):
    """A problem with one key of a manifest."""

    key: str
    cause: str


class CheckReport(Struct, frozen=True):
    """The result of checking one manifest.

    `reach` lists what the bot would run and call, for the user to see before they start it.
    """

    path: str
    error: Finding | None = None
    warnings: list[Finding] = []
    reach: list[str] = []


def check(given: Iterable[str], home: Path) -> list[CheckReport]:
    """Check each of `given`: a manifest, a folder of them, or a bot's name."""
    return [_report(path, home) for name in given for path in _manifests(name, home)]


def _manifests(given: str, home: Path) -> list[Path]:
    if not os.path.isdir(given):
        return [find_bot(given, home)]
    top = Path(given, "manifests") if Path(given, "manifests").is_dir() else Path(given)
    folders = [top, *sorted(top.glob("*/"))] if resolve_links(top).name == "manifests" else [top]
    if found := [resolve_links(path) for folder in folders for path in manifests_in(folder)]:
        return found
    raise UsageError(Text("There is no manifest in {given}.", given=given))


def _report(path: Path, home: Path) -> CheckReport:
    try:
        bot = Bot(path, home)
    except ManifestError as error:
        return CheckReport(str(path), Finding(error.key, error.cause))
    warnings = [Finding(warning.key, warning.cause) for warning in bot.warnings]
    warnings += _misspelt_approve(bot)
    return CheckReport(str(path), None, warnings, list(dict.fromkeys(_reach(bot))))


def _misspelt_approve(bot: Bot) -> list[Finding]:
    """Warn of a key that is close to `approve`.

    Unknown keys are ignored, and without this one a function would run unasked.
    """
    similar = [key for key in bot.keys if get_close_matches(key.lower(), ["approve"], cutoff=0.75)]
    cause = "this key is ignored, so nothing in it asks first. Did you mean approve?"
    return [Finding(key, cause) for key in similar if key != "approve"]


def _reach(bot: Bot) -> Iterator[str]:
    for server in bot.servers:
        yield f"{'starts' if server.entry.command else 'connects to'} the MCP server {server.label}"
    if bot.module:
        yield f"runs {bot.module.path}"
    if bot.manifest.library:
        yield f"uses and grows the toolset {bot.manifest.library}"
    for action in bot.actions.values():
        if isinstance(action, RestAction):
            variable = action.service.variable
            yield f"calls {action.service.host.netloc}{f' with {variable}' if variable else ''}"
