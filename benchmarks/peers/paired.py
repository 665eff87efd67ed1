"""Compare this checkout's CPU time with another's, in alternating runs (Linux).

    git worktree add /tmp/old COMMIT && .venv/bin/python benchmarks/peers/paired.py /tmp/old

Both use this interpreter and its packages. Each figure is a median, in milliseconds.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOL = 'def double(n: int) -> int:\n    """Twice a number."""\n    return 2 * n\n'


def python(checkout: Path, home: Path, *arguments: object) -> tuple[float, str]:
    """Run Python on a checkout's source, and return its CPU time and its output."""
    env = {"HOME": str(home), "PYTHONPATH": str(checkout / "src")}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=home, env=env, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (sum(after[:2]) - sum(before[:2])) * 1e3, output


def prepare(checkout: Path, home: Path) -> None:
    home.mkdir()
    (home / "double.py").write_text(TOOL)
    python(checkout, home, "-m", "compileall", "-q", checkout / "src")
    python(checkout, home, "-m", "habilis", "tools", "add", "double.py")


def measure(checkout: Path, home: Path, port: str) -> dict[str, float]:
    call = "-m", "habilis", "tools", "run", "double", "--args", '{"n": 4}'
    with tempfile.TemporaryDirectory(dir=home.parent) as empty:
        worker = checkout, Path(empty), HERE / "worker.py", "habilis"
        cold, _ = python(*worker, "cold", port)
        warm = json.loads(python(*worker, "warm", port)[1])
    return {
        "Cold start": cold,
        "A step": warm["W2 ms"],
        "A step, in a run of 100": warm["W4 ms"],
        "`tools run`": python(checkout, home, *call)[0],
        "`--help`": python(checkout, home, "-m", "habilis", "--help")[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    checkouts = {"this": HERE.parents[1], "other": options.other.resolve()}
    samples = defaultdict(lambda: defaultdict(list))
    mock = subprocess.Popen([sys.executable, HERE / "mock.py"], stdout=subprocess.PIPE, text=True)
    with mock, tempfile.TemporaryDirectory() as folder:
        try:
            port = mock.stdout.readline().strip()
            for name, checkout in checkouts.items():
                prepare(checkout, Path(folder, name))
            for number in range(options.rounds):
                for name in sorted(checkouts, reverse=bool(number % 2)):
                    for row, value in measure(checkouts[name], Path(folder, name), port).items():
                        samples[row][name].append(value)
        finally:
            mock.terminate()
    print("| CPU, ms | This checkout | The other | Ratio |\n|---|---|---|---|")
    for row, values in samples.items():
        this, other = (statistics.median(values[name]) for name in checkouts)
        print(f"| {row} | {this:.3g} | {other:.3g} | {this / other:.2f} |")


if __name__ == "__main__":
    main()
