"""Earlier contents of the files that tools have replaced, kept in the home under their paths."""

import itertools
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from habilis.store.filesystem import atomic_write, make_private_folders

KEEP_LATEST = 10
KEEP_DAYS = 30
MAX_BYTES = 2**30
SWEEP_SECONDS = 60
_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z")


class Backups:
    def __init__(self, home: Path) -> None:
        self.root = home / "backups"

    def save(self, file: Path) -> Path:
        """Copy a file's present content, and return the copy's path."""
        folder = self.root / file.relative_to(file.anchor)
        make_private_folders(folder)
        copy = folder / f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%fZ}{file.suffix}"
        with atomic_write(copy, private=True) as draft:
            shutil.copyfile(file, draft)
        return copy

    def prune(self, fresh: set[Path]) -> None:
        """Delete the copies that are past the limits, but none of the `fresh` ones."""
        with suppress(OSError):  # Another process may be pruning too.
            for folder in {copy.parent for copy in fresh}:
                _thin_out(_oldest_first(folder.iterdir()))
            swept = self.root / ".swept"
            if not swept.exists() or abs(time.time() - swept.stat().st_mtime) >= SWEEP_SECONDS:
                swept.touch()
                self._sweep(fresh)

    def _sweep(self, fresh: set[Path]) -> None:
        total, expiry = 0, time.time() - KEEP_DAYS * 86_400
        for copy in reversed(_oldest_first(self.root.rglob("*"))):
            status = copy.stat()
            total += status.st_size
            if copy not in fresh and (total > MAX_BYTES or status.st_mtime < expiry):
                copy.unlink()
                with suppress(OSError):  # It stops at the first folder that is not empty.
                    os.removedirs(copy.parent)


def _oldest_first(paths: Iterable[Path]) -> list[Path]:
    copies = (path for path in paths if _NAME.match(path.name) and path.is_file())
    return sorted(copies, key=lambda copy: copy.name)


def _thin_out(copies: list[Path]) -> None:
    """Of one file's copies, keep the latest few and the first of each day."""
    for _, of_day in itertools.groupby(copies[:-KEEP_LATEST], lambda copy: copy.name[:10]):
        for copy in list(of_day)[1:]:
            copy.unlink()
