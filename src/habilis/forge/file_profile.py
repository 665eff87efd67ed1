"""What the writer and the examiner are told about an attached file."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from habilis.tables import MAX_BYTES, Sheet, preview, read_sheets, read_text

HEAD_ROWS, TAIL_ROWS = 8, 3
MAX_COLUMNS, MAX_SHAPES, MAX_SHEETS = 40, 10, 3
WHOLE_BYTES, MAX_LINE, MAX_DOCS = 2000, 160, 8000
_RUNS = [
    (re.compile(r"[0-9]+"), "9"),
    (re.compile(r"[０-９]+"), "９"),
    (re.compile(r"[A-Za-z]+"), "a"),
    (re.compile(r"[ｦ-ﾟ]+"), "ｱ"),
    (re.compile(r"[^\W\d_aｱ]+"), "字"),
]


class FileProfile(NamedTuple):
    """A description of an attached file.

    `rows` are the user's own rows that `text` quotes, which no test may copy. `as_docs` is a longer
    quote, for a networked tool, whose sample replies it may hold.
    """

    text: str
    rows: list[list[str]]
    as_docs: str = ""


def profile(path: Path) -> FileProfile:
    """Describe a file as a table, or else as text."""
    sheets = read_sheets(path)[:MAX_SHEETS]
    if not sheets:
        return _of_text(path)
    quoted = [row for sheet in sheets for row in sheet.rows[:HEAD_ROWS] + sheet.rows[-TAIL_ROWS:]]
    # A header has to be copied; it is told from data by having no number in it.
    data = [row for row in quoted if any(re.fullmatch(r"\W*\d[\W\d]*", cell) for cell in row)]
    return FileProfile("\n".join(_describe(path, sheet) for sheet in sheets), data)


def _of_text(path: Path) -> FileProfile:
    """Quote a text's start and end, and each line with a symbol that those do not have."""
    read = read_text(path, MAX_BYTES)
    if read is None or len(read.text.encode()) <= WHOLE_BYTES:
        return FileProfile(preview(path, WHOLE_BYTES), [])
    lines = read.text.splitlines()
    shown = {*range(len(lines))[:HEAD_ROWS], *range(len(lines))[-TAIL_ROWS:]}
    unseen = set(_shape("".join(set(read.text) - set("\r\n"))))
    unseen -= set(_shape("".join(lines[at][:MAX_LINE] for at in shown)))
    unusual = {}
    for symbol in sorted(unseen.intersection(read.text), key=read.text.find)[:MAX_SHAPES]:
        at = next((at for at, line in enumerate(lines) if symbol in line), 0)
        unusual[at] = max(lines[at].find(symbol) - MAX_LINE // 2, 0) if at not in shown else 0
    quoted = {
        at: lines[at][unusual.get(at, 0) :][:MAX_LINE] for at in sorted(shown | unusual.keys())
    }
    heading = f"{path.name}: {read.form}, {len(lines):,} lines. The first, last and unusual ones:"
    text = [
        f"{at + 1}{'' if part == lines[at] else ' (part)'}: {part}" for at, part in quoted.items()
    ]
    # Lines of one shape are records. One that stands alone may be syntax, which has to be copied.
    shapes = Counter(map(_shape, set(quoted.values())))
    records = [
        line.split() for line in quoted.values() if len(line) > 40 and shapes[_shape(line)] > 1
    ]
    return FileProfile("\n".join([heading, *text]), records, preview(path, MAX_DOCS))


def _describe(path: Path, sheet: Sheet) -> str:
    rows = sheet.rows
    numbered = list(enumerate(rows, 1))
    quoted = numbered[:HEAD_ROWS] + numbered[HEAD_ROWS:][-TAIL_ROWS:]
    widths = ", ".join(f"{n} with {width}" for width, n in Counter(map(len, rows)).most_common(5))
    lines = [f"{path.name}: {sheet.form}. Rows by their number of cells: {widths}."]
    lines += [f"row {number}: {sheet.show(row)}" for number, row in quoted]
    lines.append("Shapes of each column's values (9 digits, a Latin letters, 字 other letters):")
    for column in range(min(max(map(len, rows), default=0), MAX_COLUMNS)):
        cells = [(number, row[column]) for number, row in numbered if column < len(row)]
        lines.append(f"column {column + 1}: {_shapes(cells)}")
    return "\n".join(lines)


def _shapes(cells: list[tuple[int, str]]) -> str:
    """List the commonest shapes, and every rare one that brings a symbol not yet seen."""
    first_row = {cell: number for number, cell in reversed(cells)}
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for cell, count in Counter(cell for _, cell in cells).items():
        shape = _shape(cell)
        counts[shape] += count
        examples.setdefault(shape, cell)
    shown: list[str] = []
    symbols: set[str] = set()
    for shape, count in counts.most_common():
        if len(shown) < MAX_SHAPES or (
            not symbols.issuperset(shape) and len(shown) < 3 * MAX_SHAPES
        ):
            symbols.update(shape)
            example = examples[shape]
            sample = f" ({example[:40]!r}, row {first_row[example]})" if example else ""
            shown.append(f"{shape[:40] or 'empty'} ×{count}{sample}")
    if len(counts) > len(shown):
        shown.append(f"{len(counts) - len(shown)} more")
    return "; ".join(shown)


def _shape(cell: str) -> str:
    for run, mark in _RUNS:
        cell = run.sub(mark, cell)
    return cell
