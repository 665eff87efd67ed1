"""Writing a file whole or not at all, and keeping a folder to its owner."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self


class Draft:
    """A temporary file at `path`, which `commit` puts in the target's place. It is gone on exit.

    A `private` file is its owner's alone. Any other gets the mode and owner of the file that it
    replaces, or the usual mode if it is new.
    """

    def __init__(self, target: Path, *, private: bool = False) -> None:
        self.target = target
        self.path = target.with_name(f".habilis-{os.urandom(8).hex()}")
        self._private = private

    def __enter__(self) -> Self:
        hidden = self._private or self.target.exists()
        self.path.touch(0o600 if hidden else 0o666, exist_ok=False)
        return self

    def __exit__(self, *details: object) -> None:
        self.path.unlink(missing_ok=True)

    def sync(self) -> None:
        """Put the content on disk, so that a power cut cannot leave the target empty."""
        with self.path.open("rb+") as file:
            os.fsync(file.fileno())

    def commit(self, *, overwrite: bool = True) -> None:
        """Publish the draft. Without `overwrite`, raises FileExistsError if the name is taken."""
        if overwrite:
            self._copy_permissions()
            self.path.replace(self.target)
            return
        try:
            os.link(self.path, self.target)
        except OSError:  # Also where the file system has no hard links, as on FAT.
            if os.path.lexists(self.target):
                raise FileExistsError(errno.EEXIST, "File exists", str(self.target)) from None
            self.path.replace(self.target)

    def _copy_permissions(self) -> None:
        if self._private or not self.target.exists():
            return
        old = self.target.stat()
        if hasattr(os, "chown"):
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.chown(self.path, owner, group)
        with suppress(PermissionError):  # Some file systems have no modes.
            self.path.chmod(old.st_mode & 0o777)


@contextmanager
def atomic_write(target: Path, *, private: bool = False, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write, which becomes `target` if the block ends without an error."""
    with Draft(target, private=private) as draft:
        yield draft.path
        draft.sync()
        draft.commit(overwrite=overwrite)


def make_private_folders(folder: Path) -> None:
    """Create a folder, and any that are missing above it, for the owner alone."""
    if not folder.is_dir():
        make_private_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def secure_home(home: Path) -> None:
    """Create the home for its owner alone, or close an existing one to others."""
    with suppress(OSError):  # Whatever needs the folder will report that it cannot be used.
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = home.stat().st_mode
        # A sticky folder, such as /tmp, is everybody's.
        if mode & 0o077 and not mode & stat.S_ISVTX:
            home.chmod(stat.S_IMODE(mode) & ~0o077)
