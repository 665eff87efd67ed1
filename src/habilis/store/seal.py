"""How a home knows its own writing in a database that others can write to."""

import hmac
import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from habilis.errors import StoreError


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
        """By a link, so that processes that start together end up with one whole key."""
        self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(prefix=".", dir=self._path.parent, buffering=0) as draft:
            draft.write(os.urandom(32))
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, self._path)
