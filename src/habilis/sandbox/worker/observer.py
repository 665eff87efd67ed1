"""Wrap the tool under test, to record each call and check that its result is plain JSON data."""

import codecs
import contextlib
import copy
import dataclasses
import functools
import inspect
import reprlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from habilis.sandbox.worker.settings import Job
from habilis.sandbox.worker.tool import JobError, encode, error_summary, explain_error, shorten

_KEPT_CALLS, _ARGUMENT_BYTES, _SHOWN_CHARACTERS, _FILE_BYTES = 20, 4096, 500, 400
_TEXT_BYTES = 1000

_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = _short_repr.maxlong = _SHOWN_CHARACTERS
_short_repr.maxlist = _short_repr.maxtuple = _short_repr.maxdict = _short_repr.maxset = 30


class Observer:
    """Records the calls that tests make to a tool.

    `violations` fail the test whatever it catches, so `pytest.raises` cannot excuse them.
    """

    def __init__(self, function: Callable[..., Any], job: Job) -> None:
        self.observations: list[dict[str, Any]] = []
        self.violations: list[str] = []
        self._function, self._job = function, job
        self._signature = inspect.signature(function)
        self._first_result: list[Any] = []
        self._thread = threading.local()

    def wrapped(self) -> Callable[..., Any]:
        """Return the function that tests call. A tool's calls to itself are not recorded."""
        function = self._function

        def plain(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread, "inside", False):
                return function(*args, **kwargs)
            with self._watch(args, kwargs) as result:
                if not result:
                    result.append(function(*args, **kwargs))
            return result[0]

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread, "inside", False):
                return await function(*args, **kwargs)
            with self._watch(args, kwargs) as result:
                if not result:
                    result.append(await function(*args, **kwargs))
            return result[0]

        return functools.wraps(function)(
            awaited if inspect.iscoroutinefunction(function) else plain
        )

    @contextlib.contextmanager
    def _watch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[list[Any]]:
        """Record one call, and yield a list for its result.

        In constant mode the list already holds the first result.
        """
        record = self._begin(args, kwargs)
        result = copy.deepcopy(self._first_result)
        self._thread.inside = True
        try:
            yield result
        except BaseException as error:
            record(f"raised {shorten(error_summary(error), _SHOWN_CHARACTERS)}", True)
            if isinstance(error, pytest.exit.Exception) or not isinstance(error, Exception):
                self.violations.append(explain_error(error, self._job))
            raise
        finally:
            self._thread.inside = False
        record(f"returned {_show(result[0])}", False)
        self._check(result[0])
        if self._job.constant and not self._first_result:
            self._first_result = copy.deepcopy(result)

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[str, bool], None]:
        """Note the arguments before the tool can change them. Return the outcome's recorder."""
        if len(self.observations) >= _KEPT_CALLS:
            # The last call is the likeliest to have failed, so it takes the last place.
            self.observations.pop()
        try:
            named = dict(self._signature.bind_partial(*args, **kwargs).arguments)
        except TypeError:
            named = {str(index): value for index, value in enumerate(args)} | kwargs
        arguments = {name: _json_argument(value) for name, value in named.items()}
        listed = ", ".join(f"{name}={_show(value)}" for name, value in named.items())
        call = f"{self._job.name}({shorten(listed)})"
        files = "".join(_file_preview(value) for value in named.values())
        texts = {name: text for name, value in named.items() if (text := _short_file_text(value))}

        def record(outcome: str, raised: bool) -> None:
            shown = f"{call} {outcome}{shorten(files)}"
            self.observations.append(
                {"arguments": arguments, "shown": shown, "raised": raised, "texts": texts}
            )

        return record

    def _check(self, result: object) -> None:
        try:
            encode(result)
            _require_plain_equality(result, f"{self._job.name}.py")
        except JobError as error:
            self.violations.append(str(error))
            raise


def _require_plain_equality(value: Any, tool_file: str) -> None:
    """Refuse a result with its own `==`.

    A subclass of dict or a dataclass has a JSON form, yet can claim to equal anything.
    """
    if value is None or type(value) in (str, int, float, bool) or type(value).__module__ == "numpy":
        return
    code = getattr(type(value).__eq__, "__code__", None)
    if (code and code.co_filename == tool_file) or value == object():
        raise JobError(f"the result is not plain data: {type(value).__name__} defines its own ==")
    for part in _parts(value):
        _require_plain_equality(part, tool_file)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []


def _json_argument(value: object) -> object:
    """Return an argument as JSON, or the start of its repr if it is too large or has none."""
    with contextlib.suppress(JobError):
        if len(encoded := encode(value)) <= _ARGUMENT_BYTES:
            return msgspec.Raw(encoded)
    return _show(value)


def _show(value: object) -> str:
    if isinstance(value, Path):
        return shorten(f"Path({value.name!r})")
    try:
        return shorten(_short_repr.repr(value), _SHOWN_CHARACTERS)
    except ValueError:
        return f"<a very large {type(value).__name__}>"


def _short_file_text(value: object) -> str:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(value, Path) and value.is_file() and value.stat().st_size <= _TEXT_BYTES:
            return value.read_bytes().decode()
    return ""


def _file_preview(value: object) -> str:
    if not isinstance(value, Path) and not (isinstance(value, str) and value.startswith("/")):
        return ""
    try:
        with open(value, "rb") as file:
            start = file.read(_FILE_BYTES)
    except (OSError, ValueError):
        return ""
    for encoding in ("utf-8", "cp932"):
        with contextlib.suppress(UnicodeDecodeError):
            text = codecs.getincrementaldecoder(encoding)().decode(start)
            return f"\n  {Path(value).name} ({encoding}) begins {text!r}"
    return f"\n  {Path(value).name} begins {start[:100]!r}"
