"""Which of the user's files a call may read or write, and the record of what it did with them."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from habilis.arguments import Schema, map_paths
from habilis.constants import OUTPUTS
from habilis.entries import Checkpoint, Record
from habilis.errors import ToolError
from habilis.store import Journal
from habilis.text import Text

_NOT_FILES = ("/proc", "/sys", "/dev")

MAX_LISTED = 5
_KEY = "files"


class ResolvedPath(NamedTuple):
    """A path argument. `folder` is the write-granted folder that holds it, if one does.

    A `new` place is a bare name for a file that the call will make in its working folder. A link
    inside a folder is followed if it leads to a file in that folder or in one of the `granted`.
    """

    path: Path
    folder: Path | None = None
    new: bool = False
    granted: tuple[str, ...] = ()


class PathPolicy(NamedTuple):
    """Resolves a call's path arguments, and refuses those that were not granted.

    `files` were attached or made earlier. `anywhere` is for paths that the user typed. `outputs` is
    the folder of all that this conversation's calls made.
    """

    home: Path
    files: Sequence[str] = ()
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    anywhere: bool = False
    outputs: Path | None = None

    def place(self, named: str) -> ResolvedPath:
        """Resolve a path argument, or raise ToolError if the call may not have it.

        Grants are compared after links and `..` are resolved, so neither widens one.
        """
        try:
            given = self._known(named) or Path(os.path.expanduser(named))
            path = Path(os.path.realpath(given))
            exists = path.exists()
        except (OSError, ValueError) as error:
            raise ToolError(
                Text("{named!r} is not a usable path: {error}", named=named, error=error)
            ) from error
        given_to_call = self.anywhere or str(path) in self.files or self._is_made(path)
        if is_env_file(given) or is_protected(path, self.home, outputs_too=not given_to_call):
            raise ToolError(
                Text(
                    "{named} is never given to a tool: it holds keys or Habilis's state.",
                    named=named,
                )
            )
        granted = tuple(dict.fromkeys([*self.read, *self.write])) if os.path.isdir(path) else ()
        if (folder := _holder(path, self.write)) and not path.is_relative_to(self.home):
            return ResolvedPath(path, folder, granted=granted)
        bare = named == Path(named).name and named not in ("", "..")
        if bare and not exists:
            return ResolvedPath(Path(named), new=True)
        if not (given_to_call or _holder(path, [*self.files, *self.read])):
            raise ToolError(
                Text(
                    "{named} was not attached or granted. In a command, use --file, --allow-read "
                    "or --allow-write. In Python, give files= or allow=.",
                    named=named,
                ).to_model(
                    f"{named} was not attached or granted. The user can attach it (--file), or "
                    "grant it with --allow-read or --allow-write."
                )
            )
        if not exists:
            raise ToolError(
                Text(
                    "There is no file {named}. To create it, grant its folder with --allow-write, "
                    "or in Python with Allow(write=...).",
                    named=named,
                ).to_model(f"There is no file {named}. To create it, --allow-write is needed.")
            )
        return ResolvedPath(path, granted=granted)

    def _is_made(self, path: Path) -> bool:
        return self.outputs is not None and path.is_relative_to(self.outputs)

    def _known(self, named: str) -> Path | None:
        """Find an attached or made file by its path, its name, or its path in a call's outputs.

        Models shorten a path to its name, and compose the kana that macOS stores decomposed.
        """
        wanted = unicodedata.normalize("NFC", named)
        for file in map(Path, reversed(self.files)):
            spellings = [str(file)] if self.anywhere else [str(file), file.name]
            if self.outputs and self._is_made(file) and not self.anywhere:
                spellings.append("/".join(file.relative_to(self.outputs).parts[1:]))
            if wanted and wanted in (unicodedata.normalize("NFC", text) for text in spellings):
                return file
        return None


def is_env_file(path: Path) -> bool:
    return f"{path.name.casefold()}.".startswith(".env.")


def is_protected(path: Path, home: Path, *, outputs_too: bool = True) -> bool:
    """Whether a resolved path is closed to tools, whatever has been granted."""
    if is_env_file(path) or str(path) == os.path.realpath(".env"):
        return True
    if path.is_relative_to(home):
        return outputs_too or not path.is_relative_to(home / OUTPUTS)
    return _holder(path, _NOT_FILES) is not None and not path.is_relative_to("/dev/shm")


def paths_in(arguments: Any, parameters: Schema) -> list[str]:
    """List the arguments that are typed as a Path, at any depth."""
    found: list[str] = []

    def note(named: str) -> str:
        found.append(named)
        return named

    map_paths(arguments, parameters, note)
    return found


def _holder(path: Path, folders: Sequence[str]) -> Path | None:
    return next((Path(folder) for folder in folders if path.is_relative_to(folder)), None)


class NotSaved(ToolError):
    """A call ran, but its changes to the user's files were not applied.

    `unapproved` are the files that it changed and had no permission to replace.
    """

    def __init__(self, message: Text | str, unapproved: Sequence[Path] = ()) -> None:
        super().__init__(message)
        self.unapproved = unapproved


class Input(Record, frozen=True):
    """A file or folder as a call got it. Links in a folder may lead into `granted`."""

    path: str
    digest: str
    granted: tuple[str, ...] = ()


class FileUse(Struct):
    """What a call did with files.

    It is filled in as the call goes, so that it also holds for one that fails. `changed` has the
    new digest of each of the user's files that was written. `artifacts` are those and the outputs.
    `left_out` are links and special files that the call did not get. `lacked_access` says that
    it failed because a file could not be given to it, or was not granted for writing.
    """

    inputs: list[Input] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    backups: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    lacked_access: bool = False


class FileRecord(Record, frozen=True):
    """What the journal keeps of a FileUse. `sends` says that the call could change a host too."""

    inputs: tuple[Input, ...] = ()
    changed: dict[str, str] = field(default_factory=dict)
    sends: bool = False
    warning: str = ""

    def add_to(self, journal: Journal, call: str) -> None:
        """Add the record to the journal, to be committed with the call's outcome."""
        journal.add(Checkpoint(call, _KEY, msgspec.to_builtins(self)))

    @classmethod
    def find(cls, journal: Journal, call: str) -> "FileRecord | None":
        noted = journal.noted.get((call, _KEY))
        return msgspec.convert(noted.value, cls) if noted else None


def listed(paths: Sequence[Path | str]) -> str:
    """Name the first few paths, in valid UTF-8, and count the rest."""
    named = ", ".join(map(str, paths[:MAX_LISTED])).encode(errors="replace").decode()
    more = len(paths) - MAX_LISTED
    return f"{named} and {more:,} more" if more > 0 else named
