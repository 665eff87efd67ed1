"""Reading MCP servers' settings, and naming their tools.

A name is `SERVER__TOOL`, in ASCII letters, digits and underscores, so that a plan can call it.
"""

import hashlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from habilis.errors import UsageError
from habilis.text import Text

SEPARATOR = "__"
MAX_PREFIX, MAX_NAME = 24, 64

MAX_SERVERS = 100
MAX_FILE_BYTES = 16 * 2**20
Given = Mapping[str, Any] | str | os.PathLike[str]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
# VS Code asks the user for an ${input:NAME}. Here it is a variable that is never set.
_VARIABLE = re.compile(r"\$\{(?:env:)?(input:\w[\w.-]*|\w+)(?::-([^}]*))?\}", re.ASCII)
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_INHERITED = re.compile(
    r"(?i:(https?|all|no)_proxy)|NODE_USE_ENV_PROXY"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|PIP_CERT|UV_(NATIVE_TLS|SYSTEM_CERTS)"
    r"|NODE_(EXTRA_CA_CERTS|USE_SYSTEM_CA)"
    r"|LANG(UAGE)?|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|TZ"
)
_CREDENTIALS = re.compile(r"(?<=//)[^/]*@|[?#].*")  # Where a URL may hold them.
_LOGIN = re.compile(r"[^/]+@")  # A proxy's address may have no scheme.


def prefix(server: str) -> str:
    """Return the start of the names of a server's tools.

    It never holds the separator or ends in part of one, so a name has only one reading.
    """
    plain = "_".join(re.findall(r"[A-Za-z0-9]+", server))
    if plain[:1].isalpha() and len(plain) <= MAX_PREFIX and server.isascii():
        return plain
    return "_".join(filter(None, ["mcp", plain[:12].rstrip("_"), _digest(server)]))


def identifiers(server: str, tools: Collection[str]) -> dict[str, str]:
    """Map a server's tool names to ours. Any that are alike or too long end in a digest."""
    start = prefix(server) + SEPARATOR
    plain = {tool: start + re.sub(r"\W", "_", tool, flags=re.ASCII) for tool in tools}
    users = Counter(plain.values())
    return {
        tool: name
        if len(name) <= MAX_NAME and (users[name] == 1 or name == start + tool)
        else f"{name[: MAX_NAME - 7]}_{_digest(tool)}"
        for tool, name in plain.items()
    }


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]


class ServerEntry(msgspec.Struct, frozen=True, rename="camel"):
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
    """A server that is ready to start.

    `entry` has its variables filled in, so it is never shown. `label` is as it was written.
    Trust is bound to `identity`. `secrets` are kept out of the server's error messages.
    `problem` is why it cannot be started.
    """

    name: str
    entry: ServerEntry
    label: str
    identity: str
    secrets: tuple[str, ...] = ()
    problem: str = ""

    def redact(self, text: str) -> str:
        """Hide its secrets, and the credentials in the proxy settings that it inherits."""
        proxies = [value for name, value in os.environ.items() if name.lower().endswith("_proxy")]
        logins = [login for proxy in proxies for login in _LOGIN.findall(proxy)]
        for secret in (*self.secrets, *logins):
            text = text.replace(secret, "***")
        return text


def inherited_variables() -> dict[str, str]:
    """Return the proxy, certificate, locale and time zone settings that a stdio server gets."""
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}


def from_user(given: Given, files_in: Path, run_in: Path) -> list[ServerConfig]:
    """Read servers from a mapping, JSON text or a JSON file's path. Raises UsageError."""
    try:
        if isinstance(given, str) and given.lstrip().startswith("{"):
            given = msgspec.json.decode(given, type=dict[str, Any])
        if not isinstance(given, Mapping):
            return _from_file(files_in / os.path.expanduser(given), run_in)
        return with_distinct_prefixes(
            _expanded(name, entry, run_in) for name, entry in _entries(given).items()
        )
    except (ValueError, OSError, RecursionError) as error:
        raise UsageError(Text("The MCP servers cannot be read: {error}", error=error)) from error


def from_manifest(given: Mapping[str, Any], folder: Path) -> list[ServerConfig]:
    """Read a bot's servers, which get no trust and no variables. Raises ValueError.

    A manifest speaks for its author, not for the user.
    """
    entries = _entries(given)
    for name, entry in entries.items():
        if entry.trust:
            raise ValueError(Text("{name}: a manifest cannot trust its own server", name=name))
        if variable := _VARIABLE.search(msgspec.json.encode(entry).decode()):
            raise ValueError(
                Text(
                    "{name}: {variable} is filled in only in your own configuration",
                    name=name,
                    variable=variable[0],
                )
            )
    return with_distinct_prefixes(
        _with_identity(name, entry, entry, folder) for name, entry in entries.items()
    )


def with_distinct_prefixes(configs: Iterable[ServerConfig]) -> list[ServerConfig]:
    """List the servers, or raise ValueError if two would give their tools the same prefix."""
    by_prefix: dict[str, ServerConfig] = {}
    for config in configs:
        if (other := by_prefix.setdefault(prefix(config.name), config)) is not config:
            raise ValueError(_too_alike(other, config))
    return list(by_prefix.values())


def _from_file(path: Path, folder: Path) -> list[ServerConfig]:
    """Read a file that another host may own. An entry that is not understood fails alone."""
    document = _decoded(path)
    servers = _servers_in(document)
    if servers is document and not any(map(_is_server, servers.values())):
        return []  # It holds only that host's other settings.
    by_prefix: dict[str, ServerConfig] = {}
    for name, given in _enabled(servers).items():
        try:
            config = _expanded(name, _entry(given), folder)
        except ValueError as error:
            config = ServerConfig(
                name, ServerEntry(), "", "", problem=f"its entry is wrong: {error}"
            )
        if other := by_prefix.get(prefix(name)):
            config = replace(other, problem=_too_alike(other, config))
        by_prefix[prefix(name)] = config
    return list(by_prefix.values())


def _too_alike(first: ServerConfig, second: ServerConfig) -> str:
    return f"the names {first.name!r} and {second.name!r} are too alike"


def _decoded(path: Path) -> Any:
    if not path.is_file():
        raise ValueError(Text("there is no file {path}", path=path))
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(
            Text(
                "{path} is over {max_mb} MB",
                path=path,
                max_mb=MAX_FILE_BYTES // 2**20,
            )
        )
    import json

    try:
        return json.loads(path.read_bytes())  # As bytes, UTF-16 and a BOM are read too.
    except ValueError as error:
        raise ValueError(Text("{path} is not JSON: {error}", path=path, error=error)) from error


def _servers_in(document: Any) -> Mapping[Any, Any]:
    """Find the object that has a server under each name."""
    if isinstance(document, Mapping):
        if "mcpServers" in document:
            document = document["mcpServers"] or {}
        elif "servers" in document and not _is_server(document["servers"]):
            document = document["servers"] or {}
    if not isinstance(document, Mapping):
        raise ValueError(Text('they must be an object, such as {{"NAME": {{"command": "..."}}}}'))
    return document


def _is_server(given: Any) -> bool:
    keys = ("command", *_URL_KEYS)
    return isinstance(given, Mapping) and any(isinstance(given.get(key), str) for key in keys)


def _enabled(servers: Mapping[Any, Any]) -> dict[str, Any]:
    if len(servers) > MAX_SERVERS:
        raise ValueError(Text("there are more than {max_servers}", max_servers=MAX_SERVERS))
    return {
        str(name): given
        for name, given in servers.items()
        if not (isinstance(given, Mapping) and given.get("disabled") is True)
    }


def _entries(document: Any) -> dict[str, ServerEntry]:
    entries = {}
    for name, given in _enabled(_servers_in(document)).items():
        try:
            entries[name] = _entry(given)
        except ValueError as error:
            raise ValueError(Text("{name}: {error}", name=name, error=error)) from error
    return entries


def _entry(given: Any) -> ServerEntry:
    try:
        fields = msgspec.to_builtins(given, enc_hook=os.fspath)
        entry = msgspec.convert(
            _normalized(fields) if isinstance(fields, dict) else fields, ServerEntry
        )
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(str(error)) from error
    if bool(entry.command) == bool(entry.url):
        raise ValueError(Text("give either a command or a url"))
    return entry


def _normalized(fields: dict[str, Any]) -> dict[str, Any]:
    """Rewrite what other hosts allow: other keys for the URL, and scalars in place of text."""
    fields["url"] = next((fields[key] for key in _URL_KEYS if key in fields), "")
    if isinstance(args := fields.get("args"), list | tuple):
        fields["args"] = [_as_text(arg) for arg in args]
    if isinstance(env := fields.get("env"), dict):
        # An integer stays one, since remembered trust is bound to `env` as it was read.
        fields["env"] = {
            name: value if type(value) is int else _as_text(value)
            for name, value in env.items()
            if value is not None
        }
    return fields


def _as_text(value: Any) -> Any:
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value


def _expanded(name: str, written: ServerEntry, folder: Path) -> ServerConfig:
    """Fill in a server's variables. One that is unset stops that server alone from starting."""
    values, unset = [], []

    def value(match: re.Match[str]) -> str:
        if match[1] == "userHome":
            return str(Path.home())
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
    secrets = {text for text in values if len(text) >= 8}
    return replace(
        _with_identity(name, written, entry, folder),
        secrets=tuple(sorted(secrets, key=lambda text: (-len(text), text))),
        problem=f"the variable {unset[0]} is not set" if unset else "",
    )


def _with_identity(
    name: str, written: ServerEntry, entry: ServerEntry, folder: Path
) -> ServerConfig:
    """Give a server its label and the identity to which trust is bound.

    A command's folder and environment decide what it runs. A renewed key changes nothing.
    """
    if written.url:
        label = _CREDENTIALS.sub("", written.url)
        bound_to = repr(entry.url)
    else:
        command, cwd = map(os.path.expanduser, (entry.command, entry.cwd))
        entry = replace(entry, command=command, cwd=str(folder / cwd))
        label = shlex.join([written.command, *written.args])
        bound_to = repr((command, entry.args, entry.cwd, sorted(written.env.items())))
    return ServerConfig(name, entry, label, hashlib.sha256(bound_to.encode()).hexdigest())
