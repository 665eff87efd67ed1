"""Carry the user's pip settings over to uv, which reads only its own."""

import configparser
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from habilis.errors import UsageError

_UV_INDEX_VARIABLES = (
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
)
_UV_INDEX_KEY = re.compile(
    r"^\s*(\[\[index\]\]|(index|(extra-|no-)?index(-url)?|find-links)\s*=)", re.M
)
# Each pip setting, with uv's variable and the separator of its values.
_TRANSLATIONS = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}


def index_settings() -> tuple[dict[str, str], list[str]]:
    """Variables and options for uv. Variables keep an index's password out of process listings."""
    if _uv_has_an_index():
        return {}, []
    settings = _pip_settings()
    variables = {
        variable: separator.join(values)
        for name, (variable, separator) in _TRANSLATIONS.items()
        if (values := [each for each in settings.get(name, "").split() if _usable(name, each)])
    }
    if "UV_INDEX" in variables:
        # pip draws on all its indexes. uv would stop at the first that knows the name, even if
        # no wheel there fits.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-first-match")
    if settings.get("cert"):
        variables["SSL_CERT_FILE"] = os.path.expanduser(settings["cert"])
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables, ["--no-index"] if no_index else []


def _usable(name: str, value: str) -> bool:
    """pip passes over an extra folder that is missing, where uv would stop."""
    url = urlsplit(value)
    is_extra_folder = name in ("find-links", "extra-index-url") and url.scheme in ("", "file")
    return not is_extra_folder or os.path.exists(unquote(url.path))


def _config_folders() -> list[Path]:
    """The system's, then the user's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _uv_has_an_index() -> bool:
    if any(os.environ.get(name) for name in _UV_INDEX_VARIABLES):
        return True
    files = [folder / "uv" / "uv.toml" for folder in (Path("/etc"), *_config_folders())]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    readable = [file for file in files if os.access(file, os.R_OK)]
    return any(_UV_INDEX_KEY.search(file.read_text(errors="replace")) for file in readable)


def _pip_files() -> list[Path]:
    """In pip's order, where later files win."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    *system, user = (folder / "pip" / "pip.conf" for folder in _config_folders())
    mac = Path("Library/Application Support/pip/pip.conf")
    shared = [*system, "/" / mac, Path("/etc/pip.conf")]
    own = (
        []
        if chosen and os.path.exists(chosen)
        else [Path.home() / ".pip/pip.conf", user, Path.home() / mac]
    )
    return [*shared, *own, Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_files())
    except (configparser.Error, UnicodeDecodeError) as error:
        # The parser's message quotes the line, which may hold a password.
        source = getattr(error, "source", "one of pip's files")
        raise UsageError(f"pip's configuration cannot be read. Correct {source}.") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs}
