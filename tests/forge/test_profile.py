import openpyxl
import pytest

from habilis import UsageError
from habilis.forge.file_profile import profile
from habilis.tables import read_sheets

ROWS = [
    ["日付", "支払先", "金額"],
    ["2026/11/01", "ﾔﾏﾀﾞ商店", "1200"],
    ["2026/11/02", "東京電力", "△300"],
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("title", [[], [["入出金明細"], []]])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, encoding, separator, title):
    text = "\r\n".join(separator.join(row) for row in title + ROWS)
    (tmp_path / "a.CSV").write_bytes(text.encode(encoding))
    assert read_sheets(tmp_path / "a.CSV")[0].rows == title + ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932"])
def test_a_long_file_is_cut_at_a_line_and_says_so(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(("東京電力,1200\n" * 5000).encode(encoding))
    [sheet] = read_sheets(tmp_path / "a.csv", 1001)
    assert {tuple(row) for row in sheet.rows} == {("東京電力", "1200")}
    assert "the first" in sheet.form


def test_a_workbook_is_profiled_like_a_csv(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert "△9 ×1 ('△300', row 3)" in profile(tmp_path / "a.xlsx").text


def test_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("First line.\nAnd then, more.")
    (tmp_path / "blob").write_bytes(bytes(range(256)))
    (tmp_path / "empty.csv").touch()
    (tmp_path / "broken.xlsx").write_text("no")
    assert profile(tmp_path / "notes.txt").text.endswith("And then, more.")
    assert profile(tmp_path / "blob").text == "blob: binary"
    assert "0 bytes" in profile(tmp_path / "empty.csv").text
    with pytest.raises(UsageError, match="Excel workbook"):
        profile(tmp_path / "broken.xlsx")


def test_a_long_text_shows_its_ends_and_its_unusual_lines(tmp_path):
    lines = [f"2026-11-01 10:00:{n % 60:02} GET /orders/{n} took {n} ms" for n in range(1000, 3000)]
    lines[1500] += " (retried ×2)"
    (tmp_path / "a.log").write_text("\n".join(lines))
    found = profile(tmp_path / "a.log")
    assert f"1501: {lines[1500]}" in found.text and f"2000: {lines[-1]}" in found.text
    assert len(found.text) < 1000 < len(found.as_docs) and lines[0].split() in found.rows
