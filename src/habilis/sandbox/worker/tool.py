"""Load a tool from its source, call or describe it, and explain its failures."""

import errno
import inspect
import linecache
import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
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
# Each HTTP client's error for a bad status: its module, its class and where it keeps the status.
_HTTP_ERRORS = (
    ("urllib.error", "HTTPError", "code"),
    ("requests", "HTTPError", "response.status_code"),
    ("httpx", "HTTPStatusError", "response.status_code"),
)
_MAX_CAUSES = 10


class JobError(Exception):
    """A problem that the message explains in full, so no traceback is added."""


def load_function(job: Job) -> Callable[..., Any]:
    """Run the tool's source as a module, and return its function."""
    module = sys.modules[job.name] = ModuleType(job.name)
    module.__file__ = file = f"{job.name}.py"
    source = job.source.removeprefix("\ufeff")
    linecache.cache[file] = (len(source), None, [f"{line}\n" for line in source.split("\n")], file)
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    function: Callable[..., Any] | None = vars(module).get(job.name)
    if function is None or not inspect.isroutine(function):
        raise JobError(f"{file} defines no function named {job.name}")
    return function


def describe(job: Job, send: Send) -> object:
    """Return the function's JSON Schema and docstring."""
    function = load_function(job)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation is parameter.empty:
            raise JobError(f"parameter {name!r} has no type annotation")
    return {"parameters": Signature(function).schema(), "docstring": inspect.getdoc(function) or ""}


def call(job: Job, send: Send) -> object:
    """Call the function with the job's arguments, and return its result as JSON."""
    function = load_function(job)
    signature = Signature(function)
    try:
        inspect.signature(function).bind(**job.arguments)
        arguments = signature.bind(job.arguments)
    except (TypeError, ValueError, KeyError) as error:
        raise JobError(f"the arguments do not fit {job.name}: {error}") from error
    result = function(**arguments)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    return msgspec.Raw(encode(result, _absolute_if_written))


def _absolute_if_written(path: PurePath) -> str:
    """Make the path of what the tool wrote absolute, so that the host can tell it from text."""
    is_inside = path.parts and not path.is_absolute() and ".." not in path.parts
    return os.path.abspath(path) if is_inside and os.path.exists(path) else str(path)


def encode(result: object, path_to_text: Callable[[PurePath], str] = str) -> bytes:
    """Encode a value as JSON. Raises JobError if it has no JSON form."""
    try:
        return msgspec.json.encode(to_json(result, path_to_text))
    except (TypeError, ValueError, RecursionError) as error:
        raise JobError(f"the result is not JSON: {error}") from error


def explain_error(error: BaseException, job: Job) -> str:
    """Describe an exception, with the last line of the tool that it passed through."""
    if isinstance(error, JobError):
        return shorten(str(error))
    return shorten(error_summary(error)) + _location(error, f"{job.name}.py")


def http_status(error: BaseException) -> int | None:
    """Return the status of the HTTP client's error that this exception is, or was raised from.

    An exception that only arose while one was handled does not count: it may be the tool's bug.
    """
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        for module, name, attribute in _HTTP_ERRORS:
            if isinstance(cause, getattr(sys.modules.get(module), name, ())):
                with suppress(Exception):  # One that the tool built itself may hold anything.
                    return int(attrgetter(attribute)(cause))
        cause = getattr(cause, "__cause__", None)
    return None


def error_summary(error: BaseException) -> str:
    """Give an exception's type and message, and name any sandbox limit behind it."""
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
    """Cut a text to `limit` characters, and make it valid UTF-8."""
    cut = text if len(text) <= limit else text[:limit] + "…"
    return cut.encode(errors="backslashreplace").decode()


def last_line_in(error: BaseException, file: str) -> int | None:
    """Return the number of the last line of `file` that the exception passed through."""
    line = error.lineno if isinstance(error, SyntaxError) and error.filename == file else None
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_code.co_filename == file:
            line = entry.tb_lineno
        entry = entry.tb_next
    return line


def _location(error: BaseException, file: str) -> str:
    if not (line := last_line_in(error, file)):
        return ""
    return f"\n  at {file} line {line}: {shorten(linecache.getline(file, line).strip(), 200)}"
