"""The user's own Python functions as tools. They are trusted, and run in this process."""

import asyncio
import contextvars
import inspect
import logging
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypedDict, Unpack, overload

import msgspec

from habilis.conversion import Signature, to_json
from habilis.errors import ToolError, UsageError
from habilis.gate import CallContext, Tool
from habilis.text import Text
from habilis.tools.context import File, ToolContext, context_parameters
from habilis.tools.discovery import spec_from_docstring
from habilis.transcript import ToolSpec
from habilis.values import leaves, map_json

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
DEFAULT_TIMEOUT = 600
Function = Callable[..., Any]
log = logging.getLogger("habilis.tools")


class Options(TypedDict, total=False):
    """The options of `tool`."""

    name: str
    read_only: bool
    needs_approval: bool
    timeout: float | None


class FunctionTool(Tool):
    """A function or a method as a tool. It can still be called as before."""

    is_local = True  # Its author answers for that, by calling it read-only.

    def __init__(self, function: Function, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise UsageError(
                Text(
                    "A tool has no option {unknown}. It has {known}.",
                    unknown=", ".join(sorted(unknown)),
                    known=known,
                )
            )
        self.function = function
        self._options = options
        self.read_only = options.get("read_only", False)
        self.needs_approval = options.get("needs_approval", False)
        self.timeout = options.get("timeout", DEFAULT_TIMEOUT)
        self._is_async = inspect.iscoroutinefunction(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool":
        return FunctionTool(self.function.__get__(instance, owner), **self._options)

    @cached_property
    def spec(self) -> ToolSpec:  # type: ignore[override]
        if not NAME.fullmatch(name := self._name):
            raise UsageError(
                Text(
                    "Models do not accept the tool name {name!r}. Give it one of at most 64 ASCII "
                    "letters, digits, _ or - with habilis.tool(function, name=...).",
                    name=name,
                )
            )
        try:
            schema = self._signature.schema()
        except (TypeError, NameError) as error:
            raise UsageError(
                Text("Cannot make a tool of {name}: {error}", name=name, error=error)
            ) from error
        docstring = inspect.getdoc(getattr(self.function, "func", self.function))
        return spec_from_docstring(name, docstring or "", schema)

    @cached_property
    def _name(self) -> str:
        named = getattr(self.function, "func", self.function)
        return self._options.get("name") or str(getattr(named, "__name__", type(named).__name__))

    @cached_property
    def _context_parameters(self) -> list[inspect.Parameter]:
        return context_parameters(self.function)

    @cached_property
    def _signature(self) -> Signature:
        # What a partial has bound is the user's choice, not the model's.
        bound = self.function.keywords if isinstance(self.function, partial) else ()
        contexts = (parameter.name for parameter in self._context_parameters)
        return Signature(self.function, skip={*bound, *contexts})

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Any:
        value = await self.invoke(self.bind(arguments), context)
        return await self.as_result(value, context)

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Convert JSON arguments to the types that the function declares."""
        try:
            # A copy, since the journal holds the original and the function may change its own.
            return self._signature.bind(msgspec.to_builtins(arguments))
        except ValueError as error:
            raise ToolError(Text("Invalid {error}", error=error)) from error

    async def invoke(self, keywords: dict[str, Any], context: CallContext) -> Any:
        """Call the function, with a `ToolContext` where it asks for one, and return its value."""
        call = partial(self.function, **keywords)
        for parameter in self._context_parameters:
            given: ToolContext = ToolContext(context, self._name)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                call = partial(call, given)
            else:
                call = partial(call, **{parameter.name: given})
        try:
            value = call() if self._is_async else await in_own_thread(lambda: _drained(call()))
            if inspect.isawaitable(value):
                return _drained(await value)
            return [item async for item in value] if inspect.isasyncgen(value) else value
        except SystemExit as stop:
            raise ToolError(Text("The tool tried to exit ({code}).", code=stop.code)) from stop
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ToolError(Text("Something that the tool waited for was cancelled.")) from None
        except Exception as error:
            if not isinstance(error, ToolError):  # That one is a message meant for the model.
                log.warning("The tool %s failed in call %s.", self._name, context.id, exc_info=True)
            raise

    async def as_result(self, value: Any, context: CallContext) -> Any:
        """Convert the function's value to JSON, with each `File` saved and replaced by its path.

        A value with no JSON form becomes text: the function has run, and an error would invite
        running it again.
        """
        try:
            return _as_json(value)
        except (TypeError, ValueError, RecursionError):
            context.sent = True  # It has run, even if its files cannot be saved.
        with suppress(RecursionError):
            if any(isinstance(leaf, File) for leaf in leaves(value)):
                add_file = ToolContext(context, self._name).add_file

                def save(leaf: Any) -> Any:
                    return str(add_file(leaf)) if isinstance(leaf, File) else leaf

                value = await in_own_thread(partial(map_json, value, save))
                with suppress(TypeError, ValueError):
                    return _as_json(value)
        return str(value).encode(errors="backslashreplace").decode()


def _drained(value: Any) -> Any:
    """Read a generator to its end, since it has done nothing until then."""
    return list(value) if isinstance(value, Iterator) else value


def _as_json(value: Any) -> Any:
    plain = value if type(value) in (str, int, bool) else to_json(value)
    msgspec.json.encode(plain)  # Raises for half a surrogate pair, which could not be stored.
    return plain


@overload
def tool(function: Function, /, **options: Unpack[Options]) -> FunctionTool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Function], FunctionTool]: ...
def tool(function: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Give a function options, as a decorator or a call. A plain function needs none.

    `read_only` lets calls overlap and be repeated after a crash. `needs_approval` asks the
    user before each call. `timeout` is in seconds.
    """
    return FunctionTool(function, **options) if function else partial(FunctionTool, **options)


def as_tool(given: Tool | Function) -> Tool:
    """Wrap a function as a tool, unless it is one already."""
    if isinstance(given, Tool):
        return given
    if not callable(given):
        raise UsageError(Text("A tool must be a function, not {given}.", given=repr(given)))
    return FunctionTool(given)


def in_own_thread(call: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run `call` in a new daemon thread.

    A pool would let blocked tools starve the others, and would hold up the process's exit.
    """
    outcome: Future[Any] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except StopIteration as stop:  # A future cannot carry it, and would never finish.
                outcome.set_exception(RuntimeError(repr(stop)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return asyncio.wrap_future(outcome)
