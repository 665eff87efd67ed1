"""Running a plan's code against whatever answers its calls."""

import builtins
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from habilis.entries import CallFinished
from habilis.errors import ToolError
from habilis.gate import Tool
from habilis.gate.results import Diverged
from habilis.plans.values import ClockAndSeed
from habilis.text import Text, model_text
from habilis.values import as_text, clip, show_call

if TYPE_CHECKING:
    from habilis.plans.interpreter import Interpreter, Stop, Wanted


MAX_CODE = 50_000
MAX_ANSWER = 200_000
MAX_SLEEP = 600
HELPERS = ("answer", "result", "parallel", "ask_model", "use_tool")
Request = tuple[Tool, dict[str, Any]]
_PARALLEL = 'write parallel([(tool, {"parameter": value}), ...]), which gives a list of results'

MAX_LISTED = 12
NO_VALUE = "The plan ran to its end, with no answer and no last value."
_MODULES = "json, re, math, statistics, decimal, datetime, collections, itertools, csv, random"
_REMEDIES = {
    "ModuleNotFoundError": "Tools are already defined as functions, with no import. "
    f"Modules: {_MODULES}. For more, use a tool.",
    "NameError": "Call a tool by its bare name, or as use_tool(name, arguments). "
    "Import what comes from a module. Variables do not outlive a plan.",
    ".*cannot suspend": "A tool cannot be called inside key=, map() or filter(). "
    "Call it first, in a loop or a comprehension.",
    ".*object is not callable": "A variable may have taken the name of a tool, answer or result.",
    r".*(not (yet )?support|AttributeError: (module |type object )?'(datetime|decimal|sys))": (
        "Plans run a subset of Python, with no yield, del or custom exceptions and a smaller "
        "library. Write it more plainly."
    ),
    "(TimeoutError|MemoryError)": "A plan is glue. Leave heavy work to a tool.",
}


class Backend(Protocol):
    """Answers a plan's calls.

    ToolError from `result` or `ask_model` is the plan's to catch. From the others it ends it.
    """

    async def find(self, name: str) -> Tool | None: ...

    async def missing(self, name: str) -> str:
        """Say why `find` gave nothing."""

    async def call(self, requests: Sequence[Request]) -> list[CallFinished]:
        """Make the calls and return their outcomes, as far as the first failure at least."""

    def halting(self, call: CallFinished) -> CallFinished | None:
        """Return the failure, in or under that call, that the plan may not catch."""

    async def result(self, call_id: str) -> Any: ...

    async def ask_model(self, prompt: str, file: str | None, schema: Any) -> Any: ...

    async def sleep(self, seconds: float) -> None: ...

    def check_end(self) -> None:
        """Raises ToolError if a replay is ending with calls left over."""


class PlanOutcome(NamedTuple):
    """What a plan gave. With `answered`, `value` is the text for the user."""

    value: Any
    answered: bool = False


class _Answered(Exception):
    """Ends a plan that has called `answer`."""


class _Catchable(Exception):
    """Carries an exception into the plan's code."""


class Plan:
    """One run of a plan.

    After a failure, `calls` is what ran and `failed_calls` are those that led to it.
    """

    def __init__(self, code: str, backend: Backend, moment: ClockAndSeed) -> None:
        self._code, self._backend, self._moment = code, backend, moment
        self.calls: list[CallFinished] = []
        self.failed_calls: list[CallFinished] = []
        self._moved_on = False
        self._slept = 0.0

    async def run(
        self, values: Mapping[str, Any] | None = None, tools: Sequence[str] = ()
    ) -> PlanOutcome:
        """Run the code to its end. Raises ToolError.

        `values` are variables. Any of `tools` that is named as a built-in takes its place.
        """
        from habilis.plans.interpreter import Interpreter, function_named

        if len(self._code) > MAX_CODE:
            raise ToolError(
                Text(
                    "The code is over {max_code:,} characters. Pass data by its path.",
                    max_code=MAX_CODE,
                )
            )
        shadows = {name: function_named(name) for name in tools if hasattr(builtins, name)}
        interpreter = Interpreter(self._code, self._moment)
        try:
            outcome = await self._drive(interpreter, shadows | dict(values or {}))
        finally:
            await interpreter.close()
        self._backend.check_end()
        return outcome

    async def _drive(self, interpreter: "Interpreter", inputs: dict[str, Any]) -> PlanOutcome:
        from habilis.plans.interpreter import Failed, Wanted

        stop: Stop = await interpreter.start(inputs)
        while isinstance(stop, Wanted):
            try:
                value = await self._serve(stop)
            except _Answered as answered:
                return PlanOutcome(answered.args[0], answered=True)
            except _Catchable as caught:
                stop = await interpreter.throw(caught.args[0])
            except ToolError as error:
                self._clear_handled(str(error))
                raise ToolError(explain(str(error), stop.line, self._code)) from None
            else:
                stop = await interpreter.give(value)
        if isinstance(stop, Failed):
            self._clear_handled(stop.message)
            raise ToolError(explain(stop.message, stop.line, self._code))
        if printed := interpreter.printed:
            return PlanOutcome(printed + ("" if stop.value is None else as_text(stop.value)))
        return PlanOutcome(stop.value)

    def _clear_handled(self, message: str) -> None:
        """Forget a failure that the plan handled.

        A failure that was caught, with other calls made since, is part of the path taken.
        """
        if self.failed_calls and _failure(self.failed_calls[0]) not in message and self._moved_on:
            self.failed_calls = []

    async def _serve(self, wanted: "Wanted") -> Any:
        from habilis.plans.interpreter import function_named

        name, args, kwargs, _ = wanted
        if args is None:
            if name not in HELPERS:
                await self._tool(name)
            return function_named(name)
        if name in HELPERS or name == "time.sleep":
            return await _apply(getattr(self, f"_{name.rpartition('.')[2]}"), name, args, kwargs)
        [result] = await self._call([_request(await self._tool(name), args, kwargs)])
        return result

    async def _tool(self, name: Any) -> Tool:
        if not isinstance(name, str):
            raise _Catchable(TypeError("a tool is given as its function, or its name in quotes"))
        if tool := await self._backend.find(name):
            return tool
        raise _Catchable(NameError(await self._backend.missing(name)))

    async def _call(self, requests: Sequence[Request]) -> list[Any]:
        self._moved_on = True
        finished = await self._backend.call(requests)
        self.calls += finished
        if failed := [call for call in finished if call.error is not None]:
            self.failed_calls = failed
            self._moved_on = False
        for call in finished:
            if fatal := self._backend.halting(call):
                raise ToolError(
                    Text("{failure} The plan was stopped there.", failure=_failure(fatal))
                )
        if failed:
            raise _Catchable(RuntimeError(_failure(failed[0])))
        return [call.result for call in finished]

    async def _answer(self, text: Any) -> None:
        shown = text if isinstance(text, str) else as_text(text)
        if text is None or not shown.strip() or len(shown) > MAX_ANSWER:
            raise _Catchable(ValueError(f"answer() takes a text of 1 to {MAX_ANSWER:,} characters"))
        raise _Answered(shown)

    async def _use_tool(self, name: Any, arguments: Any = None, **named: Any) -> Any:
        if not isinstance(arguments, dict | None):
            raise _Catchable(TypeError("use_tool() takes a name and a dict of arguments"))
        [result] = await self._call([(await self._tool(name), (arguments or {}) | named)])
        return result

    async def _parallel(self, *calls: Any) -> list[Any]:
        listed = len(calls) == 1 and isinstance(calls[0], list) and not _is_call(calls[0])
        requests = []
        for call in calls[0] if listed else calls:
            if not _is_call(call) or call[0].startswith("<function"):
                raise _Catchable(TypeError(_PARALLEL))
            tool = await self._tool(call[0])
            args = call[1:]
            named = args.pop() if args and isinstance(args[-1], dict) else {}
            requests.append(_request(tool, args, named))
        return await self._call(requests)

    async def _result(self, id: Any) -> Any:
        return await _catchably(self._backend.result(str(id)))

    async def _ask_model(self, prompt: Any, file: Any = None, schema: Any = None) -> Any:
        if not isinstance(prompt, str) or not isinstance(file, str | None):
            raise _Catchable(TypeError("write ask_model(text, file=one_path, schema=json_schema)"))
        return await _catchably(self._backend.ask_model(prompt, file, schema))

    async def _sleep(self, seconds: float) -> None:
        self._slept += seconds
        if self._slept > MAX_SLEEP:
            raise ToolError(
                Text("A plan may sleep for {max_sleep} seconds in all.", max_sleep=MAX_SLEEP)
            )
        await self._backend.sleep(seconds)


def _is_call(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str)


def _failure(call: CallFinished) -> str:
    return f"{call.name} failed: {call.error_for_model}"


def _request(tool: Tool, args: list[Any], kwargs: dict[str, Any]) -> Request:
    names = list(tool.spec.parameters.get("properties", ()))
    positional = dict(zip(names, args, strict=False))
    if len(args) > len(names) or positional.keys() & kwargs.keys():
        signature = f"{tool.spec.name}({', '.join(names)})"
        raise _Catchable(TypeError(f"{signature} got too many arguments, or one of them twice"))
    return tool, positional | kwargs


async def _apply(
    helper: Callable[..., Awaitable[Any]], name: str, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    try:
        inspect.signature(helper).bind(*args, **kwargs)
    except TypeError as error:
        usage = f"{name}({', '.join(inspect.signature(helper).parameters)})"
        raise _Catchable(TypeError(f"{usage}: {error}")) from None
    return await helper(*args, **kwargs)


async def _catchably(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except Diverged:
        raise
    except ToolError as error:
        raise _Catchable(RuntimeError(model_text(error.text))) from None


def explain(message: str, line: int, code: str) -> str:
    """Add the failing line, and a remedy if one is known, to an error message."""
    lines = code.split("\n")
    where = [f"Line {line}: {clip(lines[line - 1].strip(), 200)}"] if 0 < line <= len(lines) else []
    remedies = [text for pattern, text in _REMEDIES.items() if re.match(pattern, message[:300])]
    return "\n".join([*where, clip(message, 3000), *remedies[:1]])


def already_ran(calls: Sequence[CallFinished]) -> str:
    """Tell the model which calls have finished, so that it does not repeat them."""
    done = [call for call in calls if call.error is None]
    if not done:
        return "No call had finished."
    lines = [
        f"{call.id} {clip(show_call(call.name, call.arguments), 120)} "
        f"→ {clip(as_text(call.result), 160)}"
        for call in done[-MAX_LISTED:]
    ]
    if earlier := done[:-MAX_LISTED]:
        names = ", ".join(dict.fromkeys(call.name for call in earlier))
        lines.insert(0, f"{len(earlier):,} calls of {names}, from {earlier[0].id}, and then:")
    return "\n".join(['Already ran, so do not repeat (result("id") gives the value):', *lines])
