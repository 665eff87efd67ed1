"""Monty in a process of its own, stopping whenever the code needs something from outside."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import pydantic_monty as monty

from habilis.plans.values import ClockAndSeed, as_json
from habilis.sandbox.lifetime import tied_to_host

T = TypeVar("T")
MAX_SECONDS = 30  # Of computing: time spent in tools does not count.
MAX_MEMORY_MB = 256
MAX_PRINTED = 1_000_000
MAX_STOPS = 100_000


class Wanted(NamedTuple):
    """A call of a function that the code does not define. Without `args`, it is only named."""

    name: str
    args: list[Any] | None
    kwargs: dict[str, Any]
    line: int


class Finished(NamedTuple):
    value: Any


class Failed(NamedTuple):
    message: str
    line: int = 0


Stop = Wanted | Finished | Failed


def function_named(name: str) -> Callable[[], None]:
    """A value that stands for a tool. Monty keeps only its name."""

    def placeholder() -> None: ...

    placeholder.__name__ = name
    return placeholder


class Interpreter:
    """Drives the blocking client from a thread: the async one can abort Python as it exits."""

    def __init__(self, code: str, moment: ClockAndSeed) -> None:
        self._code, self._moment = code, moment
        self._encoded = code.encode()
        self._thread = ThreadPoolExecutor(1, "plan")
        self._stack = ExitStack()
        self._printed: list[str] = []
        self._room = MAX_PRINTED
        self._snapshot: Any = None
        self._worker: int | None = None
        self._abandoned = False

    @property
    def printed(self) -> str:
        return "".join(self._printed) + "\n[The rest of the output was cut]\n" * (self._room < 0)

    async def start(self, inputs: Mapping[str, Any]) -> Stop:
        return await self._in_thread(lambda: self._open(dict(inputs)))

    async def give(self, value: Any) -> Stop:
        if isinstance(self._snapshot, monty.NameLookupSnapshot):
            return await self._in_thread(lambda: self._snapshot.resume(value=value))
        return await self._in_thread(lambda: self._snapshot.resume({"return_value": value}))

    async def throw(self, error: Exception) -> Stop:
        if isinstance(self._snapshot, monty.NameLookupSnapshot):
            return await self._in_thread(self._snapshot.resume)
        return await self._in_thread(lambda: self._snapshot.resume({"exception": error}))

    async def close(self) -> None:
        closing = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))

    async def _in_thread(self, step: Callable[[], Any]) -> Stop:
        running = self._thread.submit(self._advance, step)
        try:
            return await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            self._abandoned = True
            if self._worker and not running.done():
                with suppress(ProcessLookupError):
                    os.kill(self._worker, signal.SIGKILL)
            raise

    def _open(self, inputs: dict[str, Any]) -> Any:
        tie = self._stack.enter_context(ExitStack())  # Undone last, since that kills the worker.
        pool = self._stack.enter_context(monty.Monty(min_processes=0, max_processes=1))
        checkout = pool.checkout(
            limits={
                "max_feed_duration_secs": MAX_SECONDS,
                "max_memory": MAX_MEMORY_MB * 2**20,
                "max_suspensions": MAX_STOPS,
            },
            os_policy={
                "datetime": datetime.fromisoformat(self._moment.now),
                "random_start": {"seed": self._moment.seed},
                "sleep": "call_host",
            },
        )
        session = self._stack.enter_context(checkout)
        self._worker = session.worker_pid
        if self._worker:
            tie.enter_context(tied_to_host(self._worker))
        code = "" if self._abandoned else self._code  # Cancelled before there was one to kill.
        return session.feed_start(code, inputs=inputs, print_callback=self._collect)

    def _collect(self, stream: str, text: str) -> None:
        if self._room > 0:
            self._printed.append(text[: self._room])
        self._room -= len(text)

    def _advance(self, step: Callable[[], Any]) -> Stop:
        try:
            self._snapshot = step()
            while (stop := self._read(self._snapshot)) is None:
                pass
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            frames = [each for each in error.traceback() if each.filename != "<string>"]
            return Failed(error.display("type-msg"), frames[-1].line if frames else 0)
        except monty.MontyCrashedError as error:
            kind = "TimeoutError" if error.timed_out else "The interpreter died"
            return Failed(f"{kind}: {error}")
        except monty.MontyError as error:
            return Failed(str(error))
        return stop

    def _read(self, snapshot: Any) -> Stop | None:
        """None if the snapshot could be answered here, and there is another."""
        if isinstance(snapshot, monty.MontyComplete):
            try:
                return Finished(as_json(snapshot.output))
            except (TypeError, ValueError) as error:
                return Failed(f"The plan ran to its end, but its last value is unusable: {error}")
        line = self._encoded.count(b"\n", 0, snapshot.position.start) + 1
        if isinstance(snapshot, monty.NameLookupSnapshot):
            return Wanted(snapshot.variable_name, None, {}, line)
        if not isinstance(snapshot, monty.FunctionSnapshot) or snapshot.allow_eager_await:
            return Failed("Tools are plain functions: call them without async or await.", line)
        name = snapshot.function_name
        if snapshot.is_os_function and name == "import":
            self._snapshot = snapshot.resume_not_handled()
        elif snapshot.is_os_function and name != "time.sleep":
            refusal = f"a plan has no files or environment ({name}). Give the path to a tool."
            self._snapshot = snapshot.resume({"exception": PermissionError(refusal)})
        else:
            try:
                args, kwargs = as_json([snapshot.args, snapshot.kwargs])
                return Wanted(name, args, kwargs, line)
            except (TypeError, ValueError) as error:
                unfit = TypeError(f"{name}() takes JSON values, dates and decimals: {error}")
                self._snapshot = snapshot.resume({"exception": unfit})
        return None
