"""Load a tool from its source, call or describe it, and put its failures into words."""

import errno
import inspect
import linecache
import os
import resource
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

import msgspec

from habilis.conversion import Signature, to_json
from habilis.sandbox.worker.settings import Job

Send = Callable[[str, object], None]
MESSAGE_LIMIT = 1500
_WHAT_IS_ALLOWED = (
    " (the sandbox lets a tool read its inputs, write in its working folder and reach granted"
    " hosts; it cannot start programs, make links or change file modes)"
)


class Fault(Exception):
    """A problem that the message explains in full."""


def load(job: Job) -> Callable[..., Any]:
    module = sys.modules[job.name] = ModuleType(job.name)
    module.__file__ = file = f"{job.name}.py"
    source = job.source.removeprefix("\ufeff")
    linecache.cache[file] = (len(source), None, [f"{line}\n" for line in source.split("\n")], file)
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    function: Callable[..., Any] | None = vars(module).get(job.name)
    if function is None or not inspect.isroutine(function):
        raise Fault(f"{file} defines no function named {job.name}")
    return function


def describe(job: Job, send: Send) -> object:
    function = load(job)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation is parameter.empty:
            raise Fault(f"parameter {name!r} has no type annotation")
    return {"parameters": Signature(function).schema(), "docstring": inspect.getdoc(function) or ""}


def call(job: Job, send: Send) -> object:
    function = load(job)
    signature = Signature(function)
    try:
        inspect.signature(function).bind(**job.arguments)
        arguments = signature.bind(job.arguments)
    except (TypeError, ValueError, KeyError) as error:
        raise Fault(f"the arguments do not fit {job.name}: {error}") from error
    result = function(**arguments)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    return msgspec.Raw(encode(result, _locate))


def _locate(path: PurePath) -> str:
    """Spell out the path of what the tool wrote, so that the host can tell it from mere text."""
    is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
    return os.path.abspath(path) if is_inside and os.path.exists(path) else str(path)


def encode(result: object, spell_path: Callable[[PurePath], str] = str) -> bytes:
    try:
        return msgspec.json.encode(to_json(result, spell_path))
    except (TypeError, ValueError, RecursionError) as error:
        raise Fault(f"the result is not JSON: {error}") from error


def explain(error: BaseException, job: Job) -> str:
    """The exception and the last line of the tool that it passed through."""
    if isinstance(error, Fault):
        return shorten(str(error))
    return shorten(headline(error)) + _place(error, f"{job.name}.py")


def headline(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"SystemExit: the code exited with {error.code!r} instead of returning"
    if isinstance(error, MemoryError):
        megabytes = resource.getrlimit(resource.RLIMIT_AS)[0] >> 20
        return f"MemoryError: the memory limit of {megabytes} MB was reached"
    try:
        text = error.msg if isinstance(error, SyntaxError) else str(error)
    except Exception:
        text = ""
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM):
        text += _WHAT_IS_ALLOWED
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Also makes it valid UTF-8."""
    cut = text if len(text) <= limit else text[:limit] + "…"
    return cut.encode(errors="backslashreplace").decode()


def line_in(error: BaseException, file: str) -> int | None:
    line = error.lineno if isinstance(error, SyntaxError) and error.filename == file else None
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_code.co_filename == file:
            line = entry.tb_lineno
        entry = entry.tb_next
    return line


def _place(error: BaseException, file: str) -> str:
    if not (line := line_in(error, file)):
        return ""
    return f"\n  at {file} line {line}: {shorten(linecache.getline(file, line).strip(), 200)}"
