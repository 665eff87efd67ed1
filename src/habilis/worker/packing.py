"""Which of the submitter's files go with a run, and under what names."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from habilis.errors import UsageError
from habilis.library.handover import MAX_FILES
from habilis.library.reach import is_env_file, is_protected
from habilis.settings import Settings


class Packed(NamedTuple):
    """`spelled` is for `Order.files`. `contents` has every file to send, those in folders too."""

    spelled: dict[str, str]
    contents: dict[str, Path]


def pack(run: str, attached: Mapping[str, str], settings: Settings) -> Packed:
    """`attached` has each checked path, and how the request spells it."""
    packed, size = Packed({}, {}), 0
    for number, (checked, spelling) in enumerate(attached.items(), 1):
        path = Path(checked)
        name = f"attached/{run[-6:]}-{number}/{path.name}"
        packed.spelled[name] = spelling
        for file in _readable(path, Path(settings.home)):
            packed.contents[Path(name, file.relative_to(path)).as_posix()] = file
            size += file.stat().st_size
            if size > settings.tool_disk_mb * 2**20 or len(packed.contents) > MAX_FILES:
                raise UsageError(
                    f"The attachments are over {settings.tool_disk_mb} MB or {MAX_FILES:,} files, "
                    "which is more than a tool may be handed."
                )
    return packed


def _readable(path: Path, home: Path) -> Iterator[Path]:
    """No more leaves this machine than a tool on it would be handed."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        for file in (Path(folder, name) for name in names):
            target = file.resolve()
            inside = target.is_file() and target.is_relative_to(path)
            if inside and not is_env_file(file) and not is_protected(target, home):
                yield file
