"""The results file: one line of JSON for each job that a system has run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    """Calls and tokens include builds. `prefix_calls` each began with `prefix_tokens`."""

    answer: str = ""
    error: str | None = None
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    prefix_tokens: int = 0
    prefix_calls: int = 0
    build_tokens: int = 0
    built: list[str] = field(default_factory=list)
    used: list[str] = field(default_factory=list)
    conversation: str = ""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def count(self, input_tokens: int, output_tokens: int, *, with_prefix: bool) -> None:
        self.model_calls += 1
        self.prefix_calls += with_prefix
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens


@dataclass(kw_only=True)
class Row(Outcome):
    system: str
    model: str
    seed: int
    family: str
    instance: int
    expected: list[str]
    correct: bool
    seconds: float = 0


def estimate_tokens(value: object) -> int:
    """No API says how many of a request's tokens were its prefix."""
    return len(json.dumps(value, ensure_ascii=False).encode()) // 4


def load(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            rows += [Row(**json.loads(line))] if line.strip() else []
        except (TypeError, ValueError) as error:
            raise SystemExit(f"Line {number} of {path} is not a result: {error}") from None
    return rows


def append(path: Path, row: Row) -> None:
    # One unbuffered write, so that two systems can run into the same file at once.
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(asdict(row), ensure_ascii=False).encode() + b"\n")
