"""Secrets: where their values come from, and keeping them out of results."""

import base64
import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from habilis.errors import StoreError, ToolError, UsageError

MAX_SECRET = 32_000
SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


class Secrets:
    """One owner-only file each, since a keyring is not there when cron runs."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "secrets"

    def names(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("[!.]*"))

    def set(self, name: str, value: str) -> None:
        if not value:
            raise UsageError("The secret is empty, so nothing was stored.")
        if len(value) > MAX_SECRET:
            raise UsageError(f"The secret is over {MAX_SECRET:,} characters.")
        if re.search("[\0\ud800-\udfff]", value):
            raise UsageError("The secret is not UTF-8 text, so nothing was stored.")
        path = self._path(name)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(prefix=".", dir=self._folder)
            with open(handle, "w", encoding="utf-8") as file:
                file.write(value)
            os.replace(draft, path)
        except OSError as error:
            raise StoreError(f"Cannot store the secret: {error}") from error

    def remove(self, name: str) -> None:
        if name not in self.names():
            raise UsageError(f"No secret named {name} is stored.")
        self._path(name).unlink()

    def values(self, names: Iterable[str]) -> dict[str, str]:
        return {name: os.environ.get(name) or self._stored(name) for name in names}

    def _stored(self, name: str) -> str:
        try:
            return self._path(name).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise ToolError(
                f"The secret {name} is not set. The person can export it or run "
                f"`habilis secrets set {name}`. The tool is not at fault."
            ) from None

    def _path(self, name: str) -> Path:
        if not SECRET_NAME.fullmatch(name):
            raise UsageError(f"{name!r} is no secret's name. One looks like SHOP_API_KEY.")
        return self._folder / name


def masks(secrets: Mapping[str, str]) -> dict[str, str]:
    """Each secret, in the spellings that turn up in URLs and errors, and what replaces it."""
    return {
        spelling: f"[secret {name}]"
        for name, value in secrets.items()
        for spelling in (
            value,
            value.strip() or value,
            quote(value),
            quote(value, safe=""),
            quote_plus(value),
            json.dumps(value)[1:-1],
            repr(value)[1:-1],
            base64.b64encode(value.encode()).decode(),
        )
    }


def beginnings(secrets: Mapping[str, str]) -> dict[str, str]:
    """Masks for an error message, which may have been cut off in the middle of a secret."""
    return {
        value[:length]: f"[secret {name}]"
        for name, value in secrets.items()
        for length in range(6, min(len(value), 200))
    }


def replace_in(value: Any, replacements: Mapping[str, str]) -> Any:
    """Replace within every string of a JSON value, the longest match first."""
    if not replacements:
        return value
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def walk(node: Any) -> Any:
        if isinstance(node, str):
            return pattern.sub(lambda match: replacements[match[0]], node)
        if isinstance(node, list):
            return [walk(each) for each in node]
        if isinstance(node, dict):
            return {walk(key): walk(each) for key, each in node.items()}
        return node

    return walk(value)
