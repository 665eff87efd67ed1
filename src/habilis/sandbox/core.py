"""The sandbox as the rest of Habilis sees it."""

import asyncio
import contextlib
import functools
import keyword
import re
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
from habilis.sandbox.worker.settings import Job
from habilis.sandbox.zygotes import Pool, ZygoteConfig

_NO_ACCESS, _USUAL_LIMITS = Access(), Limits()
_MAX_SOURCE, _MAX_RUNNING = 1 << 20, 32

_STATEMENT = re.compile(
    r"^[ \t]*(?:import[ \t]+([\w., \t]+)"
    r"|from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([\w,\s]*|[\w, \t]+))",
    re.MULTILINE | re.ASCII,
)
# Importing these does something, and zygotes are shared between tools.
_ACTIVE = {"antigravity", "this", "idlelib", "tkinter", "turtle", "turtledemo", "readline", "pip"}
_MOST, _LONGEST = 50, 80

# The worker interrupts a slow test itself, and can then say where it was.
_GRACE = 1


class Sandbox:
    """Runs generated code in confined processes, with `cache` for environments and scratch.

    It starts nothing until it is used, serves any thread or event loop, and need not be closed.
    """

    def __init__(self, cache: Path, limits: Limits = _USUAL_LIMITS) -> None:
        self._cache = cache.absolute()
        self.limits = limits  # For every run that is given no others.
        self._lock = threading.Lock()
        self._started: tuple[Pool, Callable[[], object]] | None = None
        self._places = threading.Semaphore(_MAX_RUNNING)
        self._confinement = ""

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """Fresh folders for one call, removed on exit."""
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
        """The tool's result in JSON form. Raises ToolError, or Outage if a host was down."""
        limits = limits or self.limits
        job = _job("call", program, arguments=arguments, variables=dict(access.secrets))
        profile = await self._profile(program, limits, access)
        if profile.networked:
            from habilis.sandbox.network import connected

            async with connected(job, access, workspace) as listener:
                return await self._run(job, profile, workspace, limits, listener)
        try:
            return await self._run(job, profile, workspace, limits, Listener())
        except ToolError as error:
            if not workspace.refused_hosts:
                raise
            refused = ", ".join(workspace.refused_hosts)
            raise type(error)(
                f"the sandbox refused {refused}: no host is granted\n{error}"
            ) from error

    async def describe(self, program: Program, limits: Limits | None = None) -> Description:
        """Raises ToolError if the file does not load or its function is not fully typed."""
        limits = limits or self.limits
        job = _job("describe", program)
        profile = await self._profile(program, limits)
        with self.workspace() as workspace:
            reply = await self._run(job, profile, workspace, limits, Listener())
        try:
            return msgspec.convert(reply, Description)
        except msgspec.ValidationError as error:
            raise ToolError(f"the tool's description cannot be read: {error}") from error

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
        job.stop_early, job.test_seconds = stop_early, limits.test_seconds
        profile = await self._profile(program, limits, testing=True)
        tally = ReportBuilder(limits.test_seconds)
        with self.workspace() as workspace:
            try:
                problem = await self._run(job, profile, workspace, limits, tally)
            except SandboxUnavailable:
                raise
            except ToolError as error:
                problem = error
        return tally.report(str(problem), stop_early)

    async def lock(self, requirements: Sequence[str], progress: Progress) -> str:
        """Resolve and install. Raises PackageError, or Outage if the index is at fault."""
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
        """One line on the confinement in force. Raises SandboxUnavailable."""
        if not self._confinement:
            profile = await self._profile(Program("", ""), _USUAL_LIMITS)
            with self.workspace() as workspace:
                try:
                    job = Job(kind="check")
                    found = await self._run(job, profile, workspace, _USUAL_LIMITS, Listener())
                except NeverStarted as error:
                    remedy = "Install Habilis again, on CPython 3.11 or later"
                    raise SandboxUnavailable(f"{error}. {remedy}.") from error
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
                f"Generated code cannot run here: there is no sandbox for {sys.platform}. "
                "Use Linux or macOS; on Windows, run Habilis inside WSL2."
            )
        with self._lock:
            if not self._started or self._started[0].is_inherited:
                try:
                    pool = Pool(Scratch(self._cache / "scratch"))
                except OSError as error:
                    remedy = "Set HABILIS_HOME to a folder that you can write"
                    raise SandboxUnavailable(f"No room for tools: {error}. {remedy}.") from error
                self._started = pool, weakref.finalize(self, pool.close)
            return self._started[0]

    async def _environment(self, lock: str, progress: Progress) -> Path:
        from habilis.sandbox import packages

        folder = packages.location(self._cache / "environments", lock)
        if not folder.is_dir():
            await self.check()
            await packages.build(folder, lock, progress)
        return folder.resolve()

    async def _profile(
        self, program: Program, limits: Limits, access: Access = _NO_ACCESS, testing: bool = False
    ) -> ZygoteConfig:
        if not all(0 < value < 1 << 40 for value in msgspec.structs.astuple(limits)):
            raise UsageError(f"every limit must be a positive number: {limits}")
        extra: dict[str, Any] = {}
        if program.lock:
            folder = await self._environment(program.lock, lambda line: None)
            extra["environment"], extra["identity"] = str(folder), folder.stat().st_ino
            extra["packages"] = imports_of(program.source)[1]
            extra["grants"] = (access.hosts, access.internal_hosts, tuple(sorted(access.secrets)))
        if access.hosts or access.internal_hosts:
            from habilis.sandbox.network import authorities

            extra["networked"], extra["certificates"] = True, authorities()
        return ZygoteConfig(
            testing=testing, memory_mb=limits.memory_mb, disk_mb=limits.disk_mb, **extra
        )

    async def _run(
        self,
        job: Job,
        profile: ZygoteConfig,
        workspace: Workspace,
        limits: Limits,
        listener: Listener,
    ) -> Any:
        async def attempt() -> Any:
            with self._pool().lease(profile) as zygote:
                run = Execution(zygote, workspace, limits, listener)
                return await run.complete(job, imports_of(job.source)[0])

        # An asyncio semaphore would belong to one loop.
        while not self._places.acquire(blocking=False):
            await asyncio.sleep(0.01)
        try:
            return await attempt()
        except NeverStarted:
            # Something may have killed the zygote or its spare worker while they were idle.
            return await attempt()
        finally:
            self._places.release()


def _job(kind: str, program: Program, **details: Any) -> Job:
    if not program.name.isidentifier() or keyword.iskeyword(program.name):
        raise ToolError(f"{program.name[:80]!r} cannot be the name of a Python function")
    job = Job(kind=kind, name=program.name, source=program.source, **details)
    if max(len(job.source), len(job.tests)) > _MAX_SOURCE:
        raise ToolError(f"a tool or test file may have at most {_MAX_SOURCE:,} characters")
    return job


@functools.lru_cache(maxsize=64)
def imports_of(source: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Modules of the standard library, and those of packages. A wrong guess only costs time."""
    names: list[str] = []
    for plain, parent, members in _STATEMENT.findall(source):
        listed = [
            each.split()[0] for each in (plain or members.lstrip("(")).split(",") if each.strip()
        ]
        names += [parent, *(f"{parent}.{each}" for each in listed)] if parent else listed
    if "strptime" in source:
        names.append("_strptime")
    if "async def" in source:
        names.append("asyncio")
    wanted = [name for name in dict.fromkeys(names) if _is_passive(name)][:_MOST]
    standard = tuple(name for name in wanted if name.partition(".")[0] in sys.stdlib_module_names)
    return standard, tuple(name for name in wanted if name not in standard)


def _is_passive(name: str) -> bool:
    return len(name) <= _LONGEST and "__" not in name and name.partition(".")[0] not in _ACTIVE


class ReportBuilder(Listener):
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
