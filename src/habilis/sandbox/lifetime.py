"""Make sure that child processes end when the Habilis process (the host) does."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def tied_to_host(target: int) -> Iterator[None]:
    """Have Linux kill a process, or the group -target, when this block or the host ends.

    The host holds both ends of a pipe, each set to send SIGKILL when the other closes. Unlike
    PR_SET_PDEATHSIG, this follows no thread and covers forks that do not cooperate.
    """
    ends = os.pipe()
    try:
        if sys.platform == "linux":
            import fcntl

            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, target)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        yield
    finally:
        for end in ends:
            os.close(end)


class ProcessGroup:
    """A group of processes that ends on `kill`, or when the host does, however it ends."""

    def __init__(self, group: int) -> None:
        self._group = group
        self._exit_stack = contextlib.ExitStack()
        self._exit_stack.enter_context(tied_to_host(-group))

    def kill(self, *, reaped: bool) -> None:
        """Kill the group. Once its leader is `reaped`, its number may belong to someone else."""
        if not reaped:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGKILL)
        self._exit_stack.close()
