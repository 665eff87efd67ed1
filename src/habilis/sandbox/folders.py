"""Make a call's scratch folders, measure them while it runs, and remove them whatever it did."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from habilis.errors import ToolError
from habilis.text import Text

MAX_ENTRIES, MAX_DEPTH = 20_000, 32


class Workspace:
    """One call's folders. It may read `inputs`, and runs and writes in `work`.

    `refused_hosts` and `unreachable_hosts` name the hosts that it failed to reach, even if it hid
    the error. `contacted_host` says that it got through to a host.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.inputs, self.work, self.home = root / "inputs", root / "work", root / "home"
        self.refused_hosts: list[str] = []
        self.unreachable_hosts: list[str] = []
        self.contacted_host = False

    @contextlib.contextmanager
    def moved_under(self, folder: Path) -> Iterator["Workspace"]:
        """Move under the one folder that a zygote can reach. A link keeps the old paths valid."""
        moved = Workspace(folder / self.root.name)
        self.root.rename(moved.root)
        try:
            self.root.symlink_to(moved.root)
            yield moved
        finally:
            self.root.unlink(missing_ok=True)
            moved.root.rename(self.root)


class Scratch:
    """One Habilis process's scratch folder. It stays locked, so a free lock marks leftovers."""

    def __init__(self, parent: Path) -> None:
        import fcntl

        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parent = parent.resolve()
        self.canary = parent / "lock"
        with self.canary.open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            _remove_leftovers(parent)
            self.root = _new_folder(parent)
            self._lock = os.open(self.root, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def folder(self) -> Path:
        """Make a new private folder."""
        return _new_folder(self.root)

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        workspace = Workspace(self.folder())
        try:
            for folder in (workspace.inputs, workspace.work, workspace.home):
                folder.mkdir()
            yield workspace
        finally:
            remove(workspace.root)

    def close(self) -> None:
        remove(self.root)
        os.close(self._lock)


def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock on a file without waiting, and say whether that worked."""
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _new_folder(parent: Path) -> Path:
    folder = parent / os.urandom(6).hex()
    folder.mkdir(mode=0o700)
    return folder


def _remove_leftovers(parent: Path) -> None:
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                if try_lock(descriptor):
                    remove(folder)
            finally:
                os.close(descriptor)


def remove(root: Path) -> None:
    """Delete a folder tree.

    Unlike `shutil.rmtree`, copes with any mode and, by moving folders up, with any depth.
    """
    top = os.fspath(root)
    pending = [top] if os.path.isdir(top) else []
    while pending:
        folder = pending[-1]
        try:
            os.rmdir(folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            pending += _empty(folder, top)
        else:
            pending.pop()


def _empty(folder: str, top: str) -> list[str]:
    """Delete the files in `folder`, move its subfolders directly into `top`, and return them."""
    os.chmod(folder, 0o700)
    inner = []
    for entry in list(os.scandir(folder)):
        if not entry.is_dir(follow_symlinks=False):
            os.unlink(entry)
        elif folder == top:
            inner.append(entry.path)
        else:
            os.chmod(entry, 0o700)
            inner.append(os.path.join(top, os.urandom(8).hex()))
            os.rename(entry, inner[-1])
    return inner


def bytes_written(workspace: Workspace) -> int:
    """Add up the sizes of the tool's files. Raises ToolError if there are too many.

    This also gives the owner back any access that the tool withheld, so that nothing is hidden.
    """
    total = count = 0
    pending = [(os.fspath(workspace.work), 0), (os.fspath(workspace.home), 0)]
    while pending:
        folder, depth = pending.pop()
        for path, status in _entries(folder):
            count += 1
            if stat.S_ISDIR(status.st_mode):
                pending.append((path, depth + 1))
            else:
                total += status.st_size
            if count > MAX_ENTRIES or depth > MAX_DEPTH:
                raise ToolError(
                    Text(
                        "the tool went past the disk limit of {max_entries:,} files in folders at "
                        "most {max_depth} deep",
                        max_entries=MAX_ENTRIES,
                        max_depth=MAX_DEPTH,
                    )
                )
    return total


def _entries(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a folder's entries, while the tool may be moving and deleting them."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                needed = 0o700 if stat.S_ISDIR(status.st_mode) else 0o600
                if status.st_mode & needed != needed:
                    os.chmod(entry, needed)
                yield entry.path, status
