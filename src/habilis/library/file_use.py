"""The record of what one call did with files, and the part of it that the journal keeps."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from habilis.entries import Checkpoint, Record
from habilis.errors import ToolError
from habilis.store import Journal

MAX_LISTED = 5
_KEY = "files"


class NotSaved(ToolError):
    """A call ran, but its changes to the user's files were not applied.

    `unapproved` are the files that it changed and had no permission to replace.
    """

    def __init__(self, message: str, unapproved: Sequence[Path] = ()) -> None:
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
    `left_out` are links and special files that the call did not get.
    """

    inputs: list[Input] = field(default_factory=list)
    changed: dict[str, str] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    backups: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)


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
