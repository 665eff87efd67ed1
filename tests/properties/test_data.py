"""A person's files, words and values."""

import csv
import datetime
import io
import json
import zipfile
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
from hypothesis import strategies as st
from properties.fuzzing import JSON, given, made_of, mutated
from rich.console import Console
from samples import open_database

from habilis import conversion, tables
from habilis.batch.rows import read_table
from habilis.bots.check import check
from habilis.bots.templates import Template
from habilis.cli.chat.mentions import PathFinder
from habilis.cli.screen import Markdown, finished_length
from habilis.entries import RunRequested
from habilis.errors import ToolError, UsageError
from habilis.forge.file_profile import profile
from habilis.library.tool_file import read_source
from habilis.loop.context_window import recap
from habilis.settings import load_settings
from habilis.store import Journal
from habilis.tools import words
from habilis.transcript import Message, Reply

TYPED = {
    datetime.date: st.dates(),
    datetime.datetime: st.datetimes(),
    datetime.timedelta: st.timedeltas(),
    Decimal: st.decimals(allow_nan=False),
    float | None: st.none() | st.floats(allow_nan=False, allow_infinity=False),
    Path: made_of("a", "/", "語").map(Path),
    tuple[int, str]: st.tuples(st.integers(), st.text()),
    dict[int, bytes]: st.dictionaries(st.integers(-(2**63), 2**63), st.binary()),
    dict[datetime.date, set[bool]]: st.dictionaries(st.dates(), st.sets(st.booleans())),
}


@given(st.sampled_from(list(TYPED)), st.data(), JSON)
def test_a_value_survives_json_and_any_other_is_read_or_refused(kind, data, other):
    value = data.draw(TYPED[kind])
    assert conversion.from_json(json.loads(json.dumps(conversion.to_json(value))), kind) == value
    with suppress(ValueError):
        conversion.from_json(other, kind)


CELLS = made_of("a", "語", "1", ",", '"', "\n", ";", "\t", most=4).map("x{}".format)
BYTES = st.lists(
    st.sampled_from(
        [*(bytes([each]) for each in b'a1,;"\n\r\t\0{} \x85\xff'), b"\xff\xfe", b"sep=", b'{"a":1}']
    )
    | st.binary(max_size=3)
).map(b"".join)


@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=5))
def test_a_batch_reads_what_csv_wrote(tmp_path, rows):
    with (path := tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a", "b"], *rows])
    assert [list(row.values.values()) for row in read_table(path, ["a", "b"]).rows] == rows


@given(BYTES, st.sampled_from(["csv", "txt", "jsonl", "xlsx"]), st.sampled_from([[], ["a"]]))
def test_any_file_is_described_or_refused(tmp_path, data, ending, wanted):
    (path := tmp_path / f"file.{ending}").write_bytes(data)
    with suppress(UsageError):
        assert profile(path).text.startswith(path.name)
    with suppress(UsageError):
        lines = [row.line for row in read_table(path, wanted).rows]
        assert lines and lines == sorted(set(lines))


@pytest.mark.parametrize("encoding", ["utf-8", "cp932", "utf-16"])
def test_a_long_line_is_cut_between_characters(tmp_path, encoding):
    text = "a" + "日本語の文章です。" * 20_000
    (path := tmp_path / "line.json").write_text(text, encoding=encoding)
    for size in (1000, 1001, 1002):
        assert text.startswith(tables.read_text(path, size).text)


def test_a_workbook_that_unpacks_to_a_vast_size_is_not_opened(tmp_path):
    openpyxl.Workbook().save(path := tmp_path / "bomb.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2**23)
    assert tables.read_sheets(path) == []
    with pytest.raises(UsageError, match="100 times its size"):
        read_table(path, [])


def test_one_far_cell_does_not_widen_every_row(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD3"] = "near", "far"
    book.save(path := tmp_path / "wide.xlsx")
    assert [len(row) for row in tables.read_sheets(path)[0].rows] == [1, 0, 16_384]


@pytest.mark.parametrize("name", ["config.toml", ".env", "tool.py"])
def test_a_vast_file_is_refused_by_its_size(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with open(name, "wb") as file:
        file.truncate(2**31)
    with pytest.raises(UsageError, match="er than"):
        load_settings(home=tmp_path)
        read_source(tmp_path / name)


MANIFEST = {
    "title": "Bot",
    "prompt": ["{now} {random}"],
    "list": ["a"],
    "model": {"model_name": "m"},
    "function_call": {"name": "f"},
    "approve": ["f"],
    "sample": "Hello",
    "functions": [
        {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "string"}}}},
        {"name": "g", "description": "G", "parameters": {"required": [], "properties": {}}},
    ],
    "actions": {
        "f": {"type": "rest", "url": "https://example.com/{a}", "headers": {"x": "{a}"}},
        "g": {"type": "emit", "emit_method": "switch_session", "emit_data": {"agent": "{a}"}},
    },
    "mcpServers": {"s": {"command": "server", "args": ["a"], "env": {"A": "b"}}},
}
FIELDS = made_of("{", "}", "{a}", "{a:", "{a!r}", "c}", "f}", "9", ".", "\0", "http://[", most=4)


@given(
    mutated(MANIFEST, JSON | FIELDS), made_of("&a ", "*a", "- ", "a: ", "\n", "[", "!!set ", "? ")
)
def test_a_mangled_manifest_gets_a_report(tmp_path, manifest, yaml):
    for name, text in {"whole.json": json.dumps(manifest), "bits.yaml": yaml}.items():
        (tmp_path / name).write_text(text)
        [report] = check([str(tmp_path / name)], tmp_path / "home")
        assert report.error is None or report.error.cause


@given(FIELDS, JSON | st.just(10**400))
def test_a_template_is_refused_or_fills_as_python_does(text, value):
    try:
        template = Template(text)
    except ValueError:
        return
    with suppress(ToolError):
        filled = template.fill({"a": value})
        assert value is None or set(template.names) - {"a"} or filled == text.format(a=value)


@given(st.text() | made_of("日本", "ください", "ﾃﾞｰﾀ", "camelCase", "_", "１", " "))
def test_the_terms_of_two_texts_are_those_of_each(text):
    found = words.terms(text)
    assert all(found) and words.terms(f"{text}\n{text}") == found * 2
    assert words.with_related_terms(found)[: len(found)] == found


@given(st.lists(st.tuples(st.integers(1, 6000), st.integers(1, 20_000)), min_size=1), st.integers())
def test_a_recap_keeps_the_latest_request_and_every_turn(tmp_path, turns, room):
    journal = Journal(open_database(tmp_path, None))
    for asked, said in turns:
        for entry in (RunRequested("q" * asked), Message("q" * asked), Reply("r" * said)):
            journal.add(entry)
    text = recap(journal, room).text
    assert text.count("\nPerson: q") == len(turns)
    assert f"Person: {'q' * turns[-1][0]}\n" in text


@given(
    made_of("a b.csv", "d", "/", "./", "~", " ", "\\", "を", "'", "file://", "%00", "\0", "\ud800")
)
def test_only_paths_that_exist_are_found(tmp_path, monkeypatch, noise):
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir(exist_ok=True)
    Path("a b.csv").touch()
    found = PathFinder().find(f"a b.csv\n{noise}")
    assert found[0] == "a b.csv" and all(Path(each).exists() for each in found)


MARKS = [
    "*",
    "**",
    "_",
    "`",
    "```",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "> ",
    "# ",
    "|",
    "|-|",
    "[",
    "](",
    ")",
]


@given(made_of(*MARKS, "![", "a", "2", " ", "~~", "<b>", "&#27;", "&#x202e;", "\\"))
def test_markdown_keeps_its_words_and_sends_no_control_code(text):
    console = Console(file=io.StringIO(), width=80)
    console.print(Markdown(f"{text}\n\nEND"))
    shown = console.file.getvalue()
    assert "END" in shown and not set(shown) & {"\x1b", "\u202e"}
    assert text[: finished_length(text)][-1:] in ("", "\n")
