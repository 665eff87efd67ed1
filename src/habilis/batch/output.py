"""A batch's results as a file: CSV for a spreadsheet, or JSON Lines."""

import csv
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import msgspec

from habilis.batch.rows import Table
from habilis.batch.runner import RowOutcome
from habilis.errors import UsageError
from habilis.filesystem import atomic_write
from habilis.text import Text
from habilis.values import as_text

SUFFIXES = (".csv", ".jsonl")
_ADDED = ("status", "result", "error", "artifacts", "conversation", "note")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-[\d.,]+([eE][+-]?\d+)?")


def as_record(outcome: RowOutcome) -> dict[str, Any]:
    added = {field: getattr(outcome, field) for field in _ADDED}
    return {"line": outcome.row.line, "input": outcome.row.values} | added


def check_output(path: Path, source: Path | None) -> None:
    """Before any row is paid for."""
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(Text("The output's name must end in .csv or .jsonl."))
    if source and path.exists() and source.exists() and path.samefile(source):
        raise UsageError(Text("The output would replace the input. Choose another name."))
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(
            Text("Cannot write {path}. Check that its folder exists and is yours.", path=path)
        )


def check_not_named(output: Path, table: Table) -> None:
    """Refuse an output that would replace a file which one of the table's cells names."""
    cells = (cell for row in table.rows for cell in row.values.values() if isinstance(cell, str))
    for cell in cells:
        if cell.endswith(output.name):
            is_output(cell, output)


def is_output(file: str, output: Path | None) -> bool:
    """Whether a file is where the results go, by `--output` or by a redirect of standard output.

    Raises UsageError if `output` would replace it and it holds anything but a batch's results.
    """
    with suppress(OSError, ValueError):
        if output is None:
            return os.path.samestat(os.stat(file), os.fstat(sys.stdout.fileno()))
        if output.samefile(file):
            with output.open("rb") as opened:
                first = opened.readline(2**16)
            if first and not _is_own_header(first):
                raise UsageError(
                    Text(
                        "The output would replace the input {file}. Choose another name.", file=file
                    )
                )
            return True
    return False


def _is_own_header(line: bytes) -> bool:
    """Whether a line is the first of a file of results, in JSON Lines or in CSV."""
    columns = line.replace(b"batch ", b"")
    return line.startswith(b'{"line":') or b"status,result,error,artifacts,conversation" in columns


def write_results(path: Path, columns: Sequence[str], outcomes: Sequence[RowOutcome]) -> None:
    """Write the results, whole or not at all. A file that is replaced keeps its mode."""
    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # Excel needs the byte order mark.
    try:
        with (
            atomic_write(path.resolve()) as draft,
            draft.open("w", encoding=encoding, newline="") as file,
        ):
            if is_csv:
                _write_csv(file, columns, outcomes)
            else:
                file.write(msgspec.json.Encoder().encode_lines(map(as_record, outcomes)).decode())
    except OSError as error:
        raise UsageError(
            Text(
                "Cannot write {path}: {reason}. The results are kept: run the batch again.",
                path=path,
                reason=error.strerror,
            )
        ) from error


def _write_csv(file: TextIO, columns: Sequence[str], outcomes: Sequence[RowOutcome]) -> None:
    writer = csv.writer(file)
    added = [f"batch {name}" if name in columns else name for name in _ADDED]
    writer.writerow(map(_cell, [*columns, *added]))
    for outcome in outcomes:
        record = as_record(outcome) | {"artifacts": "\n".join(outcome.artifacts)}
        given = (outcome.row.values.get(column) for column in columns)
        writer.writerow(map(_cell, [*given, *(record[name] for name in _ADDED)]))


def _cell(value: Any) -> str:
    """Format a CSV cell. An apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value in (None, "") else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
