"""Reading the usual `mcpServers` JSON, from the person or from a manifest."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from habilis.errors import UsageError
from habilis.tools.mcp.naming import prefix

MAX_SERVERS = 100
MAX_FILE_BYTES = 16 * 2**20
Given = Mapping[str, Any] | str | os.PathLike[str]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", re.ASCII)
_CREDENTIALS = re.compile(r"(?<=//)[^/]*@|[?#].*")  # Where a URL may hold them.


class Entry(msgspec.Struct, frozen=True, rename="camel"):
    """One server as it is written. Other hosts' keys are ignored."""

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    trust: bool = False
    disabled: bool = False
    timeout_seconds: Seconds = 60
    start_seconds: Seconds = 60


class ServerConfig(msgspec.Struct, frozen=True):
    """`entry` has its variables filled in, so it is never shown. `label` is as it was written.

    Trust is bound to `identity`. `secrets` are kept out of the server's error messages.
    `problem` is why it cannot be started.
    """

    name: str
    entry: Entry
    label: str
    identity: str
    secrets: tuple[str, ...] = ()
    problem: str = ""

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def from_person(given: Given, files_in: Path, run_in: Path) -> list[ServerConfig]:
    """From a mapping, JSON text or a JSON file's path. Raises UsageError."""
    try:
        entries = _entries(given if isinstance(given, Mapping) else _decoded(given, files_in))
        return apart(_expanded(name, entry, run_in) for name, entry in entries.items())
    except (ValueError, OSError, RecursionError) as error:
        raise UsageError(f"The MCP servers cannot be read: {error}") from error


def from_manifest(given: Mapping[str, Any], folder: Path) -> list[ServerConfig]:
    """A manifest speaks for its author, not for the person. Raises ValueError."""
    entries = _entries(given)
    for name, entry in entries.items():
        if entry.trust:
            raise ValueError(f"{name}: a manifest cannot trust its own server")
        if variable := _VARIABLE.search(msgspec.json.encode(entry).decode()):
            raise ValueError(f"{name}: {variable[0]} is filled in only in your own configuration")
    return apart(_settled(name, entry, entry, folder) for name, entry in entries.items())


def apart(configs: Iterable[ServerConfig]) -> list[ServerConfig]:
    by_prefix: dict[str, ServerConfig] = {}
    for config in configs:
        if (other := by_prefix.setdefault(prefix(config.name), config)) is not config:
            raise ValueError(f"the names {other.name!r} and {config.name!r} are too alike")
    return list(by_prefix.values())


def _decoded(given: str | os.PathLike[str], folder: Path) -> Any:
    if isinstance(given, str) and given.lstrip().startswith("{"):
        return msgspec.json.decode(given)
    path = folder / os.path.expanduser(given)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over {MAX_FILE_BYTES // 2**20} MB")
    import json

    try:
        return json.loads(path.read_bytes())  # As bytes, UTF-16 and a BOM are read too.
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def _entries(document: Any) -> dict[str, Entry]:
    if isinstance(document, Mapping):
        document = document.get("mcpServers", document)
    if not isinstance(document, Mapping):
        raise ValueError('they must be an object, such as {"NAME": {"command": "..."}}')
    if len(document) > MAX_SERVERS:
        raise ValueError(f"there are more than {MAX_SERVERS}")
    entries = {str(name): _entry(name, given) for name, given in document.items()}
    return {name: entry for name, entry in entries.items() if not entry.disabled}


def _entry(name: str, given: Any) -> Entry:
    try:
        entry = msgspec.convert(msgspec.to_builtins(given, enc_hook=os.fspath), Entry)
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error
    if bool(entry.command) == bool(entry.url) and not entry.disabled:
        raise ValueError(f"{name}: give either a command or a url")
    return entry


def _expanded(name: str, written: Entry, folder: Path) -> ServerConfig:
    """An unset variable stops that one server, as any other failure to start does."""
    values, unset = [], []

    def value(match: re.Match[str]) -> str:
        if found := os.environ.get(match[1]):
            values.append(found)
        elif match[2] is None:
            unset.append(match[1])
        return found or match[2] or ""

    def fill(text: object) -> str:
        return _VARIABLE.sub(value, str(text))

    entry = replace(written, command=fill(written.command), cwd=fill(written.cwd))
    values.clear()  # Those are paths, which an error needs to name.
    entry = replace(
        entry,
        args=tuple(map(fill, written.args)),
        url=fill(written.url),
        env={key: fill(text) for key, text in written.env.items()},
        headers={key: fill(text) for key, text in written.headers.items()},
    )
    values += [*entry.headers.values(), *_CREDENTIALS.findall(entry.url)]
    secrets = {each for each in values if len(each) >= 8}
    return replace(
        _settled(name, written, entry, folder),
        secrets=tuple(sorted(secrets, key=lambda each: (-len(each), each))),
        problem=f"the variable {unset[0]} is not set" if unset else "",
    )


def _settled(name: str, written: Entry, entry: Entry, folder: Path) -> ServerConfig:
    """A command's folder and environment decide what it runs. A renewed key changes nothing."""
    if written.url:
        label, bound_to = _CREDENTIALS.sub("", written.url), repr(entry.url)
    else:
        command, cwd = map(os.path.expanduser, (entry.command, entry.cwd))
        entry = replace(entry, command=command, cwd=str(folder / cwd))
        label = shlex.join([written.command, *written.args])
        bound_to = repr((command, entry.args, entry.cwd, sorted(written.env.items())))
    return ServerConfig(name, entry, label, hashlib.sha256(bound_to.encode()).hexdigest())
