import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from habilis.testing import call


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills the worker with its host")
def test_a_busy_plan_dies_with_a_host_that_is_killed(served):
    served(call("run_plan", code="find_tools('x')\nwhile True:\n    pass"))
    command = [sys.executable, "-m", "habilis", "run", "spin"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as host:
        next(line for line in host.stderr if "✓ find_tools" in line)
        children = Path(f"/proc/{host.pid}/task").glob("*/children")
        [worker] = [pid for each in children for pid in each.read_text().split()]
        while Path(f"/proc/{worker}/stat").read_text().split()[13] in ("0", "1", "2"):
            os.sched_yield()  # Until it has spent some time in the loop.
        ended = os.pidfd_open(int(worker))
        host.kill()
    try:
        assert select.select([ended], [], [], 15)[0]
    finally:
        os.close(ended)
