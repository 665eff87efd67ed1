"""A conversation's attachments and artifacts, which travel through the database as content."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from habilis.constants import OUTPUTS
from habilis.errors import StoreError, UsageError
from habilis.store.database import Transaction
from habilis.store.filesystem import atomic_write, make_private_folders

if TYPE_CHECKING:
    from habilis.team.postgres import PostgresDatabase

PART_BYTES = 4 * 2**20
_FILE = "WHERE conversation = ? AND name = ?"


class Folders(NamedTuple):
    """Where one conversation's files are on this machine. A file's name starts with the field's."""

    attached: Path
    outputs: Path

    @classmethod
    def of(cls, conversation: str, home: Path, attached: Path | None = None) -> "Folders":
        outputs = home / OUTPUTS / checked_id(conversation)
        return cls(attached or outputs / "attached", outputs)

    def path(self, name: str) -> Path:
        """Names come from the database, so none may lead out of these folders."""
        root, *inner = PurePosixPath(name).parts or ("",)
        if root not in self._fields or not inner or ".." in inner or "\0" in name:
            raise UsageError(f"{name!r} is not a file of this conversation.")
        return self[self._fields.index(root)].joinpath(*inner)

    def name(self, path: str) -> str | None:
        """None for a file that is somewhere else."""
        for root, folder in zip(self._fields, self, strict=True):
            if path.startswith(f"{folder}/") and os.path.normpath(path) == path:
                return root + path.removeprefix(str(folder))
        return None

    def named(self, paths: Iterable[str]) -> dict[str, Path]:
        """Those of the files that are here, by name."""
        return {name: Path(p) for p in paths if (name := self.name(p)) and os.path.isfile(p)}


def checked_id(conversation: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", conversation):
        raise UsageError(f"There is no conversation {conversation!r}. See `habilis log`.")
    return conversation


def upload(transaction: Transaction, conversation: str, files: Mapping[str, Path]) -> None:
    for name, path in files.items():
        transaction.execute(f"DELETE FROM files {_FILE}", (conversation, name))
        try:
            with path.open("rb") as file:
                for part in range(os.fstat(file.fileno()).st_size // PART_BYTES + 1):
                    row = conversation, name, part, file.read(PART_BYTES)
                    transaction.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}") from error


async def stored(database: "PostgresDatabase", conversation: str) -> dict[str, int]:
    """The number of parts of each file, by name."""
    sql = "SELECT name, count(*) FROM files WHERE conversation = ? GROUP BY name"
    return dict(await database.read(sql, (conversation,)))


async def download(
    database: "PostgresDatabase", conversation: str, folders: Folders, only: Iterable[str] | None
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
                raise StoreError(f"Cannot write {path}: {error.strerror}") from error


async def _fetch(database: "PostgresDatabase", key: tuple[str, str], parts: int, to: Path) -> None:
    make_private_folders(to.parent)
    with atomic_write(to, private=True) as draft, draft.open("wb") as file:
        for part in range(parts):
            sql = f"SELECT data FROM files {_FILE} AND part = ?"
            file.writelines(data for (data,) in await database.read(sql, (*key, part)))
