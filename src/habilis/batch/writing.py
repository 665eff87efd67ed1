"""A batch's results as a file: CSV for a spreadsheet, or JSON Lines."""

import csv
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec

from habilis.batch.running import Outcome
from habilis.errors import UsageError
from habilis.gate.results import as_text

SUFFIXES = (".csv", ".jsonl")
_ADDED = ("status", "result", "error", "artifacts", "conversation")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-[\d.,]+([eE][+-]?\d+)?")


def as_record(outcome: Outcome) -> dict[str, Any]:
    added = {field: getattr(outcome, field) for field in _ADDED}
    return {"line": outcome.row.line, "input": outcome.row.values} | added


def check_output(path: Path, source: Path | None) -> None:
    """Before any row is paid for."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"The output's name must end in {' or '.join(SUFFIXES)}.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise UsageError("The output would replace the input. Choose another name.")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"Cannot write {path}. Check that its folder exists and is yours.")


def write_results(path: Path, columns: Sequence[str], outcomes: Sequence[Outcome]) -> None:
    """Whole or not at all. Excel reads UTF-8 only after a byte order mark."""
    is_csv = path.suffix.lower() == ".csv"
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=path.resolve().parent) as folder:
            draft = Path(folder, path.name)
            with draft.open("w", encoding="utf-8-sig" if is_csv else "utf-8", newline="") as file:
                if is_csv:
                    _write_csv(file, columns, outcomes)
                else:
                    file.write(
                        msgspec.json.Encoder().encode_lines(map(as_record, outcomes)).decode()
                    )
            draft.replace(path.resolve())
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. The results are kept: run the batch again."
        ) from error


def _write_csv(file: TextIO, columns: Sequence[str], outcomes: Sequence[Outcome]) -> None:
    writer = csv.writer(file)
    added = [f"batch {name}" if name in columns else name for name in _ADDED]
    writer.writerow(map(_cell, [*columns, *added]))
    for outcome in outcomes:
        record = as_record(outcome) | {"artifacts": "\n".join(outcome.artifacts)}
        given = (outcome.row.values.get(column) for column in columns)
        writer.writerow(map(_cell, [*given, *(record[name] for name in _ADDED)]))


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value in (None, "") else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
