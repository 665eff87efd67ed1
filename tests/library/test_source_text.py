"""A tool's files stay valid and tidy when they are written out or added to."""

import runpy
from pathlib import Path

import pytest
from samples import MORE_TESTS, TESTS, add

from habilis import Library
from habilis.library import test_files
from habilis.library.version import declaring_utf8

SOURCE = '# coding: cp932\ndef greet(name: str) -> str:\n    """挨拶"""\n    return name + "様"\n'
GREETS = """# -*- coding: shift_jis -*-
from greet import greet
def test_it():
    assert greet("森") == "森様"
    assert greet("林") == "林様"
"""


@pytest.mark.parametrize("stored_with_its_line", [False, True])
async def test_a_tool_in_another_encoding_is_exported_as_utf8(stored_with_its_line):
    library = Library()
    Path("greet.py").write_text(SOURCE, encoding="cp932")
    Path("test_greet.py").write_text(GREETS, encoding="shift_jis")
    if stored_with_its_line:
        await add("greet", SOURCE, GREETS)
    assert (await library.add("greet.py")).version == 1
    await library.export("out")
    assert runpy.run_path("out/greet.py")["greet"]("森") == "森様"
    assert (await library.add("out/greet.py")).version == 1
    other = Library(toolset="other")
    await other.import_folder("out")
    assert (await other.get("greet")).files == (await library.get("greet")).files


@pytest.mark.parametrize(
    ("source", "is_declaration"),
    [
        ("#!/bin/python\n# vim: set fileencoding=cp932 :\n", True),
        ("\n# coding: cp932\n", True),
        ("x = 1\n# coding: cp932\n", False),
        ("#\n#\n# coding: cp932\n", False),
        ("x = 'coding: cp932'\n", False),
    ],
)
def test_only_a_real_coding_line_is_changed(source, is_declaration):
    assert declaring_utf8(source) == (
        source.replace("cp932", "utf-8") if is_declaration else source
    )


def test_added_tests_do_not_import_again():
    whole = test_files.joined(TESTS, "import pytest\n" + MORE_TESTS)
    assert whole.count("from is_leap import is_leap") == whole.count("import pytest") == 1
    assert test_files.holds(test_files.joined(TESTS, MORE_TESTS), MORE_TESTS)


def test_an_import_that_rebinds_a_name_stays():
    tests = "import datetime\nfrom datetime import datetime\n"
    assert test_files.joined(tests, "import datetime\n").endswith("\n\nimport datetime\n")
