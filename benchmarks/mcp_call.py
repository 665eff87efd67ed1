"""What `habilis mcp` adds to a call of a library tool.

    python benchmarks/mcp_call.py

The same sandboxed tool is called in this process, and through the official client and a
`habilis mcp` child, turn about. The difference includes the client's own work and the pipes.
The exit status is 1 if the target is missed.
"""

import asyncio
import statistics
import sys
import tempfile
import time

from mcp import Client, StdioServerParameters

from habilis import RunRequest
from habilis.api.runtime import Runtime, result_of
from habilis.settings import load_settings

TARGET_MS = 5
WARM_UP, CALLS = 30, 500
SOURCE = 'def double(n: int) -> int:\n    """Twice a number."""\n    return 2 * n\n'


async def measure(runtime: Runtime, client: Client) -> tuple[list[float], list[float]]:
    direct, served = [], []
    for n in range(WARM_UP + CALLS):
        began = time.perf_counter()
        result = await result_of(
            runtime.start(RunRequest(tool="double", arguments={"n": n}, by_user=False))
        )
        between = time.perf_counter()
        reply = await client.call_tool("use_tool", {"name": "double", "arguments": {"n": n}})
        served.append((time.perf_counter() - between) * 1000)
        direct.append((between - began) * 1000)
        assert result.calls[0].result == int(reply.content[0].text) == 2 * n
    return direct[WARM_UP:], served[WARM_UP:]


async def main(home: str) -> int:
    runtime = Runtime(load_settings(home=home))
    await result_of(
        runtime.start(
            RunRequest(
                tool="add_tool", arguments={"name": "double", "source": SOURCE}, by_user=True
            )
        )
    )
    arguments = ["-m", "habilis", "mcp", "--home", home]
    worst = 0.0
    for mode in ("auto", "legacy"):
        server = StdioServerParameters(command=sys.executable, args=arguments)
        async with Client(server, mode=mode) as client:
            revision, times = client.protocol_version, await measure(runtime, client)
        direct, served = map(statistics.median, times)
        direct_95, served_95 = (statistics.quantiles(each, n=20)[-1] for each in times)
        print(
            f"{revision}: adds {served - direct:.2f} ms (target: at most {TARGET_MS}). "
            f"Median of {CALLS}: {served:.2f} ms against {direct:.2f} direct; "
            f"p95: {served_95:.2f} against {direct_95:.2f}"
        )
        worst = max(worst, served - direct)
    return int(worst > TARGET_MS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(folder)))
