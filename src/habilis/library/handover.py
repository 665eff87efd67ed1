"""Copying a call's files into its workspace, and what it wrote out again.

The person's folders are never opened to the sandbox itself, which could not leave out a `.env`.
"""

import filecmp
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from habilis.constants import OUTPUTS
from habilis.errors import ToolError
from habilis.library.reach import Place, is_env_file, is_protected

MAX_FILES = 20_000
GRANTED = ".granted"


class Handover:
    def __init__(self, inputs: Path, work: Path, home: Path, disk_mb: int) -> None:
        self._inputs, self._work, self._home = inputs, work, home
        self._disk_mb = disk_mb
        self._bytes = self._files = 0
        self._staged: dict[Path, Place] = {}
        self._writable_copies: list[Path] = []

    def copy_in(self, places: Mapping[str, Place]) -> dict[str, str]:
        """The path at which the tool will find each named place."""
        staged: dict[Place, Path] = {}
        for number, place in enumerate(dict.fromkeys(places.values())):
            if place.new:
                staged[place] = self._work / place.path
                continue
            # A call that is repeated names its earlier output again, and gets a copy to write on.
            revisable = self._is_output(place.path) and place.path.is_file()
            root = self._work / GRANTED if place.folder or revisable else self._inputs
            copy = staged[place] = root / str(number) / place.path.name
            self._staged[copy] = place
            copy.parent.mkdir(parents=True)
            if place.path.is_dir():
                copy.mkdir()
            for original in self._readable(place.path):
                self._copy(original, copy / original.relative_to(place.path), place)
        return {named: str(staged[place]) for named, place in places.items()}

    def originals(self) -> dict[str, str]:
        """The person's own path for each copy."""
        return {str(copy): str(place.path) for copy, place in self._staged.items()}

    def copy_out(self, outputs: Path, may_replace: Collection[Path]) -> dict[str, str]:
        """Where each file that the call wrote now is. All is checked before any is written."""
        if not all(copy.is_file() for copy in self._writable_copies):
            raise ToolError("The tool deleted or moved files, which is never applied to yours.")
        written = list(itertools.islice(_regular_files(self._work), MAX_FILES + self._files + 1))
        if len(written) > MAX_FILES + self._files:
            raise ToolError(f"The tool wrote more than {MAX_FILES:,} files.")
        moves = {file: self._destination(file, outputs) for file in written if self._counts(file)}
        moves = {file: to for file, to in moves.items() if not self._is_unchanged(file, to)}
        try:
            "".join(map(str, moves.values())).encode()
        except UnicodeError:
            raise ToolError("A file's name is not valid UTF-8. Nothing was written.") from None
        return {
            str(file): str(_deliver(file, destination, destination in may_replace))
            for file, destination in moves.items()
        }

    def _counts(self, file: Path) -> bool:
        """A hidden folder is where a package keeps its cache, and perhaps its cookies."""
        top, *below = file.relative_to(self._work).parts
        return top == GRANTED or not (below and top.startswith("."))

    def _is_output(self, path: Path) -> bool:
        return path.is_relative_to(self._home / OUTPUTS)

    def _is_unchanged(self, file: Path, destination: Path) -> bool:
        before = self._staged[file].path if file in self._staged else destination
        return before.is_file() and filecmp.cmp(file, before, shallow=False)

    def _readable(self, path: Path) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from self._within(path)
        elif path.exists():
            raise ToolError(f"{path} is not an ordinary file or folder.")

    def _within(self, path: Path) -> Iterator[Path]:
        is_closed = partial(is_protected, home=self._home, outputs_too=not self._is_output(path))
        # A folder that cannot be listed would otherwise go missing from a total without a word.
        for folder, inner, names in os.walk(path, onerror=_raise):
            inner[:] = [name for name in inner if not is_closed(Path(folder, name))]
            for file in (Path(folder, name) for name in names):
                target = Path(os.path.realpath(file))
                closed = is_env_file(file) or is_closed(target)
                if target.is_file() and target.is_relative_to(path) and not closed:
                    yield file

    def _copy(self, original: Path, copy: Path, place: Place) -> None:
        self._files += 1
        self._bytes += original.stat().st_size
        if self._files > MAX_FILES:
            raise ToolError(f"{place.path} holds more than {MAX_FILES:,} files.")
        if self._bytes > self._disk_mb * 2**20:
            raise ToolError(
                f"{place.path} is over the {self._disk_mb} MB that a call may be handed. "
                "The person can raise HABILIS_TOOL_DISK_MB."
            )
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
        times = original.stat()
        os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
        if place.folder:
            self._writable_copies.append(copy)

    def _destination(self, file: Path, outputs: Path) -> Path:
        for copy, place in self._staged.items():
            if place.folder and file.is_relative_to(copy):
                destination = Path(os.path.realpath(place.path / file.relative_to(copy)))
                if is_protected(destination, self._home) or not destination.is_relative_to(
                    place.path
                ):
                    raise ToolError(f"The tool may not write {destination}. Nothing was written.")
                return destination
        inside = file.relative_to(self._work).parts
        return outputs.joinpath(*(inside[2:] or inside[-1:] if inside[0] == GRANTED else inside))


def _raise(error: OSError) -> None:
    raise error


def _regular_files(root: Path) -> Iterator[Path]:
    """Never a link, which the host would follow with more rights than the tool had."""
    for folder, _, names in os.walk(root):
        for file in (Path(folder, name) for name in sorted(names)):
            if stat.S_ISREG(file.lstat().st_mode):
                yield file


def _deliver(file: Path, destination: Path, replace: bool) -> Path:
    """A file that is already there is replaced only if the person was asked about it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if replace:
        handle, draft = tempfile.mkstemp(dir=destination.parent)
        os.close(handle)
        shutil.copyfile(file, draft)
        shutil.copymode(destination, draft)
        return Path(draft).replace(destination)
    for number in itertools.count(1):
        free = (
            destination.with_stem(f"{destination.stem} ({number})") if number > 1 else destination
        )
        try:
            free.touch(exist_ok=False)
        except FileExistsError:
            continue
        return shutil.copyfile(file, free)
    raise AssertionError("unreachable")
