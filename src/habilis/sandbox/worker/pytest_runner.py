"""Run a test file under pytest. Its source is never on disk, where the tool could read it."""

import ast
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from types import CodeType, ModuleType

import pytest
from _pytest.assertion.rewrite import rewrite_asserts

from habilis.sandbox.worker.observer import Observer
from habilis.sandbox.worker.settings import Job
from habilis.sandbox.worker.tool import (
    JobError,
    Send,
    error_summary,
    explain_error,
    last_line_in,
    load_function,
    shorten,
)

_UNUSED_PLUGINS = "cacheprovider stepwise doctest junitxml pastebin faulthandler debugging"
_OPTIONS = [
    *(
        "--disable-plugin-autoload",
        "--noconftest",
        "--capture=sys",
        "--tb=no",
        "--no-header",
        "-qq",
    ),
    *("-o", "verbosity_assertions=0", "-o", "truncation_limit_lines=20"),
    *(f"-pno:{name}" for name in _UNUSED_PLUGINS.split()),
]


def run_tests(job: Job, send: Send) -> str:
    """Run the job's tests. Return why the run did not reach its end, or an empty text."""
    file = Path(job.home, f"test_{job.name}.py")
    file.touch()
    plugin = _Plugin(job, send, file)
    # The observer's frames must not cost a recursive tool its depth.
    sys.setrecursionlimit(3000)
    signal.signal(signal.SIGALRM, plugin.interrupt)
    folders = [f"--rootdir={job.home}", f"--confcutdir={job.home}", f"--basetemp={job.home}/tmp"]
    pytest.main([*_OPTIONS, "-c", os.devnull, *folders, str(file)], plugins=[plugin])
    return plugin.problem


def warm_up(home: str) -> None:
    """Run pytest once in the zygote, so that no worker pays for its late imports."""
    source = "def rehearse(): return [1]"
    tests = "from rehearse import rehearse\ndef test(tmp_path): assert rehearse() == [2]"
    modules, path = {"rehearse", "test_rehearse"}, list(sys.path)
    with tempfile.TemporaryDirectory(dir=home) as folder, contextlib.chdir(folder):
        job = Job(
            kind="test", name="rehearse", source=source, tests=tests, work=folder, home=folder
        )
        run_tests(job, lambda kind, body: None)
    sys.path[:] = path
    for module in modules:
        del sys.modules[module]


class _Plugin:
    """The pytest plugin that reports each test to the host as it ends."""

    def __init__(self, job: Job, send: Send, file: Path) -> None:
        self.problem = ""
        self._job, self._send, self._file = job, send, file
        self._messages: list[str] = []
        self._passed = self._timed_out = self._in_setup = False
        self._code = self._compile()
        try:
            self._observer = Observer(load_function(job), job)
        except BaseException as error:
            raise JobError(f"the tool could not be loaded: {explain_error(error, job)}") from error
        setattr(sys.modules[job.name], job.name, self._observer.wrapped())

    def interrupt(self, *_: object) -> None:
        self._timed_out = True
        raise TimeLimit(f"the test was still running after {self._job.test_seconds:g} s")

    def _compile(self) -> CodeType:
        source, self._job.tests = self._job.tests.removeprefix("\ufeff"), ""
        try:
            tree = ast.parse(source, str(self._file))
            rewrite_asserts(tree, source.encode())
            return compile(tree, self._file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise JobError(self._not_collected(error)) from error

    def _not_collected(self, error: BaseException) -> str:
        line = last_line_in(error, str(self._file))
        place = f" (line {line})" if line else ""
        return f"the test file could not be collected{place}: {explain_error(error, self._job)}"

    def _import_tests(self) -> ModuleType:
        module = sys.modules[self._file.stem] = ModuleType(self._file.stem)
        module.__file__ = str(self._file)
        try:
            exec(self._code, vars(module))
        except BaseException as error:
            self.problem = self._not_collected(error)
            raise JobError(self.problem) from None
        return module

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> object:
        module = pytest.Module.from_parent(parent, path=module_path)
        vars(module)["_getobj"] = self._import_tests
        return module

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[object]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo and not self.problem:
            self.problem = self._not_collected(call.excinfo.value)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._send("collected", len(session.items))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if not isinstance(excinfo.value, pytest.Session.Interrupted):
            self.problem = f"the run was ended early by {explain_error(excinfo.value, self._job)}"

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.problem = f"pytest failed: {shorten(error_summary(excinfo.value))}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._send("started", shorten(item.nodeid.partition("::")[2], 200))
        self._messages, self._passed, self._in_setup = [], False, False
        self._observer.observations.clear()
        os.chdir(tempfile.mkdtemp(dir=self._job.work))
        outcome = yield
        problems = self._observer.violations + self._messages
        passed = self._passed and not problems and not self._timed_out
        message = "" if passed else next(iter(problems), "the test did not finish in time")
        result = {"passed": passed, "message": message, "in_setup": self._in_setup}
        self._send("finished", result | {"observations": self._observer.observations})
        self._observer.violations.clear()
        if self._timed_out:
            self.problem = "the run stopped at a test that ran out of time"
        if self._timed_out or (self._job.stop_early and not passed):
            item.session.shouldstop = "a test failed"
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        with _alarm(self._job.test_seconds):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[object]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and not self._messages:
            self._in_setup = self._is_in_setup(call.excinfo.value)
        if report.skipped or hasattr(report, "wasxfail"):
            self._messages.append("the test was skipped or expected to fail, which is no pass")
        elif report.failed:
            error = (
                call.excinfo.value if call.excinfo else JobError("the test was expected to fail")
            )
            self._messages.append(self._failure_message(error))
        elif report.when == "call":
            self._passed = True
        return report

    def _is_in_setup(self, error: BaseException) -> bool:
        """Whether the test's own code failed, in a way that no result of the tool caused.

        Once the tool has been called, most errors could come from reading a wrong result.
        """
        if self._observer.violations or last_line_in(error, f"{self._job.name}.py"):
            return False
        if self._observer.observations:
            return isinstance(error, NameError | ImportError | PermissionError)
        return not isinstance(error, AssertionError | pytest.fail.Exception)

    def _failure_message(self, error: BaseException) -> str:
        if isinstance(error, pytest.FixtureLookupError):
            return f"fixture {error.argname!r} not found"
        lines = (
            explain_error(error, self._job)
            .replace("AssertionError: assert", "assert", 1)
            .split("\n")
        )
        return "\n".join(
            line for line in lines if line.strip() not in ("", "Use -v to get more diff")
        )


class TimeLimit(BaseException):
    """Ends a slow test. It is not an Exception, so that a tool's own handlers let it through."""


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
