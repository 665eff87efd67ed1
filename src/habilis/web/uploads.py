"""Files that a client sends, known to it only by an id."""

import os
import re
import shutil
import time
from collections.abc import AsyncIterable
from pathlib import Path

from habilis.errors import StoreError, UsageError
from habilis.text import Text

UNUSED_SECONDS = 86_400
SWEEP_SECONDS = 3600
MAX_NAME_BYTES = 255
_ID = re.compile(r"upload-[0-9a-f]{32}")


class Uploads:
    """Stores uploaded files, entry in a folder named by its id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._swept = 0.0

    async def save(self, name: str, content: AsyncIterable[bytes]) -> str:
        """Store a file and return its id. An upload that breaks off leaves nothing."""
        self.sweep()
        path = self._folder / f"upload-{os.urandom(16).hex()}" / _checked(name)
        try:
            path.parent.mkdir(mode=0o700, parents=True)
            with path.open("xb") as file:
                async for chunk in content:
                    file.write(chunk)
        except BaseException as error:
            shutil.rmtree(path.parent, ignore_errors=True)
            if isinstance(error, OSError):
                raise StoreError(
                    Text("Cannot store {name}: {reason}", name=name, reason=error.strerror)
                ) from error
            raise
        return path.parent.name

    def find(self, upload: str) -> Path | None:
        return next((self._folder / upload).glob("*"), None) if _ID.fullmatch(upload) else None

    def require(self, upload: str) -> Path:
        if path := self.find(upload):
            return path
        raise UsageError(
            Text(
                "There is no upload {upload!r}. Send the file to /api/uploads first.", upload=upload
            )
        )

    def sweep(self) -> None:
        """Remove what was uploaded a day ago and never sent with a request."""
        if (now := time.time()) - self._swept < SWEEP_SECONDS:
            return
        self._swept = now
        used = {mark.stem for mark in self._folder.glob("*.*")}
        for entry in list(self._folder.glob("*")):
            if entry.stem not in used and now - entry.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(entry, ignore_errors=True)


def _checked(name: str) -> str:
    too_long = len(name.encode()) > MAX_NAME_BYTES
    if name in ("", ".", "..") or re.search(r"[/\x00-\x1f]", name) or too_long:
        raise UsageError(
            Text(
                "A file's name must have from 1 to {max_name_bytes} bytes, and no slash or "
                "control character: {name!r}",
                max_name_bytes=MAX_NAME_BYTES,
                name=name[:300],
            )
        )
    return name
