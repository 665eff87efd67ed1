"""Secrets: where their values come from, and keeping them out of results."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from habilis.constants import MAX_SECRET
from habilis.errors import StoreError, ToolError, UsageError
from habilis.filesystem import atomic_write, make_private_folders
from habilis.text import Text
from habilis.values import map_json

# A shorter part of a secret, or of its encoding, would also turn up by chance.
MIN_FRAGMENT = 6
SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")


class Secrets:
    """Stores secrets, each in an owner-only file, since a keyring is not there when cron runs."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "secrets"

    def names(self) -> list[str]:
        """List the names of the stored secrets."""
        return sorted(path.name for path in self._folder.glob("[!.]*"))

    def set(self, name: str, value: str) -> None:
        """Store a secret. A tool gets it only once it is granted."""
        if not value:
            raise UsageError(Text("The secret is empty, so nothing was stored."))
        if len(value) > MAX_SECRET:
            raise UsageError(
                Text("The secret is over {max_secret:,} characters.", max_secret=MAX_SECRET)
            )
        if re.search("[\0\ud800-\udfff]", value):
            raise UsageError(Text("The secret is not UTF-8 text, so nothing was stored."))
        path = self._path(name)
        try:
            make_private_folders(self._folder)
            with atomic_write(path, private=True) as draft:
                draft.write_text(value, encoding="utf-8")
        except OSError as error:
            raise StoreError(Text("Cannot store the secret: {error}", error=error)) from error

    def remove(self, name: str) -> None:
        """Delete a stored secret."""
        if name not in self.names():
            raise UsageError(Text("No secret named {name} is stored.", name=name))
        self._path(name).unlink()

    def values(self, names: Iterable[str]) -> dict[str, str]:
        """Read secrets from the environment, or else from the store."""
        return {name: os.environ.get(name) or self._stored(name) for name in names}

    def _stored(self, name: str) -> str:
        try:
            return self._path(name).read_text(encoding="utf-8")
        except FileNotFoundError:
            raise ToolError(
                Text(
                    "The secret {name} is not set. The user can export it or run `habilis secrets "
                    "set {name}`. The tool is not at fault.",
                    name=name,
                )
            ) from None

    def _path(self, name: str) -> Path:
        if not SECRET_NAME.fullmatch(name):
            raise UsageError(
                Text(
                    "{name!r} is not a valid name for a secret. Use one like SHOP_API_KEY.",
                    name=name,
                )
            )
        return self._folder / name


def masks(secrets: Mapping[str, str]) -> dict[str, str]:
    """Map each spelling of each secret to the text that replaces it."""
    return {
        spelling: f"[secret {name}]"
        for name, value in secrets.items()
        for form in (value, value.strip())
        if form
        for spelling in _spellings(form)
    }


def beginnings(secrets: Mapping[str, str], message: str) -> dict[str, str]:
    """Return masks for the secrets that an error message has cut off in the middle."""
    found = {}
    for spelling, mask in masks(secrets).items():
        for match in re.finditer(re.escape(spelling[:MIN_FRAGMENT]), message):
            rest = message[match.start() : match.start() + len(spelling)]
            found[os.path.commonprefix([spelling, rest])] = mask  # noqa: RUF071 (these are no paths)
    return found


def replace_in(value: Any, replacements: Mapping[str, str]) -> Any:
    """Replace within every string of a JSON value, the longest match first.

    A long integer is replaced if its digits are a key, since a server may echo one as a number.
    """
    if not replacements:
        return value
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def replaced(leaf: Any) -> Any:
        if isinstance(leaf, str):
            return pattern.sub(lambda match: replacements[match[0]], leaf)
        if isinstance(leaf, int) and leaf >= 10 ** (MIN_FRAGMENT - 1):
            return replacements.get(str(leaf), leaf)
        return leaf

    return map_json(value, replaced)


def _spellings(secret: str) -> Iterator[str]:
    """Yield the secret as it turns up in URLs, headers, JSON, HTML and Python's errors."""
    import html  # Slow to import, and most tools have no secret.

    data = os.fsencode(secret)
    in_json = json.dumps(secret)[1:-1]
    yield from (secret, in_json, in_json.replace("/", "\\/"), html.escape(secret))
    yield from (json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1], repr(data)[2:-1])
    for quoted in (quote(data), quote(data, safe=""), quote_plus(data)):
        yield from (quoted, re.sub("%..", lambda match: match[0].lower(), quoted))
    yield base64.b64encode(data).decode()
    encodings = [data.hex(), data.hex().upper(), *_in_base64(data)]
    if max(secret) <= "\xff":  # requests encodes a login as Latin-1.
        encodings += _in_base64(secret.encode("latin-1"))
    yield from (encoding for encoding in encodings if len(encoding) >= MIN_FRAGMENT)


def _in_base64(data: bytes) -> Iterator[str]:
    """Yield what `data` becomes inside a longer base64 text, such as a `Basic` login.

    That depends on its offset, and the characters at its edges depend on its neighbours too.
    """
    for offset, shared in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        inner = encoded[shared : (offset + len(data)) * 4 // 3]
        for text in (encoded[shared:], encoded[shared:].rstrip("="), inner):
            yield from (text, text.replace("+", "-").replace("/", "_"), quote(text, safe=""))
