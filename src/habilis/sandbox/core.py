"""Call, describe and test generated code in confined processes, and install its packages."""

import asyncio
import contextlib
import keyword
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from habilis.errors import SandboxUnavailable, ToolError, UsageError
from habilis.sandbox.execution import Execution, Listener, NeverStarted
from habilis.sandbox.folders import Scratch, Workspace
from habilis.sandbox.jobs import (
    Access,
    CaseResult,
    Description,
    Limits,
    Program,
    Progress,
    Report,
    TestMode,
)
from habilis.sandbox.preload import imports_of
from habilis.sandbox.worker.settings import Job
from habilis.sandbox.zygotes import Pool, ZygoteConfig
from habilis.text import Text

_NO_ACCESS = Access()
_DEFAULT_LIMITS = Limits()
_MAX_SOURCE_CHARACTERS = 1 << 20
_MAX_RUNNING = 32

# The worker interrupts a slow test itself, and can then say where it was.
_GRACE_SECONDS = 1


class Sandbox:
    """Runs generated code in confined processes, with `cache` for environments and scratch.

    It starts nothing until it is used, serves any thread or event loop, and need not be closed.
    """

    def __init__(self, cache: Path, limits: Limits = _DEFAULT_LIMITS) -> None:
        self._cache = cache.absolute()
        self.limits = limits  # For every run that is given no others.
        self._lock = threading.Lock()
        self._started: tuple[Pool, Callable[[], object]] | None = None
        self._slots = threading.Semaphore(_MAX_RUNNING)
        self._confinement = ""

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Make fresh folders for one call, and remove them on exit."""
        with self._pool().scratch.workspace() as workspace:
            yield workspace

    async def call(
        self,
        program: Program,
        arguments: dict[str, Any],
        workspace: Workspace,
        access: Access = _NO_ACCESS,
        limits: Limits | None = None,
    ) -> Any:
        """Call the tool, and return its result in JSON form.

        Raises ToolError, or Outage if a host was down.
        """
        limits = limits or self.limits
        job = _job("call", program, arguments=arguments, variables=dict(access.secrets))
        config = await self._zygote_config(program, limits, access)
        if config.networked:
            from habilis.sandbox.network import network_access

            async with network_access(job, access, workspace) as listener:
                return await self._run(job, config, workspace, limits, listener)
        try:
            return await self._run(job, config, workspace, limits, Listener())
        except ToolError as error:
            if not workspace.refused_hosts:
                raise
            refused = ", ".join(workspace.refused_hosts)
            raise type(error)(
                Text(
                    "the sandbox refused {refused}: no host is granted\n{error}",
                    refused=refused,
                    error=error,
                )
            ) from error

    async def describe(self, program: Program, limits: Limits | None = None) -> Description:
        """Read the function's schema and docstring.

        Raises ToolError if the file does not load or its function is not fully typed.
        """
        limits = limits or self.limits
        job = _job("describe", program)
        config = await self._zygote_config(program, limits)
        with self.workspace() as workspace:
            reply = await self._run(job, config, workspace, limits, Listener())
        try:
            return msgspec.convert(reply, Description)
        except msgspec.ValidationError as error:
            raise ToolError(
                Text("the tool's description cannot be read: {error}", error=error)
            ) from error

    async def test(
        self,
        program: Program,
        tests: str,
        *,
        mode: TestMode = "real",
        limits: Limits | None = None,
        stop_early: bool = False,
    ) -> Report:
        """Run `tests` under pytest, with no network and no secrets."""
        limits = limits or self.limits
        job = _job("test", program, tests=tests, constant=mode == "constant")
        job.stop_early = stop_early
        job.test_seconds = limits.test_seconds
        config = await self._zygote_config(program, limits, testing=True)
        builder = _ReportBuilder(limits.test_seconds)
        with self.workspace() as workspace:
            try:
                problem = await self._run(job, config, workspace, limits, builder)
            except SandboxUnavailable:
                raise
            except ToolError as error:
                problem = error
        return builder.report(str(problem), stop_early)

    async def lock(self, requirements: Sequence[str], progress: Progress) -> str:
        """Resolve and install the requirements, and return their lock.

        Raises PackageError, or Outage if the index is at fault.
        """
        from habilis.sandbox import packages

        if not requirements:
            return ""
        await self.check()
        lock = await packages.resolve(requirements, progress)
        await self.prepare(lock, progress)
        return lock

    async def prepare(self, lock: str, progress: Progress) -> None:
        """Build the lock's environment if it is missing."""
        if lock:
            await self._environment(lock, progress)

    async def check(self) -> str:
        """Run the self-test, and describe the confinement in force. Raises SandboxUnavailable."""
        if not self._confinement:
            config = await self._zygote_config(Program("", ""), _DEFAULT_LIMITS)
            with self.workspace() as workspace:
                try:
                    job = Job(kind="check")
                    found = await self._run(job, config, workspace, _DEFAULT_LIMITS, Listener())
                except NeverStarted as error:
                    raise SandboxUnavailable(
                        Text(
                            "{error}. Install Habilis again, on CPython 3.11 or later.", error=error
                        )
                    ) from error
            self._confinement = str(found)
        return self._confinement

    def close(self) -> None:
        """End every process and remove every workspace. Later use starts afresh."""
        with self._lock:
            started, self._started = self._started, None
        if started:
            started[1]()

    def _pool(self) -> Pool:
        if sys.platform not in ("linux", "darwin"):
            raise SandboxUnavailable(
                Text(
                    "Generated code cannot run here: there is no sandbox for {platform}. Use "
                    "Linux or macOS; on Windows, run Habilis inside WSL2.",
                    platform=sys.platform,
                )
            )
        with self._lock:
            if not self._started or self._started[0].is_inherited:
                try:
                    pool = Pool(Scratch(self._cache / "scratch"))
                except OSError as error:
                    raise SandboxUnavailable(
                        Text(
                            "Cannot create the folder in which tools run: {error}. Set "
                            "HABILIS_HOME to a folder that you can write.",
                            error=error,
                        )
                    ) from error
                self._started = pool, weakref.finalize(self, pool.close)
            return self._started[0]

    async def _environment(self, lock: str, progress: Progress) -> Path:
        from habilis.sandbox import packages

        folder = packages.location(self._cache / "environments", lock)
        if not folder.is_dir():
            await self.check()
            await packages.build(folder, lock, progress)
        return folder.resolve()

    async def _zygote_config(
        self, program: Program, limits: Limits, access: Access = _NO_ACCESS, testing: bool = False
    ) -> ZygoteConfig:
        if not all(0 < value < 1 << 40 for value in msgspec.structs.astuple(limits)):
            raise UsageError(Text("every limit must be a positive number: {limits}", limits=limits))
        extra: dict[str, Any] = {}
        if program.lock:
            folder = await self._environment(program.lock, lambda line: None)
            extra["environment"], extra["identity"] = str(folder), folder.stat().st_ino
            extra["packages"] = imports_of(program.source)[1]
            extra["grants"] = (access.hosts, access.internal_hosts, tuple(sorted(access.secrets)))
        if access.hosts or access.internal_hosts:
            from habilis.sandbox.network import ca_bundle

            extra["networked"] = True
            extra["certificates"] = ca_bundle()
        return ZygoteConfig(
            testing=testing, memory_mb=limits.memory_mb, disk_mb=limits.disk_mb, **extra
        )

    async def _run(
        self,
        job: Job,
        config: ZygoteConfig,
        workspace: Workspace,
        limits: Limits,
        listener: Listener,
    ) -> Any:
        async def attempt() -> Any:
            with self._pool().lease(config) as zygote:
                execution = Execution(zygote, workspace, limits, listener)
                return await execution.complete(job, imports_of(job.source)[0])

        # An asyncio semaphore would belong to one loop.
        while not self._slots.acquire(blocking=False):
            await asyncio.sleep(0.01)
        try:
            return await attempt()
        except NeverStarted:
            # Something may have killed the zygote or its spare worker while they were idle.
            return await attempt()
        finally:
            self._slots.release()


def _job(kind: str, program: Program, **details: Any) -> Job:
    if not program.name.isidentifier() or keyword.iskeyword(program.name):
        raise ToolError(
            Text("{tool!r} cannot be the name of a Python function", tool=program.name[:80])
        )
    job = Job(kind=kind, name=program.name, source=program.source, **details)
    if max(len(job.source), len(job.tests)) > _MAX_SOURCE_CHARACTERS:
        raise ToolError(
            Text(
                "a tool or test file may have at most {max_source_characters:,} characters",
                max_source_characters=_MAX_SOURCE_CHARACTERS,
            )
        )
    return job


class _ReportBuilder(Listener):
    """Builds a report from the messages of a test run, and ends a run that hangs."""

    def __init__(self, test_seconds: float) -> None:
        self._test_seconds = test_seconds
        self._cases: list[CaseResult] = []
        self._collected = 0
        self._running: str | None = None
        self._since: float | None = None

    def ready(self, descriptor: int | None) -> None:
        self._since = time.monotonic()

    def on_message(self, kind: str, body: Any) -> None:
        self._since = time.monotonic()
        if kind == "collected" and not self._collected:
            self._collected = msgspec.convert(body, int)
        elif kind == "started" and self._running is None:
            self._running = msgspec.convert(body, str)
        elif kind == "finished" and self._running is not None and isinstance(body, dict):
            self._cases.append(msgspec.convert(body | {"name": self._running}, CaseResult))
            self._running = None
        else:
            super().on_message(kind, body)

    def check(self) -> None:
        if self._since and time.monotonic() - self._since > self._test_seconds + _GRACE_SECONDS:
            seconds = self._test_seconds
            if self._running is None:
                raise ToolError(
                    Text(
                        "loading the tool and its tests was still running after {seconds:g} s",
                        seconds=seconds,
                    )
                )
            raise ToolError(Text("the test was still running after {seconds:g} s", seconds=seconds))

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
