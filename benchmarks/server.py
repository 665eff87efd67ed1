"""What `habilis serve` adds to a first token under load, and how fast its library page answers.

python benchmarks/server.py [--conversations 200] [--rate 25] [--tools 10000]

The model is a stand-in on loopback that starts at once, and shares this process with the clients.
So the whole wait for a first token is the server's doing, but for what the row without it shows.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from habilis.api import Runtime
from habilis.library import Origin, Verdict, Version
from habilis.settings import load_settings
from habilis.transcript import ToolSpec, Usage

TOKEN = "benchmark"
HEADERS = {"authorization": f"Bearer {TOKEN}"}
TURNS, REPLY_SECONDS = 4, 5
VERBS = ["convert", "parse", "total", "check", "round", "sort", "split", "merge", "count", "plot"]
NOUNS = ["invoice", "date", "ledger", "address", "recipe", "log", "price", "route", "name", "tax"]


def chunk(delta: dict, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def words(rate: int) -> list[str]:
    return [f"w{number} " for number in range(rate * REPLY_SECONDS)]


@asynccontextmanager
async def stand_in(rate: int):
    pieces = [chunk({"content": word}) for word in words(rate)]

    async def complete(request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        began = time.perf_counter()
        for number, piece in enumerate(pieces, 1):
            await response.write(piece)
            await asyncio.sleep(began + number / rate - time.perf_counter())
        await response.write(chunk({}, "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@asynccontextmanager
async def habilis(home: str, model: str):
    flags = [f"--home={home}", "--model=chat:stand-in", f"--base-url={model}/v1", "--port=0"]
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-m", "habilis", "serve", *flags],
        env=os.environ | {"HABILIS_TOKEN": TOKEN},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        url = (await process.stdout.readline()).split()[1].partition(b"/#")[0].decode()
        async with aiohttp.request("GET", url):  # It has started once it answers.
            pass
        yield url
    finally:
        process.terminate()
        await process.wait()


async def reply_to(http: aiohttp.ClientSession, url: str, messages: list) -> tuple[str, float]:
    """The text, and the milliseconds to its first token."""
    order = {"model": "habilis", "messages": messages, "stream": True}
    began, first, body = time.perf_counter(), 0.0, b""
    async with http.post(f"{url}/v1/chat/completions", json=order) as response:
        async for data in response.content.iter_any():
            body += data
            if not first and b"w0 " in body:
                first = time.perf_counter()
    chunks = [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]
    text = "".join(c["delta"].get("content", "") for e in chunks for c in e.get("choices", ()))
    return text, (first - began) * 1000


async def load(
    http, url: str, label: str, count: int, rate: int, spread: float, turns: int
) -> None:
    """Each starts within `spread` seconds, and asks again as soon as it is answered."""
    times, lost, chance = [], 0, random.Random(0)

    async def converse(number: int) -> None:
        nonlocal lost
        await asyncio.sleep(chance.uniform(0, spread))
        messages = []
        for turn in range(turns):
            messages.append({"role": "user", "content": f"{label} {number}: total invoice {turn}"})
            text, first = await reply_to(http, url, messages)
            messages.append({"role": "assistant", "content": text})
            lost += text != "".join(words(rate))
            if turn or turns == 1:  # By their second turns, all are streaming.
                times.append(first)

    await asyncio.gather(*map(converse, range(count)))
    print(f"  {label}: first token {figures(times)}; {lost} of {count * turns} replies lost")


def figures(times: list[float]) -> str:
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    return f"median {statistics.median(times):.1f} ms, p95 {p95:.1f} ms"


async def fill(home: str, size: int) -> None:
    """Each has 4 kB of code and tests, and ten calls in the past month."""
    library, now = Runtime(load_settings(home=home)).toolset, time.time()
    source = "def tool(value: int) -> int:\n" + "    value = value * 3 + len('some text')\n" * 50
    origin = Origin("forge", now, "", "writer", "examiner", Usage(2, 3000, 800))
    for number in range(size):
        verb, noun = VERBS[number % 10], NOUNS[number // 10 % 10]
        spec = ToolSpec(f"{verb}_{noun}_{number}", f"{verb} a {noun}.", {"type": "object"})
        await library.save(Version(spec=spec, source=source * 2, verdict=Verdict(8), origin=origin))
        for use in range(10):
            row = "default", spec.name, 1, "", now - (number + use * 3) % 30 * 86_400, 0.01, 1
            await library.database.write("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?, ?, 0)", row)


async def library_page(http: aiohttp.ClientSession, url: str) -> None:
    paths = "tools", "tools?page=100", "tools?q=total+invoice", "tools/convert_invoice_0", "usage"
    for path in paths:
        times = []
        for _ in range(31):
            began = time.perf_counter()
            async with http.get(f"{url}/api/{path}", raise_for_status=True) as response:
                await response.read()
            times.append((time.perf_counter() - began) * 1000)
        print(f"  /api/{path}: {figures(times[1:])}; the first took {times[0]:.0f} ms")


async def main(conversations: int, rate: int, tools: int) -> None:
    unlimited = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(headers=HEADERS, connector=unlimited) as http,
        stand_in(rate) as model,
    ):
        print(f"{conversations} conversations, {rate} tokens a second each, 100 tools")
        steady = conversations, rate, REPLY_SECONDS, TURNS
        await load(http, model, "without the server", *steady)
        with tempfile.TemporaryDirectory() as home:
            await fill(home, 100)
            async with habilis(home, model) as url:
                await load(http, url, "through the server", *steady)
                await load(http, url, "all in one instant", conversations, rate, 0, 1)
        if tools:
            print(f"{tools:,} tools")
            with tempfile.TemporaryDirectory() as home:
                await fill(home, tools)
                async with habilis(home, model) as url:
                    await library_page(http, url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"conversations": 200, "rate": 25, "tools": 10_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    asyncio.run(main(**vars(parser.parse_args())))
