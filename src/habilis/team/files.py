"""A conversation's attachments and artifacts, which travel through the database as content."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from habilis.constants import OUTPUTS
from habilis.errors import StoreError, UsageError
from habilis.filesystem import atomic_write, make_private_folders
from habilis.store.database import Database, Transaction
from habilis.store.journal import is_valid_id, no_such
from habilis.text import Text

PART_BYTES = 4 * 2**20
_FILE = "WHERE conversation = ? AND name = ?"


class Folders(NamedTuple):
    """Where one conversation's files are on this machine. A file's name starts with the field's."""

    attached: Path
    outputs: Path

    @classmethod
    def of(cls, conversation: str, home: Path, attached: Path | None = None) -> "Folders":
        if not is_valid_id(conversation):
            raise no_such(conversation)
        outputs = home / OUTPUTS / conversation
        return cls(attached or outputs / "attached", outputs)

    def path(self, name: str) -> Path:
        """Return a named file's path. Names come from the database, so none may lead outside."""
        root, *inner = PurePosixPath(name).parts or ("",)
        if root not in self._fields or not inner or ".." in inner or "\0" in name:
            raise UsageError(Text("{name!r} is not a file of this conversation.", name=name))
        return self[self._fields.index(root)].joinpath(*inner)

    def name(self, path: str) -> str | None:
        """Return a file's name in the database, or None if it is outside these folders."""
        for root, folder in zip(self._fields, self, strict=True):
            if path.startswith(f"{folder}/") and os.path.normpath(path) == path:
                return root + path.removeprefix(str(folder))
        return None

    def named(self, paths: Iterable[str]) -> dict[str, Path]:
        """Return those of the files that exist in these folders, by name."""
        return {name: Path(p) for p in paths if (name := self.name(p)) and os.path.isfile(p)}


def upload(transaction: Transaction, conversation: str, files: Mapping[str, Path]) -> None:
    """Store files in the database under their names."""
    for name, path in files.items():
        transaction.execute(f"DELETE FROM files {_FILE}", (conversation, name))
        try:
            with path.open("rb") as file:
                for part in range(os.fstat(file.fileno()).st_size // PART_BYTES + 1):
                    row = conversation, name, part, file.read(PART_BYTES)
                    transaction.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)
        except OSError as error:
            raise UsageError(
                Text("Cannot read {path}: {reason}", path=path, reason=error.strerror)
            ) from error


async def stored(database: Database, conversation: str) -> dict[str, int]:
    """Return the number of parts of each stored file, by name."""
    sql = "SELECT name, count(*) FROM files WHERE conversation = ? GROUP BY name"
    return dict(await database.read(sql, (conversation,)))


async def download(
    database: Database, conversation: str, folders: Folders, only: Iterable[str] | None
) -> None:
    """Fetch the files at those local paths unless they are there, or with None, all anew."""
    wanted = None if only is None else {folders.name(p) for p in only if not os.path.exists(p)}
    if wanted == set():
        return
    for name, parts in (await stored(database, conversation)).items():
        if wanted is None or name in wanted:
            path = folders.path(name)
            try:
                await _fetch(database, (conversation, name), parts, path)
            except OSError as error:
                raise StoreError(
                    Text("Cannot write {path}: {reason}", path=path, reason=error.strerror)
                ) from error


async def _fetch(database: Database, key: tuple[str, str], parts: int, to: Path) -> None:
    make_private_folders(to.parent)
    with atomic_write(to, private=True) as draft, draft.open("wb") as file:
        for part in range(parts):
            sql = f"SELECT data FROM files {_FILE} AND part = ?"
            file.writelines(data for (data,) in await database.read(sql, (*key, part)))
