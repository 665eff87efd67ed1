"""The caller's functions that run before and after each tool call."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from habilis.conversion import to_json
from habilis.entries import CallFinished
from habilis.errors import CallRefused, HabilisError, UsageError
from habilis.text import Text
from habilis.values import as_text, is_same_json


class CallInfo(Struct, frozen=True):
    """A tool call, as `before_call` and `after_call` see it.

    `arguments` are JSON values that fit the tool's schema. `deps` is what the run was given.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    conversation: str
    deps: Any
    read_only: bool


NewArguments = Mapping[str, Any] | None
BeforeCall = Callable[[CallInfo], NewArguments | Awaitable[NewArguments]]
AfterCall = Callable[[CallInfo, CallFinished], CallFinished | Awaitable[CallFinished | None] | None]


class Hooks(NamedTuple):
    """Functions, sync or async, that see every call, those inside plans and routines included.

    `before_call` returns None or other arguments, or raises `CallRefused`. `after_call` returns
    None or `outcome.with_result(...)`. Any other exception ends the run and reaches its caller.
    """

    before_call: BeforeCall | None = None
    after_call: AfterCall | None = None


class HookFailed(HabilisError):
    """Carries a hook's exception out of the run, so that no tool or plan takes it for its own."""

    def __init__(self, hook: str, call: CallInfo, error: Exception) -> None:
        super().__init__(
            Text(
                "{hook} failed for {tool}: {kind}: {error}",
                hook=hook,
                tool=call.name,
                kind=type(error).__name__,
                error=error,
            )
        )
        self._error = error

    def original(self) -> Exception:
        """Return the hook's own exception, marked with the conversation to resume."""
        if isinstance(self._error, HabilisError):
            self._error.conversation = self.conversation
        self._error.add_note(f"This ended a run. Resume conversation {self.conversation} to go on.")
        return self._error


async def run_before(hook: BeforeCall, call: CallInfo) -> dict[str, Any] | None:
    """Return the arguments that the hook puts in place of the call's, if it changes them.

    Raises CallRefused if it refuses the call, and HookFailed if it fails.
    """
    shown = _with_own_arguments(call)
    try:
        returned = await _awaited(hook(shown))
        if not isinstance(returned, Mapping | None):
            raise UsageError(
                Text(
                    "before_call returned {returned}. Return None to go ahead or a dict of "
                    "arguments, or raise habilis.CallRefused.",
                    returned=repr(returned),
                )
            )
        arguments: dict[str, Any] = to_json(shown.arguments if returned is None else dict(returned))
        return None if is_same_json(arguments, call.arguments) else arguments
    except CallRefused:
        raise
    except Exception as error:
        raise HookFailed("before_call", call, error) from error


async def run_after(hook: AfterCall, call: CallInfo, outcome: CallFinished) -> CallFinished:
    """Return the outcome as the hook leaves it. Raises HookFailed.

    Only the result or the error's text can change: whether the call took effect is a fact.
    """
    call = _with_own_arguments(call)
    shown = replace(outcome, arguments=call.arguments, result=msgspec.to_builtins(outcome.result))
    try:
        returned = await _awaited(hook(call, shown))
        if not isinstance(returned, CallFinished | None):
            raise UsageError(
                Text(
                    "after_call returned a value of type {kind}. Return None, or "
                    "outcome.with_result(value) to replace the result.",
                    kind=type(returned).__name__,
                )
            )
        changed = returned or shown
        if outcome.error is not None:
            return replace(outcome, error=changed.error or outcome.error)
        result = to_json(changed.result)
        if is_same_json(result, outcome.result):
            return outcome
    except Exception as error:
        raise HookFailed("after_call", call, error) from error
    # A plan's answer goes straight to the user, so it must not keep what the hook took out.
    is_answer = outcome.answer is not None and outcome.answer == outcome.result
    return replace(outcome, result=result, answer=as_text(result) if is_answer else None)


def _with_own_arguments(call: CallInfo) -> CallInfo:
    """Copy the arguments, since the journal holds the original and a hook may change its own."""
    return replace(call, arguments=msgspec.to_builtins(call.arguments))


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
