"""Tie a group of processes to the host's life."""

import contextlib
import os
import signal
import sys


class Lifeline:
    """On Linux the kernel kills the group when the host ends, however it ends.

    The host holds both ends of a pipe, each set to send SIGKILL when the other closes. Unlike
    PR_SET_PDEATHSIG, this follows no thread and covers forks that do not cooperate.
    """

    def __init__(self, group: int) -> None:
        import fcntl

        self._group = group
        self._ends = os.pipe()
        if sys.platform == "linux":
            for end in self._ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def cut(self, *, reaped: bool) -> None:
        """Once its leader is `reaped`, the group's number may belong to someone else."""
        if not reaped:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGKILL)
        for end in self._ends:
            os.close(end)
