"""Read a user's file: its text, and its rows if it is a table."""

import codecs
import csv
import io
import itertools
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from habilis.errors import UsageError
from habilis.text import Text

MAX_BYTES = 16 * 2**20
MAX_TEXT_ROWS, MAX_SHEET_ROWS = 1_000_000, 50_000
MAX_UNPACKED_MB, MAX_PACKING, MAX_CELLS = 512, 100, 20_000_000
_WIDEST_BELIEVED = 256
_ENCODINGS = ["utf_8", "utf_16", "cp932", "euc_jp", "cp1252"]
WORKBOOKS = (".xlsx", ".xlsm")
SEPARATORS = ",\t;|"
_PROSE = {".md", ".json", ".jsonl", ".yaml", ".yml", ".html", ".xml", ".py", ".log", ".rst"}


class Sheet(NamedTuple):
    """A table's rows. `form` says how it is stored. `separator` is None for a workbook's sheet."""

    form: str
    rows: list[list[str]]
    separator: str | None = None

    def show(self, row: list[str]) -> str:
        """Write a row as one line of at most 500 characters."""
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator or ",", lineterminator="").writerow(row[:501])
        return line.getvalue()[:500]


class WorkbookTooLarge(UsageError):
    """A workbook is too large to open here. Only a tool, with its own limits, may."""


class DecodedText(NamedTuple):
    """A file's text. `form` gives its encoding and size. `is_partial` says that more follows."""

    text: str
    form: str
    is_partial: bool = False


def read_sheets(path: Path, max_bytes: int = MAX_BYTES) -> list[Sheet]:
    """Read the rows in about the first `max_bytes`, or nothing if the file is not a table."""
    if path.suffix.lower() in WORKBOOKS:
        try:
            return read_workbook(path, min(MAX_SHEET_ROWS, max_bytes // 100))
        except WorkbookTooLarge:
            return []
    read = read_text(path, max_bytes) if path.suffix.lower() not in _PROSE else None
    separator = read and separator_of(read.text, path.suffix.lower() in (".csv", ".tsv"))
    if not read or not separator:
        return []
    reader = csv.reader(io.StringIO(read.text, newline=""), delimiter=separator)
    try:
        rows = list(itertools.islice(reader, MAX_TEXT_ROWS))
    except csv.Error:
        return []
    part = f", only the first {MAX_TEXT_ROWS:,} rows" * (len(rows) == MAX_TEXT_ROWS)
    return [Sheet(f"{read.form}, separated by {separator!r}{part}", rows, separator)]


def preview(path: Path, characters: int) -> str:
    """Describe a file or folder, with about that many characters of its start and end."""
    if path.is_dir():
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
        return f"{path.name}: a folder of {len(names):,}: {', '.join(names)[:characters]}"
    read = read_text(path, MAX_BYTES if characters > 4000 else 2**16)
    if read is None:
        return f"{path.name}: {'binary' if path.is_file() else 'no longer there'}"
    text = read.text
    if len(text) > characters and read.is_partial:
        text = f"{text[:characters]}\n[…]"
    elif len(text) > characters:
        text = f"{text[: characters * 3 // 4]}\n[…]\n{text[-characters // 4 :]}"
    return f"{path.name}: {read.form}\n{text}"


def read_text(path: Path, max_bytes: int) -> DecodedText | None:
    """Decode about the first `max_bytes` of a file, or return None if it is not text."""
    from charset_normalizer import from_bytes

    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            # End on a whole line, and so on a whole character. UTF-16's newline has two bytes.
            data = file.read(max_bytes) + file.readline(2**16)
            data += file.read(data.startswith(codecs.BOM_UTF16_LE) and len(data) % 2)
            size = path.stat().st_size
    except OSError as error:
        raise UsageError(
            Text("Cannot read {path}: {reason}", path=path, reason=error.strerror)
        ) from error
    if is_partial := size > len(data):
        data = _whole_characters(data)
    part = f", of which this describes the first {len(data):,}" * is_partial
    # Valid UTF-8 is UTF-8, though a few control codes make it look less likely than Shift JIS.
    is_utf8 = b"\0" not in data and data.decode(errors="replace").encode() == data
    best = from_bytes(data, cp_isolation=["utf_8"] if is_utf8 else _ENCODINGS, threshold=1).best()
    if best is None or "\0" in (text := str(best)):
        return None
    return DecodedText(
        text, f"{best.encoding}{' with BOM' * best.bom}, {size:,} bytes{part}", is_partial
    )


def _whole_characters(data: bytes) -> bytes:
    """Drop a character that was cut in two, as at the end of a very long line."""
    for encoding in _ENCODINGS:
        decoder = codecs.getincrementaldecoder(encoding)()
        with suppress(UnicodeError):
            decoder.decode(data)
            return data[: len(data) - len(decoder.getstate()[0])]
    return data


def separator_of(text: str, named_as_table: bool) -> str | None:
    """Find the separator that gives most lines the same number of cells.

    `csv.Sniffer` is misled by a title line.
    """
    lines = [line for line in text[:20_000].splitlines()[:60] if line.strip()]
    agreeing = {}
    for separator in SEPARATORS:
        widths = Counter(len(next(csv.reader([line], delimiter=separator))) for line in lines)
        agreeing[separator] = max(
            ((n, width) for width, n in widths.items() if width > 1), default=(0, 0)
        )
    best = max(agreeing, key=lambda separator: agreeing[separator])
    return best if named_as_table or agreeing[best][0] > max(len(lines) * 0.7, 2) else None


def read_workbook(path: Path, max_rows: int) -> list[Sheet]:
    """Read up to `max_rows` from each of a workbook's first ten sheets. Raises UsageError."""
    import openpyxl

    try:
        with path.open("rb") as file:
            _check_packing(file, path)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return [
                Sheet(f"Excel sheet {sheet.title!r}", _rows_of(sheet, max_rows, path))
                for sheet in book.worksheets[:10]
            ]
    except WorkbookTooLarge:
        raise
    except Exception as error:  # openpyxl has no one error for a damaged or encrypted file.
        raise UsageError(
            Text("Cannot read {path} as an Excel workbook: {error}", path=path, error=error)
        ) from error


def _check_packing(file: BinaryIO, path: Path) -> None:
    """Refuse a workbook that unpacks to too much.

    The sizes that an archive declares can be trusted, since `zipfile` reads no further.
    """
    import zipfile

    with zipfile.ZipFile(file) as archive:
        unpacked = sum(each.file_size for each in archive.infolist())
    if unpacked > min(MAX_UNPACKED_MB * 2**20, max(MAX_PACKING * path.stat().st_size, 2**22)):
        raise WorkbookTooLarge(
            Text(
                "{path} unpacks to over {max_unpacked_mb} MB or {max_packing} times its size. "
                "Save it as CSV.",
                path=path,
                max_unpacked_mb=MAX_UNPACKED_MB,
                max_packing=MAX_PACKING,
            )
        )


def _rows_of(sheet: Any, max_rows: int, path: Path) -> list[list[str]]:
    if (sheet.max_column or 0) > _WIDEST_BELIEVED:
        sheet.reset_dimensions()  # One stray cell would pad every row out to 16,384.
    rows, cells = [], 0
    for row in itertools.islice(sheet.iter_rows(values_only=True), max_rows):
        if (cells := cells + len(row)) > MAX_CELLS:
            raise WorkbookTooLarge(
                Text(
                    "{path} has a sheet of over {max_cells:,} cells. Split it.",
                    path=path,
                    max_cells=MAX_CELLS,
                )
            )
        rows.append(["" if cell is None else str(cell) for cell in row])
    return rows
