"""Compare agent runtimes against a loopback mock (Linux). Prints Markdown tables of medians.

    python run.py [--rounds 3] [--only cold,warm,load] [DRIVER[+OPTION...] ...]

Each driver has a venv under PEERBENCH_VENVS, or else the checkout's .cache/peers. Missing ones
are installed with uv, and Habilis afresh each time. `--install` upgrades them and stops.
The options `responses` and `messages` choose an API other than Chat Completions.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tables import Samples, against_targets, figures

HERE = Path(__file__).resolve().parent
PACKAGES = {
    "pydantic_ai": "pydantic-ai-slim[openai]",
    "openai_agents": "openai-agents",
    "langchain": "langchain langchain-openai",
    "agno": "agno openai anthropic",
    "smolagents": "smolagents[openai]",
    "strands": "strands-agents[openai]",
    "openai": "openai",
    "habilis": str(HERE.parents[1]),
}
QUIET = {  # workers get this and nothing else: no keys, no proxies, no telemetry
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_SDK_DISABLED": "true",
}
VENVS = Path(os.environ.get("PEERBENCH_VENVS") or HERE.parents[1] / ".cache/peers").resolve()
ON_EVERY_API = "agno", "habilis", "habilis+read_only"
SPECS = [name for name in PACKAGES if name not in ON_EVERY_API]
SPECS += [spec + api for api in ("", "+responses", "+messages") for spec in ON_EVERY_API]


def venv(spec: str) -> Path:
    return VENVS / spec.split("+")[0]


def install(name: str, packages: str) -> None:
    subprocess.run(
        ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, venv(name)], check=True
    )
    pip = ["uv", "pip", "install", "-qU", "--compile-bytecode", "-p", str(venv(name))]
    pip.append("--reinstall-package=habilis")
    subprocess.run([*pip, *packages.split()], check=True)


def footprint(spec: str) -> dict[str, float]:
    site = next(venv(spec).glob("lib/*/site-packages"))
    size = sum(f.stat().st_size for f in site.rglob("*") if f.is_file() and f.suffix != ".pyc")
    return {"W7 MB": size / 2**20, "W7 pkgs": len(list(site.glob("*.dist-info")))}


def measure(spec: str, workload: str, port: str) -> dict[str, float]:
    command = [str(venv(spec) / "bin/python"), str(HERE / "worker.py"), spec, workload, port]
    with tempfile.TemporaryDirectory(dir=venv(spec).parent) as home:  # on disk, so fsync is real
        env = QUIET | {"HOME": home, "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
        before, start = os.times(), time.perf_counter()
        done = subprocess.run(
            command, cwd=home, env=env, capture_output=True, text=True, timeout=300
        )
        wall, after = time.perf_counter() - start, os.times()
    if done.returncode:
        problem = f"{spec} {workload}: exit {done.returncode}: {done.stderr[-1500:]}"
        if workload == "check" or not done.stdout:
            raise RuntimeError(problem)
        print("crashed after its result:", problem, file=sys.stderr)
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    if workload == "cold":
        result |= {"W1 wall": wall * 1e3, "W1 cpu": (sum(after[2:4]) - sum(before[2:4])) * 1e3}
    return result


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("specs", nargs="*", default=SPECS)
    parser.add_argument("--install", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="cold,warm,load")
    parser.add_argument("--json", type=Path, help="also write every sample here")
    args = parser.parse_args()
    for name in dict.fromkeys(venv(spec).name for spec in args.specs):
        if args.install or name == "habilis" or not any(venv(name).glob("lib/*/*/*.dist-info")):
            install(name, PACKAGES[name])
    if args.install:
        return 0
    samples: Samples = {
        s: defaultdict(list, {k: [v] for k, v in footprint(s).items()}) for s in args.specs
    }
    with subprocess.Popen(
        [sys.executable, HERE / "mock.py"], stdout=subprocess.PIPE, text=True
    ) as mock:
        try:
            assert mock.stdout
            port = mock.stdout.readline().strip()
            for workload in ["check", *args.only.split(",") * args.rounds]:
                for spec in random.sample(args.specs, len(args.specs)):
                    for column, value in measure(spec, workload, port).items():
                        samples[spec][column].append(value)
                if args.json:
                    args.json.write_text(json.dumps(samples))
        finally:
            mock.terminate()
    ratios, met = against_targets(samples)
    print(figures(samples), ratios, sep="\n\n")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
