"""Copying a call's files into its workspace, and what it changed or made out again.

The user's folders are never opened to the sandbox itself, which could not leave out a `.env`.
"""

import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from habilis.constants import OUTPUTS
from habilis.errors import ToolError
from habilis.library.file_access import (
    FileUse,
    Input,
    NotSaved,
    ResolvedPath,
    is_env_file,
    is_protected,
    listed,
)
from habilis.library.saving import Backups, Change, Conflict, apply_changes, digest_of, save_output
from habilis.text import Text

MAX_FILES = 20_000
GRANTED = ".granted"


class Staging:
    """Copies one call's files and fills in `use`. `saved` says where each written file went."""

    def __init__(self, inputs: Path, work: Path, home: Path, disk_mb: int, use: FileUse) -> None:
        self._inputs, self._work, self._home = inputs, work, home
        self._disk_mb, self._use = disk_mb, use
        self._bytes = 0
        self._staged: dict[Path, ResolvedPath] = {}
        self._digests: dict[Path, str] = {}  # Of each copy, as the call got it.
        self.saved: dict[str, str] = {}

    def copy_in(self, places: Mapping[str, ResolvedPath]) -> dict[str, str]:
        """Copy the places into the workspace, and return where the tool will find each."""
        staged: dict[ResolvedPath, Path] = {}
        for number, place in enumerate(dict.fromkeys(places.values())):
            if place.new:
                staged[place] = self._work / place.path
                continue
            # A call that is repeated names its earlier output again, and gets a copy to write on.
            revisable = place.path.is_relative_to(self._home / OUTPUTS) and place.path.is_file()
            root = self._work / GRANTED if place.folder or revisable else self._inputs
            staged[place] = root / str(number) / place.path.name
            self._stage(place, staged[place])
        return {named: str(staged[place]) for named, place in places.items()}

    def originals(self) -> dict[str, str]:
        """Return the user's own path for each copy."""
        return {str(copy): str(place.path) for copy, place in self._staged.items()}

    def copy_out(self, outputs: Path, may_replace: Collection[Path]) -> None:
        """Save the files that the call changed or made.

        If a change to the user's files cannot be applied, all go to `outputs` instead, and this
        raises NotSaved.
        """
        targets = {file: self._target(file) for file in self._written()}
        try:
            "".join(f"{file}{target}" for file, target in targets.items()).encode()
        except UnicodeError:
            raise ToolError(
                Text("A file's name is not valid UTF-8. Nothing was written.")
            ) from None
        changes = [Change(file, to, self._digests.get(file)) for file, to in targets.items() if to]
        self._keep([file for file, target in targets.items() if not target], outputs)
        try:
            self._apply(changes, may_replace)
        except NotSaved:
            self._keep([file for file in targets if str(file) not in self.saved], outputs)
            raise

    def _stage(self, place: ResolvedPath, copy: Path) -> None:
        self._staged[copy] = place
        (copy if place.path.is_dir() else copy.parent).mkdir(parents=True)
        digests = {}
        for file in _readable(place, self._home, self._use.left_out.append):
            inner = file.relative_to(place.path)
            self._copy(file, copy / inner, place)
            digests[inner] = self._digests[copy / inner] = digest_of(copy / inner)
        if not place.path.is_relative_to(self._home):
            self._use.inputs.append(Input(str(place.path), _combined(digests), place.granted))

    def _copy(self, original: Path, copy: Path, place: ResolvedPath) -> None:
        status = original.stat()
        self._bytes += status.st_size
        if len(self._digests) >= MAX_FILES:
            raise ToolError(
                Text(
                    "{path} holds more than {max_files:,} files.",
                    path=place.path,
                    max_files=MAX_FILES,
                )
            )
        if self._bytes > self._disk_mb * 2**20:
            raise ToolError(
                Text(
                    "{path} is over the {disk_mb} MB that a call may be given. The user can raise "
                    "HABILIS_TOOL_DISK_MB.",
                    path=place.path,
                    disk_mb=self._disk_mb,
                )
            )
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _written(self) -> list[Path]:
        """List the files that are new, or differ from what the call got."""
        if any(not copy.is_file() and self._writable_copy(copy) for copy in self._digests):
            raise ToolError(
                Text("The tool deleted or moved files, which is never applied to yours.")
            )
        most = MAX_FILES + len(self._digests)
        files = list(itertools.islice(_regular_files(self._work), most + 1))
        if len(files) > most:
            raise ToolError(
                Text("The tool wrote more than {max_files:,} files.", max_files=MAX_FILES)
            )
        return [
            file
            for file in files
            if not self._is_cache(file)
            and (file not in self._digests or digest_of(file) != self._digests[file])
        ]

    def _is_cache(self, file: Path) -> bool:
        """Whether a file is in a hidden folder, where packages keep caches and cookies."""
        top, *below = file.relative_to(self._work).parts
        return top != GRANTED and top.startswith(".") and bool(below)

    def _writable_copy(self, file: Path) -> Path | None:
        """Find the copy of a write-granted place that is the file, or holds it."""
        copy = self._work.joinpath(*file.parts[len(self._work.parts) :][:3])
        return copy if copy in self._staged and self._staged[copy].folder else None

    def _target(self, file: Path) -> Path | None:
        """Return the user's file that a written one stands for, or None for an output."""
        if (copy := self._writable_copy(file)) is None:
            return None
        granted = self._staged[copy].path
        target = Path(os.path.realpath(granted / file.relative_to(copy)))
        if is_protected(target, self._home) or not target.is_relative_to(granted):
            raise ToolError(
                Text("The tool may not write {target}. Nothing was written.", target=target)
            )
        return target

    def _apply(self, changes: Sequence[Change], may_replace: Collection[Path]) -> None:
        by_target: dict[Path, Change] = {}
        for change in changes:  # A link, or two arguments, can name one file twice.
            first = by_target.setdefault(change.target, change)
            if first is not change and digest_of(first.file) != digest_of(change.file):
                raise NotSaved(
                    Text("The tool changed {target} in two different ways.", target=change.target)
                )
        if unapproved := [
            target
            for target, change in by_target.items()
            if change.base and not any(map(target.is_relative_to, may_replace))
        ]:
            message = Text(
                "The tool changed {paths}, which it may not replace unasked.",
                paths=listed(unapproved),
            )
            raise NotSaved(message, unapproved)
        try:
            self._use.backups = apply_changes(
                list(by_target.values()), Backups(self._home), self._note_applied
            )
        except Conflict as conflict:
            edited = listed(conflict.targets)
            raise NotSaved(
                Text("Something else changed {edited} during the call.", edited=edited)
            ) from None
        except OSError as error:
            raise NotSaved(
                Text("The tool's changes could not be written: {error}.", error=error)
            ) from None
        self.saved |= {str(change.file): str(change.target) for change in changes}

    def _note_applied(self, change: Change) -> None:
        self.saved[str(change.file)] = str(change.target)
        self._use.changed[str(change.target)] = digest_of(change.file)

    def _keep(self, files: Sequence[Path], outputs: Path) -> None:
        for file in files:
            parts = file.relative_to(self._work).parts
            if parts[0] == GRANTED:
                parts = parts[2:] or parts[-1:]
            self.saved[str(file)] = str(save_output(file, outputs.joinpath(*parts)))


def current_digest(path: str, granted: tuple[str, ...], home: Path) -> str | None:
    """Return the digest that an input would have if a call got it now, or None if none."""
    try:
        files = _readable(ResolvedPath(Path(path), granted=granted), home, lambda _: None)
        return _combined({file.relative_to(path): digest_of(file) for file in files})
    except (OSError, ToolError):
        return None


def _combined(digests: Mapping[Path, str]) -> str:
    listing = sorted((str(name), digest) for name, digest in digests.items())
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _readable(place: ResolvedPath, home: Path, leave_out: Callable[[Path], None]) -> Iterator[Path]:
    """Yield the files that a call gets from a place, and tell `leave_out` of skipped links."""
    path = place.path
    if path.is_file():
        yield path
        return
    if not path.is_dir():
        if path.exists():
            raise ToolError(Text("{path} is not an ordinary file or folder.", path=path))
        return
    is_output = path.is_relative_to(home / OUTPUTS)
    is_closed = partial(is_protected, home=home, outputs_too=not is_output)
    # A folder that cannot be listed would otherwise go missing from a total without a word.
    for folder, inner, names in os.walk(path, onerror=_raise):
        inner[:] = [name for name in inner if not is_closed(Path(folder, name))]
        linked_folders = [name for name in inner if Path(folder, name).is_symlink()]
        for file in (Path(folder, name) for name in sorted(names + linked_folders)):
            target = Path(os.path.realpath(file))
            if is_env_file(file) or is_closed(target):
                continue
            if any(map(target.is_relative_to, (str(path), *place.granted))) and target.is_file():
                yield file
            else:
                leave_out(file)


def _raise(error: OSError) -> None:
    raise error


def _regular_files(root: Path) -> Iterator[Path]:
    """Yield the files under a folder, but no link: the host would follow it with its own rights."""
    for folder, _, names in os.walk(root):
        for file in (Path(folder, name) for name in sorted(names)):
            if stat.S_ISREG(file.lstat().st_mode):
                yield file
