"""Calls a tool on many inputs. This file is sent to the sandbox as text; the host never runs it."""

import hashlib
import inspect
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

SHOWN_CHARACTERS = 300
# `habilis.conversion`, whose text comes with the job, since a tool cannot import Habilis.
_conversion: Any = ModuleType("conversion")


class _OutOfTime(BaseException):
    pass


def run_each(
    name: str,
    source: str,
    inputs: list[dict[str, Any]],
    seconds_each: float,
    seconds: float,
    files: dict[str, str],
    conversion: str,
) -> list[list[str]]:
    """Return each outcome's kind, fingerprint and description, as far as `seconds` allows."""
    exec(conversion, vars(_conversion))
    code = compile(source.removeprefix("\ufeff"), f"{name}.py", "exec", dont_inherit=True)
    _load(name, code)  # So that the first input is not charged for the imports.
    signal.signal(signal.SIGALRM, _interrupt)
    outcomes: list[list[str]] = []
    root = os.getcwd()
    deadline = time.monotonic() + seconds
    folder = tempfile.mkdtemp(dir=root)
    given = Path(tempfile.mkdtemp(dir=root))
    for arguments in inputs:
        if time.monotonic() > deadline:
            break
        os.chdir(folder)
        for parameter in files.keys() & arguments.keys():
            (file := given / files[parameter]).write_bytes(_bytes(arguments[parameter]))
            arguments[parameter] = str(file)
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds_each)
            try:
                kind, identity, shown = _call(name, code, arguments)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except (_OutOfTime, MemoryError):
            kind = "unfinished"
            identity = ""
            shown = "did not finish"
        for place in (folder, str(given)):
            identity = identity.replace(place, ".")
            shown = shown.replace(place, ".")
        if os.listdir(folder):
            written = _written(Path(folder))
            identity += repr(written)
            shown += f" and wrote {written}"
            folder = tempfile.mkdtemp(dir=root)
        outcomes.append([kind, _digest(_bytes(identity)), _bytes(shown).decode()])
    return outcomes


def _call(name: str, code: CodeType, arguments: dict[str, Any]) -> tuple[str, str, str]:
    """Call the tool, loaded afresh as in a real call, so that no state passes between inputs."""
    try:
        function = _load(name, code)
        result = function(**_conversion.Signature(function).bind(arguments))
        if inspect.iscoroutine(result):
            result = __import__("asyncio").run(result)  # An import statement would be preloaded.
        _conversion.to_json(result)
        typed = _typed(result)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        kind = type(error).__name__
        return "raised", kind, f"raised {kind}: {_short(str(error))}"
    return "returned", typed, f"returned {_short(repr(result))}"


def _load(name: str, code: CodeType) -> Any:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = code.co_filename
    exec(code, vars(module))
    return getattr(module, name)


def _typed(value: Any) -> str:
    """Return text that is equal for values of the same types and contents, at every depth."""
    if isinstance(value, dict):
        members = [f"{_typed(key)}: {_typed(item)}" for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        members = sorted(map(_typed, value))
    elif isinstance(value, list | tuple):
        members = list(map(_typed, value))
    else:
        # The repr of a long array is abridged.
        members = [repr(value), repr(_conversion.to_json(value))]
    return f"{type(value).__name__}({', '.join(members)})"


def _written(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): _digest(path.read_bytes())[:8] for path in files}


def _interrupt(number: int, frame: object) -> None:
    raise _OutOfTime


def _short(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "…"


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
