"""Lock a tool's packages and build their environment, without running any of their code."""

import asyncio
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from habilis.errors import Outage, PackageError, SandboxUnavailable
from habilis.sandbox.folders import remove, try_lock
from habilis.sandbox.jobs import Progress
from habilis.sandbox.lifeline import Lifeline
from habilis.sandbox.requirements import parse_requirement, without_logins

MAX_REQUIREMENTS, _SECONDS = 50, 900

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,98}[A-Za-z0-9])?"
_VERSION = r"[0-9][A-Za-z0-9.!+*]{0,50}"
_PIN = re.compile(rf"{_NAME}=={_VERSION}")
_INDEX_TROUBLE = re.compile(r"401 Unauthorized|403 Forbidden|network was disabled")
_WRITERS_FAULT = re.compile(r"No solution found|Couldn't parse requirement|Failed to parse:")


async def resolve(requirements: Sequence[str], progress: Progress) -> str:
    """One `name==version` on each line."""
    if len(requirements) > MAX_REQUIREMENTS:
        raise PackageError(f"a tool may declare at most {MAX_REQUIREMENTS} packages")
    try:
        wanted = [str(parse_requirement(text)) for text in requirements]
    except ValueError as error:
        raise PackageError(str(error)) from None
    progress(f"Resolving {', '.join(wanted)}")
    output = await _uv("compile", ["-", "--no-header", "--no-annotate"], "\n".join(wanted))
    pins = [line for line in output.splitlines() if line and not line.startswith(("-", "#"))]
    _require_pins(pins, "a released version from the index")
    return "".join(f"{pin}\n" for pin in pins)


def location(environments: Path, lock: str) -> Path:
    interpreter = f"{sys.implementation.cache_tag}{sys.abiflags}-{os.uname().machine}"
    return environments / f"{interpreter}-{hashlib.sha256(lock.encode()).hexdigest()[:20]}"


async def build(folder: Path, lock: str, progress: Progress) -> None:
    """The folder appears whole or not at all. Other builders wait their turn, and then find it."""
    pins = [line for line in lock.splitlines() if line]
    _require_pins(pins, "a pinned version, so the tool's lock is damaged")
    partial = folder.with_suffix(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as turn:
            while not try_lock(turn.fileno()):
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
        raise SandboxUnavailable(f"Packages cannot be installed: {error}.") from error


async def _install(target: Path, pins: list[str], progress: Progress) -> None:
    progress(f"Installing {', '.join(pins[:6])}{f' and {len(pins) - 6} more' * (len(pins) > 6)}")
    target.mkdir()
    options = ["-r", "-", "--no-deps", "--no-compile-bytecode", "--target", str(target)]
    await _uv("install", options, "\n".join(pins))
    # Compiling here keeps the environment read-only for all that run its code. A file that does
    # not compile is left for its import to report.
    progress("Compiling bytecode")
    compileall = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-j0"]
    await _run([*compileall, "-x", rf"^{re.escape(str(target))}/.*/tests/", str(target)], "", {})


def _require_pins(lines: list[str], expected: str) -> None:
    for line in lines:
        with suppress(ValueError):
            if _PIN.fullmatch(line) and parse_requirement(line):
                continue
        raise PackageError(f"{without_logins(line)[:80]!r} is not {expected}")


async def _uv(verb: str, options: list[str], requirements: str) -> str:
    import uv

    from habilis.sandbox.indexes import index_settings

    variables, index_options = index_settings()
    command = [uv.find_uv_bin(), "pip", verb, *options, *index_options, "--only-binary", ":all:"]
    command += ["--python", sys.executable, "--project", "/", "--quiet", "--color", "never"]
    code, output, errors = await _run(command, requirements, variables)
    if not code:
        return output
    reason = " ".join(without_logins(errors).split()).removeprefix("error: ")[:1200]
    if _WRITERS_FAULT.search(reason) and not _INDEX_TROUBLE.search(reason):
        raise PackageError(f"the packages cannot be installed from wheels: {reason}")
    raise Outage(f"the packages could not be fetched: {reason}")


async def _run(command: list[str], text: str, variables: dict[str, str]) -> tuple[int, str, str]:
    """Runs at the root, where no project's settings or modules can be picked up."""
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
    lifeline = Lifeline(process.pid)
    try:
        async with asyncio.timeout(_SECONDS):
            output, errors = await process.communicate(text.encode())
    except TimeoutError:
        raise Outage(f"the packages were not installed within {_SECONDS} s") from None
    finally:
        lifeline.cut(reaped=process.returncode is not None)
        code = await process.wait()
    return code, output.decode(errors="replace"), errors.decode(errors="replace")
