"""Run docs/tutorial.md from top to bottom, and compare what it prints with what it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from samples import fenced

from habilis.testing import call

DOCS = Path(__file__).parents[1] / "docs"
MODEL_SETTINGS = [
    "HABILIS_MODEL",
    "HABILIS_WRITER_MODEL",
    "HABILIS_EXAMINER_MODEL",
    "HABILIS_BASE_URL",
]
CODE = '''
def shipping_fee(grams: int) -> int:
    """The shipping fee in dollars for a parcel's weight."""
    further_kg = max(0, {})
    return 5 + 2 * further_kg
'''
TESTS = """
from shipping_fee import shipping_fee

def test_up_to_one_kg():
    assert shipping_fee(400) == shipping_fee(1000) == 5

def test_further_kg():
    assert shipping_fee(4000) == 11
"""
MORE_TESTS = """
from shipping_fee import shipping_fee

def test_part_of_a_kg():
    assert shipping_fee(1001) == 7
"""


def blocks(language):
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    return re.findall(rf"(?s)```{language}\n(.*?)```", page)


def shell(line, folder):
    """Run a shell line, with `habilis` installed under `folder`, and return its output."""
    programs = folder / ".local" / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    (programs / "habilis").write_text(
        f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m habilis "$@"\n'
    )
    (programs / "habilis").chmod(0o700)
    environment = os.environ | {"HOME": str(folder), "PATH": f"{programs}:{os.environ['PATH']}"}
    done = subprocess.run(
        f"exec 2>&1; {line}", shell=True, env=environment, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_tutorial_shows_what_happens(served, monkeypatch, tmp_path, capsys):
    models = served(
        call(
            "make_tool",
            name="shipping_fee",
            signature="(grams: int) -> int",
            requirement="The fee in dollars: 5 up to 1 kg, plus 2 per further kg.",
            first_call={"grams": 3000},
        ),
        "It costs 9 dollars.",
        call("shipping_fee", grams=2500),
        "It costs 7 dollars.",
        call(
            "fix_tool",
            name="shipping_fee",
            problem="A part of a kg counts as a whole one.",
            examples=[{"arguments": {"grams": 2500}, "result": 9}],
        ),
        "Fixed: 2500 g now costs 9 dollars.",
        writer=[fenced(CODE.format(kg)) for kg in ("grams // 1000 - 1", "(grams - 1) // 1000")],
        examiner=[fenced(TESTS), fenced(MORE_TESTS)],
    )
    for block in blocks("console"):
        line, _, shown = block.removeprefix("$ ").partition("\n")
        if line.startswith("habilis tools"):
            line = f"env {' '.join(f'-u {name}' for name in MODEL_SETTINGS)} {line}"
        printed = shell(line, tmp_path).strip()
        pattern = ".*".join(map(re.escape, shown.strip().split("…")))
        assert re.fullmatch(pattern, printed, re.DOTALL), f"Update the tutorial:\n{printed}"
    assert not any(model.steps for model in models)

    for name in MODEL_SETTINGS:
        monkeypatch.delenv(name)
    [entry] = blocks("crontab")
    shell(entry.split(maxsplit=5)[5], tmp_path)
    assert (tmp_path / "fees.txt").read_text() == "9\n"

    [program] = blocks("python")
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"# (.*)", program)


def test_the_readme_quotes_the_tutorial():
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    [quoted] = re.findall(r"(?s)```console\n(.*?)```", readme)
    assert set(quoted.splitlines()) - set("".join(blocks("console")).splitlines()) == {"  …"}
