"""Find bots, and summarize them without loading them."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from habilis.bots.files import ManifestError, is_set, located_errors, read_data
from habilis.errors import UsageError
from habilis.text import Text

SHIPPED = Path(__file__).resolve().with_name("shipped")
SUFFIXES = (".json", ".yaml", ".yml")
INDEX = "manifests.json"  # SlashGPT's list of folders.
UNSUPPORTED = ("notebook", "embeddings")


class BotSummary(Struct, frozen=True):
    """A bot as a list shows it.

    `samples` are by key, such as `sample2`. `error` is a problem that shows without a full check.
    """

    name: str
    path: str
    title: str = ""
    description: str = ""
    samples: dict[str, str] = {}
    error: str | None = None

    @property
    def line(self) -> str:
        """The bot's name and purpose, on one line."""
        about = ": ".join(filter(None, [self.title, self.description]))
        return f"{self.name:<14} {f'✗ {self.error}' if self.error else ' '.join(about.split())}"


def list_bots(home: Path, folder: Path | None = None) -> list[BotSummary]:
    """List the installed and shipped bots, or else those in `folder`. No module is run."""
    paths = known_bots(home) if folder is None else bots_in(folder)
    return [summarize(path, name) for name, path in sorted(paths.items())]


def summarize(path: Path, name: str = "") -> BotSummary:
    """Read a manifest's title, description and samples, or its error."""
    name = name or name_of(path)
    try:
        keys = read_keys(path)
    except ManifestError as problem:
        return BotSummary(name, str(path), error=str(problem))
    title, description = (str(keys.get(key, "")) for key in ("title", "description"))
    refusal = unsupported(path, keys)
    error = str(refusal) if refusal else None
    return BotSummary(name, str(path), title or name, description, samples_in(keys), error)


def find_bot(given: str | os.PathLike[str], home: Path) -> Path:
    """Return the real path of a bot's manifest, given its path or its name.

    A bare name is never looked up in the working folder, which may be a stranger's.
    """
    path = Path(given).expanduser()
    if not isinstance(given, str) or os.sep in given or path.suffix.lower() in SUFFIXES:
        return resolve_links(path)
    known = known_bots(home)
    if found := known.get(normalize_name(given)):
        return resolve_links(found)
    raise UsageError(
        Text(
            "No bot is named {given!r}. Give a manifest's path, or one of: {known}.",
            given=given,
            known=", ".join(sorted(known)),
        )
    )


def known_bots(home: Path) -> dict[str, Path]:
    """Map names to the shipped and installed bots. An installed one hides a shipped one."""
    return bots_in(SHIPPED) | bots_in(home / "bots")


def is_known(path: Path, home: Path) -> bool:
    """Whether the manifest at that real path is shipped or installed."""
    return path.parent == SHIPPED or path in map(resolve_links, bots_in(home / "bots").values())


def default_in(folder: Path) -> Path | None:
    """Return the default bot that SlashGPT's list of folders gives this folder, if any."""
    index = folder.parent / INDEX
    entry = read_keys(index).get(folder.name) if index.is_file() else None
    name = entry.get("default_agent_name") if isinstance(entry, dict) else None
    return bots_in(folder).get(name) if isinstance(name, str) else None


def bots_in(folder: Path) -> dict[str, Path]:
    return {name_of(path): path for path in manifests_in(folder)}


def manifests_in(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    except OSError as error:
        raise UsageError(
            Text("Cannot read {folder}: {reason}", folder=folder, reason=error.strerror)
        ) from None
    return [
        folder / name
        for name in names
        if name.lower().endswith(SUFFIXES) and not name.startswith(".") and name != INDEX
    ]


def read_keys(path: Path) -> dict[str, Any]:
    """Read a manifest's keys, without those that are null. Raises ManifestError."""
    with located_errors(path):
        keys = read_data(path)
    if not isinstance(keys, dict):
        raise ManifestError(path, "", Text("a manifest is a set of keys, such as title and prompt"))
    return {key: value for key, value in keys.items() if value is not None}


def unsupported(path: Path, keys: Mapping[str, Any]) -> ManifestError | None:
    """Return the error for a key that Habilis cannot run, if the manifest uses one."""
    used = [key for key in UNSUPPORTED if is_set(keys.get(key))]
    return ManifestError(path, used[0], Text("this key is not supported yet")) if used else None


def samples_in(keys: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(text) for key, text in keys.items() if key.startswith("sample")}


def name_of(path: Path) -> str:
    return normalize_name(path.stem)


def normalize_name(name: str) -> str:
    """Normalize a bot's name. macOS may store ガ as two characters, where a keyboard types one."""
    return unicodedata.normalize("NFC", name)


def resolve_links(path: Path) -> Path:
    """Resolve a path's links, whether or not it exists."""
    return Path(os.path.realpath(path))
