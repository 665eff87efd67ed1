"""Writing a call's changes to the user's files safely, and keeping their earlier contents."""

import asyncio
import filecmp
import hashlib
import itertools
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from habilis.filesystem import Draft, atomic_write, make_private_folders
from habilis.sandbox.folders import try_lock

KEEP_LATEST = 10
KEEP_DAYS = 30
MAX_BYTES = 2**30
SWEEP_SECONDS = 60
_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{6}Z")

FOLDER_LOCK_SECONDS = 2


class Backups:
    """Keeps the earlier contents of replaced files in the home, under their paths."""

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
        total = 0
        expiry = time.time() - KEEP_DAYS * 86_400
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
    """Delete one file's copies, but for the latest few and the first of each day."""
    for _, of_day in itertools.groupby(copies[:-KEEP_LATEST], lambda copy: copy.name[:10]):
        for copy in list(of_day)[1:]:
            copy.unlink()


class Change(NamedTuple):
    """One file to write.

    `file` is to become `target`. `base` is the digest that the call began from, if any.
    """

    file: Path
    target: Path
    base: str | None


class Conflict(Exception):
    """Something else changed the `targets` during the call."""

    def __init__(self, targets: Sequence[Path]) -> None:
        self.targets = targets


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def save_output(file: Path, target: Path) -> Path:
    """Copy a file into the outputs, under a numbered name if other content has its own."""
    make_private_folders(target.parent)
    numbered = (target.with_stem(f"{target.stem} ({number})") for number in itertools.count(2))
    free = next(
        path
        for path in itertools.chain([target], numbered)
        if not path.exists() or filecmp.cmp(file, path, shallow=False)
    )
    with Draft(free, private=True) as draft:
        shutil.copyfile(file, draft.path)
        draft.commit()
    return free


def apply_changes(
    changes: Sequence[Change], backups: Backups, on_applied: Callable[[Change], None]
) -> list[Path]:
    """Replace or create the targets, and return the backups of those that were replaced.

    All is checked and written in full before the first rename. Raises Conflict or OSError.
    """
    states = [_state(change.target) for change in changes]
    if edited := [change.target for change in changes if not _is_at_base(change)]:
        raise Conflict(edited)
    with ExitStack() as stack:
        drafts = [stack.enter_context(_drafted(change)) for change in changes]
        copies = [backups.save(change.target) for change in changes if change.base]
        stack.callback(backups.prune, set(copies))
        pending = list(zip(changes, drafts, states, strict=True))
        if edited := [new.target for new, _, state in pending if _state(new.target) != state]:
            raise Conflict(edited)
        for change, draft, state in pending:
            with _folder_lock(change.target.parent):
                if _state(change.target) != state:
                    raise Conflict([change.target])
                draft.commit(overwrite=state is not None)
            on_applied(change)
    return copies


@asynccontextmanager
async def exclusive_use(paths: Collection[Path], home: Path) -> AsyncIterator[None]:
    """Wait until no other call in this home, in any process, is working on one of the paths."""
    with ExitStack() as stack:
        for name in _lock_names(paths):
            make_private_folders(folder := home / "cache" / "locks")
            lock = stack.enter_context((folder / name).open("a"))
            while not try_lock(lock.fileno()):
                await asyncio.sleep(0.02)
        yield


def _lock_names(paths: Iterable[Path]) -> list[str]:
    """Name the lock files of some paths.

    Short names bound the number of lock files, and one order rules out a deadlock.
    """
    return sorted({hashlib.sha256(bytes(path)).hexdigest()[:2] for path in paths})


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Keep a call from another home from coming between the last check and the rename.

    The wait is bounded, since the folder's lock may be held by the script that runs Habilis.
    """
    deadline = time.monotonic() + FOLDER_LOCK_SECONDS
    with ExitStack() as stack:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            while not try_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(0.005)
        yield


@contextmanager
def _drafted(change: Change) -> Iterator[Draft]:
    change.target.parent.mkdir(parents=True, exist_ok=True)
    with Draft(change.target) as draft:
        shutil.copyfile(change.file, draft.path)
        draft.sync()
        yield draft


def _is_at_base(change: Change) -> bool:
    if change.base is None:
        return not os.path.lexists(change.target)
    return change.target.is_file() and digest_of(change.target) == change.base


def _state(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
