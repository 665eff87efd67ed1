"""How a home knows its own writing in a database that others can write to."""

import hmac
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from habilis.errors import StoreError
from habilis.store.filesystem import atomic_write, make_private_folders


class Seal:
    def __init__(self, home: Path) -> None:
        self._path = home / "secrets" / ".seal"

    def sign(self, *parts: object) -> str:
        return hmac.new(self._key, ascii(parts).encode(), "sha256").hexdigest()[:32]

    def signed(self, signature: str, *parts: object) -> bool:
        return hmac.compare_digest(signature.encode(), self.sign(*parts).encode())

    @cached_property
    def _key(self) -> bytes:
        try:
            if not self._path.exists():
                self._create_key()
            return self._path.read_bytes()
        except OSError as error:
            raise StoreError(f"Cannot use {self._path}: {error}") from error

    def _create_key(self) -> None:
        """Write a new key, unless a process that started at the same time has done so."""
        make_private_folders(self._path.parent)
        with (
            suppress(FileExistsError),
            atomic_write(self._path, private=True, overwrite=False) as draft,
        ):
            draft.write_bytes(os.urandom(32))
