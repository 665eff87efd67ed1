"""Opening a home: its database and toolsets, shared by all runtimes that use it."""

import shutil
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from habilis.errors import UsageError
from habilis.filesystem import secure_home
from habilis.runner.resources import Toolsets
from habilis.store import Database, SqliteDatabase
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.team.postgres import PostgresDatabase

_OPEN: "weakref.WeakValueDictionary[tuple[Path, str], OpenHome]" = weakref.WeakValueDictionary()


class OpenHome:
    """A home's database, which connects at the first query, and its toolsets.

    `postgres` is the same database, if it is a team's.
    """

    def __init__(self, path: Path, url: str | None = None) -> None:
        secure_home(path)
        self.postgres = _connect_postgres(url, path) if url else None
        self.database: Database = self.postgres or SqliteDatabase(path / "habilis.db")
        self.toolsets = Toolsets(self.database)
        self.handles: weakref.WeakSet[HomeHandle] = weakref.WeakSet()


class HomeHandle:
    """One runtime's use of a home. The last handle to close closes the home.

    The folders in `temporary` are removed on closing, or when the handle is collected.
    """

    def __init__(self, path: Path, url: str | None) -> None:
        key = path, url or ""
        self.home = _OPEN.get(key) or _OPEN.setdefault(key, OpenHome(path, url))
        self.temporary: list[Path] = []
        weakref.finalize(self, _remove_all, self.temporary)
        self.open()

    def open(self) -> None:
        """Count as a user of the home, also after `close`."""
        self.home.handles.add(self)

    async def close(self) -> None:
        self.home.handles.discard(self)
        if not self.home.handles:
            await self.home.toolsets.close()
            await self.home.database.close()
        _remove_all(self.temporary)


def _remove_all(folders: list[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _connect_postgres(url: str, home: Path) -> "PostgresDatabase":
    try:
        from habilis.team.postgres import PostgresDatabase
    except ModuleNotFoundError as error:
        raise UsageError(
            Text(
                "A database URL needs {module}. Install Habilis again with its postgres extra: in "
                "its source folder, run pip install '.[postgres]'.",
                module=error.name,
            )
        ) from error
    return PostgresDatabase(url, home)
