"""Read a manifest and the files that it names, none of which are trusted."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from habilis.constants import OUTPUTS
from habilis.errors import UsageError
from habilis.text import Text, joined, message_of
from habilis.values import nests_deeper

MAX_BYTES = 2**20
MAX_DEPTH = 48
_PRIVATE_IN_HOME = ("secrets", "config.toml", "habilis.db", OUTPUTS)


class ManifestError(UsageError):
    """What is wrong with a manifest. `key` is empty if it is the file as a whole."""

    def __init__(self, file: Path, key: str, cause: Text | str) -> None:
        super().__init__(joined(": ", [str(file), key, cause]))
        self.file, self.key, self.cause = file, key, str(cause)


@contextmanager
def located_errors(file: Path, key: str = "") -> Iterator[None]:
    """Turn a ValueError into a ManifestError that names the file and the key."""
    try:
        yield
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise ManifestError(file, (key + place.rstrip("`")).lstrip("."), cause) from None
    except ValueError as error:
        raise ManifestError(file, key, message_of(error)) from None


def read_text(path: Path) -> str:
    """Read a UTF-8 or UTF-16 file of limited size. Raises ValueError."""
    if not os.path.isfile(path):
        raise ValueError(Text("there is no file {path}", path=path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(
                Text("{file} is larger than {max_mb} MiB", file=path.name, max_mb=MAX_BYTES >> 20)
            )
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ValueError(
            Text("cannot read {file}: {reason}", file=path.name, reason=error.strerror)
        ) from None
    except UnicodeError:
        raise ValueError(
            Text("{file} is not UTF-8 or UTF-16 text; save it as UTF-8", file=path.name)
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_data(path: Path) -> Any:
    """Read a JSON or YAML file as plain JSON values. Raises ValueError."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            value = json.loads(text)
        else:
            from habilis.bots.yaml_loader import parse_yaml

            value = parse_yaml(text, MAX_DEPTH)
        _check_depth(value)
        return msgspec.json.decode(msgspec.json.encode(value))
    except json.JSONDecodeError as error:
        raise ValueError(
            Text("line {line} is not valid JSON: {problem}", line=error.lineno, problem=error.msg)
        ) from None
    except RecursionError:
        raise ValueError(Text("it nests more than {max_depth} deep", max_depth=MAX_DEPTH)) from None
    except (TypeError, UnicodeError) as error:
        raise ValueError(
            Text("it holds something that JSON cannot: {error}", error=error)
        ) from None


def is_set(flag: Any) -> bool:
    """Whether a manifest's switch is on. It may be written as YAML 1.1 allows, such as `off`."""
    return bool(flag) and str(flag).lower() not in ("false", "no", "off", "0")


class BotFolder:
    """The folder that a manifest's paths start from, and that they cannot leave."""

    def __init__(self, manifest: Path, home: Path) -> None:
        roots = [parent.parent for parent in manifest.parents[:2] if parent.name == "manifests"]
        self.root = roots[0] if roots else manifest.parent
        self._home = home

    def file(self, named: str) -> Path:
        """Resolve a path in the manifest. Raises ValueError if the bot may not read it."""
        path = Path(os.path.realpath(self.root / named.replace("\\", "/")))
        if not path.is_relative_to(self.root):
            raise ValueError(
                Text("{named} is outside the bot's folder, {root}", named=named, root=self.root)
            )
        hidden = any(part.startswith(".") for part in path.relative_to(self.root).parts)
        is_private = any(path.is_relative_to(self._home / name) for name in _PRIVATE_IN_HOME)
        if hidden or is_private or path.suffix == ".env":
            raise ValueError(
                Text(
                    "{named} is a hidden file or may hold keys, so a bot cannot read it",
                    named=named,
                )
            )
        return path


def _check_depth(value: Any) -> None:
    if nests_deeper(value, MAX_DEPTH):
        raise RecursionError
