"""Renaming between folders, which Landlock refuses with EXDEV before Linux 5.19."""

import errno
import os
import shutil
from typing import Any

from habilis.sandbox.worker.confinement import is_beneath

_rename = os.rename


def copy_between_folders() -> None:
    """Make `os.rename` and `os.replace` copy and delete where they are refused."""
    os.rename = os.replace = _rename_or_copy


def _rename_or_copy(src: Any, dst: Any, **descriptors: Any) -> None:
    try:
        return _rename(src, dst, **descriptors)
    except OSError as error:
        if error.errno != errno.EXDEV or descriptors:
            raise
    source, target = os.fsdecode(src), os.path.abspath(os.fsdecode(dst))
    if is_beneath(target, os.path.abspath(source)):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), src, None, dst)
    # A copy beside the target can be renamed, so the target is still replaced whole or not at all.
    staged = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}")
    try:
        (shutil.copytree if os.path.isdir(source) else shutil.copyfile)(source, staged)
        _rename(staged, target)
    finally:
        _remove(staged)
    return _remove(source)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.unlink(path)
