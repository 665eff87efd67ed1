import shlex
import sys
from pathlib import Path

from library.stock import renamed, value
from samples import NAIVE, RIGHT, TESTS, add, leap_tests, runtime


def editor(monkeypatch, old, new):
    script = f"import sys, pathlib; p = pathlib.Path(sys.argv[1]); p.write_text(p.read_text().replace({old!r}, {new!r}))"  # noqa: E501
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))


async def test_edit_history_diff_rollback_and_undo(habilis, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    await add("is_leap", NAIVE, leap_tests(plain=(2023, False), fourth=(2024, True)))
    await value("is_leap", year=1900)
    editor(monkeypatch, "== 0", "!= 0")
    refused = habilis("tools", "edit", "is_leap")
    assert refused.code == 1 and "!= 0" in Path(refused.err.split()[-1], "is_leap.py").read_text()
    editor(monkeypatch, "== 0", "== 0 and year != 1900")
    assert habilis("tools", "edit", "is_leap").code == 0
    assert "+    return year % 4 == 0 and year != 1900" in habilis("tools", "diff", "is_leap").out
    assert len(habilis("tools", "runs", "is_leap", "--version", 1, "--json").json) == 1
    assert "version 1" in habilis("tools", "rollback", "is_leap").out
    assert await value("is_leap", year=1900) is True
    habilis("tools", "undo")
    history = habilis("tools", "history", "is_leap").out.splitlines()
    assert "← current" in history[1] and history[-1].endswith("rolled back to version 1 (undone)")
    assert habilis("tools", "rollback", "is_leap", 9).code == 2


async def test_tidy_shows_before_it_applies_and_test_shows_survivors(habilis):
    weak = leap_tests(plain=(2023, False), fourth=(2024, True))
    await add("is_leap", RIGHT, weak)
    await add("leap_year", renamed(RIGHT, "leap_year"), renamed(TESTS, "leap_year"))
    assert "not caught, line 4: 400 → 401" in habilis("tools", "test", "is_leap").out
    assert "merge leap_year into is_leap" in habilis("tools", "tidy", stdin="y\n").out
    assert len(await runtime().toolset.store.all()) == 2
    assert habilis("tools", "tidy", "--apply", "--json").json["applied"]
    assert "merged into is_leap" in habilis("tools", "list", "--all").out
    stats = habilis("tools", "stats")
    assert "leap_year (merged)" in stats.out and "estimates" in stats.err


async def test_export_and_import_between_toolsets(habilis):
    await add("is_leap", RIGHT, TESTS)
    assert habilis("tools", "export", "Bad_Name", "--skill").code == 2
    assert habilis("tools", "export", "calendars", "--skill").code == 0
    assert (
        habilis("tools", "import", "calendars", "--toolset", "home").out
        == "✓ is_leap: 4 of 4 passed\n"
    )
