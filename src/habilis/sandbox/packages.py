"""Lock a tool's packages and build their environment, without running any of their code.

uv does the work. It uses the user's uv index settings or, if there are none, pip's.
"""

import asyncio
import configparser
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from habilis.errors import Outage, PackageError, SandboxUnavailable, UsageError
from habilis.sandbox.folders import remove, try_lock
from habilis.sandbox.jobs import Progress
from habilis.sandbox.lifetime import ProcessGroup
from habilis.sandbox.requirements import parse_requirement, without_logins
from habilis.text import Text, message_of

MAX_REQUIREMENTS = 50
_TIMEOUT_SECONDS = 900

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,98}[A-Za-z0-9])?"
_VERSION = r"[0-9][A-Za-z0-9.!+*]{0,50}"
_PIN = re.compile(rf"{_NAME}=={_VERSION}")
_INDEX_FAILURE = re.compile(r"401 Unauthorized|403 Forbidden|network was disabled")
_BAD_REQUIREMENT = re.compile(r"No solution found|Couldn't parse requirement|Failed to parse:")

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
_PIP_TO_UV = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}


async def resolve(requirements: Sequence[str], progress: Progress) -> str:
    """Resolve requirements to a lock, with one `name==version` on each line."""
    if len(requirements) > MAX_REQUIREMENTS:
        raise PackageError(
            Text(
                "a tool may declare at most {max_requirements} packages",
                max_requirements=MAX_REQUIREMENTS,
            )
        )
    try:
        wanted = [str(parse_requirement(text)) for text in requirements]
    except ValueError as error:
        raise PackageError(message_of(error)) from None
    progress(f"Resolving {', '.join(wanted)}")
    output = await _uv("compile", ["-", "--no-header", "--no-annotate"], "\n".join(wanted))
    pins = [line for line in output.splitlines() if line and not line.startswith(("-", "#"))]
    if (line := _first_unpinned(pins)) is not None:
        raise PackageError(Text("{line!r} is not a released version from the index", line=line))
    return "".join(f"{pin}\n" for pin in pins)


def location(environments: Path, lock: str) -> Path:
    """Return the folder for this lock's environment on this interpreter."""
    interpreter = f"{sys.implementation.cache_tag}{sys.abiflags}-{os.uname().machine}"
    return environments / f"{interpreter}-{hashlib.sha256(lock.encode()).hexdigest()[:20]}"


async def build(folder: Path, lock: str, progress: Progress) -> None:
    """Install a lock into `folder`, which appears whole or not at all.

    Other builders of the same folder wait, and then find it there.
    """
    pins = [line for line in lock.splitlines() if line]
    if (line := _first_unpinned(pins)) is not None:
        raise PackageError(
            Text("{line!r} is not a pinned version, so the tool's lock is damaged", line=line)
        )
    partial = folder.with_suffix(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock_file:
            while not try_lock(lock_file.fileno()):
                await asyncio.sleep(0.05)
            if folder.is_dir():
                return
            remove(partial)
            try:
                await _install(partial, pins, progress)
                partial.rename(folder)
            finally:
                remove(partial)
    except OSError as error:
        raise SandboxUnavailable(
            Text("Packages cannot be installed: {error}.", error=error)
        ) from error


async def _install(target: Path, pins: list[str], progress: Progress) -> None:
    more = f" and {len(pins) - 6} more" if len(pins) > 6 else ""
    progress(f"Installing {', '.join(pins[:6])}{more}")
    target.mkdir()
    options = ["-r", "-", "--no-deps", "--no-compile-bytecode", "--target", str(target)]
    await _uv("install", options, "\n".join(pins))
    # Compiling here keeps the environment read-only for all that run its code. A file that does
    # not compile is left for its import to report.
    progress("Compiling bytecode")
    compileall = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-j0"]
    await _run([*compileall, "-x", rf"^{re.escape(str(target))}/.*/tests/", str(target)], "", {})


def _first_unpinned(lines: list[str]) -> str | None:
    """Return the first line that is not a pinned version, in a form that is safe to show."""
    for line in lines:
        with suppress(ValueError):
            if _PIN.fullmatch(line) and parse_requirement(line):
                continue
        return without_logins(line)[:80]
    return None


async def _uv(verb: str, options: list[str], requirements: str) -> str:
    """Run `uv pip VERB` on wheels only, and return its output. Raises PackageError or Outage."""
    import uv

    variables, index_options = _index_settings()
    command = [uv.find_uv_bin(), "pip", verb, *options, *index_options, "--only-binary", ":all:"]
    command += ["--python", sys.executable, "--project", "/", "--quiet", "--color", "never"]
    code, output, errors = await _run(command, requirements, variables)
    if not code:
        return output
    reason = " ".join(without_logins(errors).split()).removeprefix("error: ")[:1200]
    if _BAD_REQUIREMENT.search(reason) and not _INDEX_FAILURE.search(reason):
        raise PackageError(
            Text("the packages cannot be installed from wheels: {reason}", reason=reason)
        )
    raise Outage(Text("the packages could not be fetched: {reason}", reason=reason))


async def _run(command: list[str], text: str, variables: dict[str, str]) -> tuple[int, str, str]:
    """Run a command in the root folder, where no project's settings or modules are picked up."""
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd="/",
        env=os.environ | variables,
        start_new_session=True,
    )
    group = ProcessGroup(process.pid)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            output, errors = await process.communicate(text.encode())
    except TimeoutError:
        raise Outage(
            Text(
                "the packages were not installed within {timeout_seconds} s",
                timeout_seconds=_TIMEOUT_SECONDS,
            )
        ) from None
    finally:
        group.kill(reaped=process.returncode is not None)
        code = await process.wait()
    return code, output.decode(errors="replace"), errors.decode(errors="replace")


def _index_settings() -> tuple[dict[str, str], list[str]]:
    """Translate pip's index settings into variables and options for uv.

    Variables keep an index's password out of process listings.
    """
    if _uv_has_an_index():
        return {}, []
    settings = _pip_settings()
    variables = {
        variable: separator.join(values)
        for name, (variable, separator) in _PIP_TO_UV.items()
        if (
            values := [value for value in settings.get(name, "").split() if _is_usable(name, value)]
        )
    }
    if "UV_INDEX" in variables:
        # pip draws on all its indexes. uv would stop at the first that knows the name, even if
        # no wheel there fits.
        variables["UV_INDEX_STRATEGY"] = os.environ.get("UV_INDEX_STRATEGY", "unsafe-first-match")
    if settings.get("cert"):
        variables["SSL_CERT_FILE"] = os.path.expanduser(settings["cert"])
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables, ["--no-index"] if no_index else []


def _is_usable(name: str, value: str) -> bool:
    """Whether to pass a value on. pip skips a missing extra folder, where uv would stop."""
    url = urlsplit(value)
    is_extra_folder = name in ("find-links", "extra-index-url") and url.scheme in ("", "file")
    return not is_extra_folder or os.path.exists(unquote(url.path))


def _config_folders() -> list[Path]:
    """List the system's configuration folders, and then the user's."""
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
    """List pip's configuration files in its own order, where later files win."""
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
        source = getattr(error, "source", Text("one of pip's files"))
        raise UsageError(
            Text("pip's configuration cannot be read. Correct {source}.", source=source)
        ) from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(key[4:], value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value for key, value in pairs}
