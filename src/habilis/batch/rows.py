"""A batch's input: the rows of a table or of JSON Lines, or the files that match a pattern."""

import csv
import glob
import io
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from habilis import tables
from habilis.arguments import parse
from habilis.errors import ToolError, UsageError
from habilis.literals import as_written, decode_exact
from habilis.text import Text

MAX_MB = 64
MAX_ROWS = 200_000
HEADER_WITHIN = 30
MAX_COLUMNS = 1000
FILE = "file"
_ENOUGH_TO_REFUSE = MAX_ROWS + HEADER_WITHIN + 1


class Row(NamedTuple):
    """One row, which starts at `line`. One with a `problem` is reported, and not run.

    Its values may hold the literals of numbers (see `habilis.literals`).
    """

    line: int
    values: dict[str, Any]
    problem: str = ""


class Table(NamedTuple):
    """A batch's input, which `source` identifies. Values are all text unless `typed`."""

    source: str
    columns: list[str]
    rows: list[Row]
    typed: bool = False
    notes: tuple[str, ...] = ()


def column_key(column: str) -> str:
    """Normalise a column's name, so that `Unit price` and `ＵＮＩＴ-ＰＲＩＣＥ` match."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", column).strip().casefold())


def files_matching(pattern: str, skip: Callable[[str], bool] = lambda _: False) -> Table:
    """Make a table with a row for each file that matches, but for those to `skip`."""
    pattern = os.path.expanduser(pattern)
    matches = glob.iglob(pattern, recursive=True)
    found = (path for path in matches if os.path.isfile(path) and not skip(path))
    rows = [
        Row(number, {FILE: path}) if _is_text(path) else _misnamed(number, path)
        for number, path in enumerate(sorted(itertools.islice(found, MAX_ROWS + 1)), 1)
    ]
    return _checked(
        Table(os.path.abspath(pattern), [FILE], rows),
        Text("No file matches {pattern}.", pattern=pattern),
    )


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """Read a file of rows. Its header is the first row that has the `wanted` columns."""
    if not path.is_file():
        raise UsageError(Text("There is no file {path}.", path=path))
    if path.stat().st_size > MAX_MB * 2**20:
        raise UsageError(Text("{path} is over {max_mb} MB. Split it.", path=path, max_mb=MAX_MB))
    if path.suffix.lower() in tables.WORKBOOKS:
        table = _with_header(path, _sheet(path), wanted)
    elif (read := tables.read_text(path, MAX_MB * 2**20)) is None:
        raise UsageError(
            Text(
                "{path} is not text, or has NUL bytes. Save it as CSV, .xlsx or JSON Lines.",
                path=path,
            )
        )
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json") or read.text.startswith("{"):
        table = _json_lines(path, read.text)
    else:
        records = _records(read.text, _separator(read.text, wanted))
        table = _with_header(path, list(itertools.islice(records, _ENOUGH_TO_REFUSE)), wanted)
    return _checked(table, Text("{path} has no rows.", path=path))


class _Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str = ""


def _checked(table: Table, if_empty: Text) -> Table:
    if not table.rows:
        raise UsageError(if_empty)
    if len(table.rows) > MAX_ROWS:
        raise UsageError(
            Text("A batch has {max_rows:,} rows at most. Split it.", max_rows=MAX_ROWS)
        )
    return table


def _is_text(path: str) -> bool:
    return path.encode(errors="replace").decode() == path


def _misnamed(number: int, path: str) -> Row:
    return Row(number, {FILE: path.encode(errors="replace").decode()}, "Its name is not UTF-8.")


def _json_lines(path: Path, text: str) -> Table:
    if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
        raise UsageError(
            Text("{path} is not JSON Lines, which has one whole object on each line.", path=path)
        )
    lines = enumerate(io.StringIO(text, newline=None), 1)
    filled = (_json_row(number, line) for number, line in lines if line.strip())
    rows = list(itertools.islice(filled, _ENOUGH_TO_REFUSE))
    columns = dict.fromkeys(key for row in rows for key in row.values)
    return Table(str(path.resolve()), list(columns), rows, typed=True)


def _json_row(number: int, line: str) -> Row:
    try:
        values = msgspec.convert(decode_exact(line), dict[str, Any])
        return Row(number, as_written(parse(values)))
    except (msgspec.DecodeError, RecursionError, ToolError) as error:
        return Row(number, {}, f"Not a usable JSON object ({error}): {line.strip()[:200]}")


def _sheet(path: Path) -> list[_Record]:
    sheets = tables.read_workbook(path, _ENOUGH_TO_REFUSE)
    filled = [sheet for sheet in sheets if any(map(any, sheet.rows))]
    if len(filled) > 1:
        raise UsageError(
            Text("{path} has several sheets. Save the one that you mean as CSV.", path=path)
        )
    rows = filled[0].rows if filled else []
    return [_Record(line, cells) for line, cells in enumerate(rows, 1) if "".join(cells).strip()]


def _separator(text: str, wanted: Collection[str]) -> str:
    if declared := re.match(r'"?sep=(.)"?\s*[\r\n]', text):
        return declared[1]
    widths = {
        separator: len(header.cells)
        for separator in tables.SEPARATORS
        for header in itertools.islice(_records(text[: 2**18], separator), HEADER_WITHIN)
        if wanted and _has(header, wanted)
    }
    if widths:
        return max(widths, key=lambda separator: widths[separator])
    likeliest = tables.separator_of(text, named_as_table=True) or ","
    in_first_line = likeliest in text.lstrip().partition("\n")[0]
    return likeliest if in_first_line else tables.separator_of(text, named_as_table=False) or ","


def _records(text: str, separator: str) -> Iterator[_Record]:
    """Yield the records that are not blank."""
    csv.field_size_limit(MAX_MB * 2**20)
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=separator, strict=True, skipinitialspace=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield _Record(
                line, [], f"Quotes do not pair in lines {line}-{reader.line_num}: {error}."
            )
        else:
            if "".join(cells).strip(" \t\x1a") and not (line == 1 and cells[0].startswith("sep=")):
                yield _Record(line, cells)


def _has(record: _Record, wanted: Collection[str]) -> bool:
    return {*map(column_key, wanted)} <= {*map(column_key, record.cells)}


def _with_header(path: Path, records: list[_Record], wanted: Collection[str]) -> Table:
    if not records:
        return Table("", [], [])
    top = records[:HEADER_WITHIN]
    widths = [sum(map(bool, record.cells)) for record in top]
    likeliest = next((at for at, width in enumerate(widths) if width > 1), 0)
    if sum(width > 1 for width in widths) < 2 and len(top[0].cells) == 1:
        likeliest = 0  # One column, and a row with a stray separator.
    at = (
        next((at for at, record in enumerate(top) if _has(record, wanted)), None)
        if wanted
        else likeliest
    )
    if at is None:
        missing = [name for name in wanted if not _has(top[likeliest], [name])]
        found = ", ".join(top[likeliest].cells)[:300]
        raise UsageError(
            Text(
                "{path} has no column {missing}. Its header reads: {found}",
                path=path,
                missing=", ".join(missing),
                found=found,
            )
        )
    columns = _columns(path, records[at], records[at + 1 :], wanted)
    rows = [_row(record, columns) for record in records[at + 1 :]]
    note = f"Line {records[at].line} is taken as the header, and what is above it as a title."
    return Table(str(path.resolve()), list(columns.values()), rows, notes=(note,) * bool(at))


def _columns(
    path: Path, header: _Record, body: list[_Record], wanted: Collection[str]
) -> dict[int, str]:
    """By position. A column with no name is kept if it holds anything."""
    columns, seen = {}, Counter[str]()
    filled = {at for record in body for at, cell in enumerate(record.cells) if cell}
    for at, cell in enumerate(header.cells):
        if cell.strip() or at in filled:
            name = cell.strip() or _name_by_position(at)
            seen[key := column_key(name)] += 1
            if seen[key] > 1 and key in map(column_key, wanted):
                raise UsageError(
                    Text("{path} has two columns named {name}. Rename one.", path=path, name=name)
                )
            columns[at] = name if seen[key] == 1 else f"{name} ({seen[key]})"
    if len(columns) > MAX_COLUMNS:
        raise UsageError(
            Text(
                "{path} has more than {max_columns:,} columns.", path=path, max_columns=MAX_COLUMNS
            )
        )
    return columns


def _row(record: _Record, columns: dict[int, str]) -> Row:
    cells = dict(enumerate(record.cells))
    values = {name: cells.pop(at, "") for at, name in columns.items()}
    if extra := [cell for cell in cells.values() if cell.strip()]:
        return Row(record.line, values, f"It has more cells than the header: {', '.join(extra)}")
    return Row(record.line, values, record.problem)


def _name_by_position(index: int) -> str:
    """Name a column that has no heading. This is data in the output, so it is not translated."""
    return f"column {index + 1}"
