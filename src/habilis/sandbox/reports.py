"""Build a report from what a worker says of its tests. What it leaves unsaid is no pass."""

import time
from typing import Any

import msgspec

from habilis.errors import ToolError
from habilis.sandbox.jobs import CaseResult, Report
from habilis.sandbox.running import Listener

# The worker interrupts a slow test itself, and can then say where it was.
_GRACE = 1


class Tally(Listener):
    def __init__(self, test_seconds: float) -> None:
        self._test_seconds = test_seconds
        self._cases: list[CaseResult] = []
        self._collected = 0
        self._running: str | None = None
        self._since: float | None = None

    def ready(self, descriptor: int | None) -> None:
        self._since = time.monotonic()

    def hear(self, kind: str, body: Any) -> None:
        self._since = time.monotonic()
        if kind == "collected" and not self._collected:
            self._collected = msgspec.convert(body, int)
        elif kind == "started" and self._running is None:
            self._running = msgspec.convert(body, str)
        elif kind == "finished" and self._running is not None and isinstance(body, dict):
            self._cases.append(msgspec.convert(body | {"name": self._running}, CaseResult))
            self._running = None
        else:
            super().hear(kind, body)

    def check(self) -> None:
        if self._since and time.monotonic() - self._since > self._test_seconds + _GRACE:
            what = "loading the tool and its tests" if self._running is None else "the test"
            raise ToolError(f"{what} was still running after {self._test_seconds:g} s")

    def report(self, error: str, stop_early: bool) -> Report:
        cases = list(self._cases)
        if self._running is not None:
            error = error or "the run ended in the middle of a test"
            cases.append(CaseResult(self._running, passed=False, message=error))
        stopped = stop_early and any(not case.passed for case in cases)
        if not error and not self._collected:
            error = "the test file has no tests"
        elif not error and not stopped and len(cases) != self._collected:
            error = f"only {len(cases)} of {self._collected} tests ran"
        return Report(tuple(cases), error)
