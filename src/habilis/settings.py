"""Settings, from the first of: an argument, the environment, the config file, a `.env` file."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from habilis.errors import UsageError
from habilis.text import Text

PREFIX = "HABILIS_"
# A cloned repository brings its own .env, which must not be able to redirect a key or grant.
DOTENV_SETTINGS = ("model", "writer_model", "examiner_model")
MAX_FILE_BYTES = 2**20
_TOOLSET_NAME = r"^[\w-]{1,64}\Z"
Megabytes = Annotated[int, msgspec.Meta(gt=0, le=10**9)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings that agents, libraries and commands share. The manual describes each."""

    home: str
    model: str | None = None
    base_url: str | None = None
    writer_model: str | None = None
    examiner_model: str | None = None
    database_url: str | None = None
    token: str | None = None
    # These two are JSON text, whichever way they were given, so that settings can be hashed.
    model_options: str | None = None
    mcp_servers: str | None = None
    toolset: Annotated[str, msgspec.Meta(pattern=_TOOLSET_NAME)] = "default"
    tool_seconds: Annotated[float, msgspec.Meta(gt=0, le=10**9)] = 60
    tool_memory_mb: Megabytes = 2048
    tool_disk_mb: Megabytes = 1024
    tool_result_mb: Megabytes = 16


def load_settings(**given: Any) -> Settings:
    """Read the settings from all sources. A value in `given` wins, unless it is None."""
    chosen = _prefixed(os.environ, Settings.__struct_fields__)
    chosen |= {name: value for name, value in given.items() if value is not None}
    if "home" in chosen:
        chosen["home"] = os.fspath(chosen["home"])
    home = Path(chosen.get("home") or _default_home()).expanduser()
    values = {
        "home": str(home),
        **_prefixed(_dotenv(), DOTENV_SETTINGS),
        **_config(home / "config.toml"),
        **chosen,
    }
    servers = values.pop("mcpServers", None)
    if isinstance(servers := values.get("mcp_servers", servers), Mapping):
        values["mcp_servers"] = msgspec.json.encode(servers).decode()
    if not isinstance(options := values.get("model_options"), str | None):
        values["model_options"] = msgspec.json.encode(options).decode()
    settings = checked_settings(values)
    return msgspec.structs.replace(settings, home=str(Path(settings.home).expanduser().resolve()))


def checked_settings(values: Mapping[str, Any]) -> Settings:
    """Convert values to settings, or raise UsageError naming the one that is wrong."""
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        if not re.match(_TOOLSET_NAME, toolset := str(values.get("toolset", "default"))):
            raise UsageError(
                Text(
                    "{toolset!r} is not a valid name for a toolset. Use up to 64 letters, digits, "
                    "_ and -, with no spaces.",
                    toolset=toolset,
                )
            ) from None
        raise UsageError(Text("A setting is wrong: {error}", error=error)) from error


def environment(key_variables: Collection[str]) -> Mapping[str, str]:
    """Return the process's environment, with the provider keys that only `.env` has."""
    keys = {name: value for name, value in _dotenv().items() if name in key_variables}
    return keys | dict(os.environ) if keys else os.environ


def _prefixed(variables: Mapping[str, str], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := variables.get(PREFIX + name.upper()))}


def _default_home() -> str:
    import platformdirs

    return platformdirs.user_data_dir("habilis", appauthor=False)


def _dotenv() -> dict[str, str]:
    if not os.path.isfile(".env"):
        return {}
    import dotenv

    _check_size(Path(".env"))
    try:
        # Interpolation would let the file copy any variable into a model name or a key.
        values = dotenv.dotenv_values(".env", interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(Text("Cannot read .env as UTF-8 text: {error}", error=error)) from error
    return {name: value for name, value in values.items() if value}


def _config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    import tomllib

    _check_size(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(Text("Cannot read {path}: {error}", path=path, error=error)) from error


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(
            Text("{path} is larger than {max_mb} MiB.", path=path, max_mb=MAX_FILE_BYTES >> 20)
        )
