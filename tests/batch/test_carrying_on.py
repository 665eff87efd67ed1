"""Running a batch again after its files or its tool have changed."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
from samples import add, runtime, use

from habilis import Agent, Allow
from habilis.batch import Batch, PromptTask, ToolTask, files_matching, read_table
from habilis.batch.output import write_results
from habilis.library.file_access import FileRecord
from habilis.testing import ScriptedModel

READ = '''
from pathlib import Path

def read(file: Path) -> str:
    """The text of a file, or of a folder's files."""
    return "".join(f.read_text() for f in (sorted(file.iterdir()) if file.is_dir() else [file]))
'''
FEE = '''
from pathlib import Path

def fee(n: int, file: Path | None = None) -> int:
    """A fee, which is also booked if there is a file."""
    if file:
        with file.open("a") as opened:
            opened.write("+")
    return n * 80
'''


@pytest.fixture(autouse=True)
def data():
    Path("data").mkdir()
    Path("data/a.txt").write_text("A")


async def run(name, rows=None, fixed=None, **options):
    spec = (await runtime().toolset.get(name)).spec
    task = ToolTask(runtime(), spec, fixed or {}, [] if rows else ["file"], **options)
    if rows:
        Path("in.csv").write_text(rows)
    else:
        task.take_files()
    table = read_table(Path("in.csv"), task.wanted) if rows else files_matching("data/*.txt")
    await (batch := Batch(task, table)).run()
    return batch.outcomes


def states(outcomes):
    return [(outcome.result, outcome.earlier, outcome.outdated) for outcome in outcomes]


@pytest.mark.parametrize("cell", ["data/a.txt", "data"])
@pytest.mark.parametrize("allow", [Allow(read=("data",)), Allow(write=("data",))])
async def test_a_row_is_done_again_when_a_file_that_it_names_changes(cell, allow):
    await add("read", READ)
    seen = []
    for text in "AABB":
        Path("data/a.txt").write_text(text)
        seen += states(await run("read", f"file\n{cell}\n", allow=allow))
    assert [state[:2] for state in seen] == [("A", False), ("A", True), ("B", False), ("B", True)]


async def test_so_is_a_prompts_row():
    await add("read", READ)
    Path("in.csv").write_text("file\ndata/a.txt\n")
    for text in "AB":
        Path("data/a.txt").write_text(text)
        model = ScriptedModel(use("read", file="data/a.txt"), lambda request: request.last)
        task = PromptTask(Agent(model, allow=Allow(read=("data",))), "Read {file}")
        await (batch := Batch(task, read_table(Path("in.csv"), ["file"]))).run()
        assert batch.outcomes[0].result == text


async def test_rows_that_only_read_are_done_again_by_a_fixed_tool():
    await add("fee", FEE)
    await run("fee", "n\n1\n")
    await add("fee", FEE.replace("80", "100"))
    assert states(await run("fee", "n\n1\n1\n")) == [(100, False, False)] * 2
    assert states(await run("fee", "n\n1\n1\n")) == [(100, True, False)] * 2


async def test_new_tests_alone_outdate_no_row():
    await add("fee", FEE)
    await run("fee", "n\n1\n")
    await add("fee", FEE, "from fee import fee\ndef test(): assert [fee(1), fee(2)] == [80, 160]")
    assert states(await run("fee", "n\n1\n")) == [(80, True, False)]


BOOKING = {"allow": Allow(write=("data",)), "approve": lambda _: "yes"}


@pytest.mark.parametrize("recorded", [True, False], ids=["with digests", "without"])
async def test_rows_with_side_effects_are_marked_and_not_repeated(monkeypatch, recorded):
    await add("fee", FEE)
    with monkeypatch.context() as patch:
        if not recorded:
            patch.setattr(FileRecord, "add_to", lambda *_: None)
        await run("fee", "n\n1\n", {"file": "data/a.txt"}, **BOOKING)
    await add("fee", FEE.replace("80", "100"), allow=BOOKING["allow"])
    outcomes = await run("fee", "n\n1\n1\n", {"file": "data/a.txt"}, **BOOKING)
    assert states(outcomes) == [(80, True, True), (100, False, False)]
    assert "version 1" in outcomes[0].note
    assert Path("data/a.txt").read_text() == "A++"


async def test_a_row_that_rewrites_its_own_file_is_done_once_for_each_edit():
    await add("fee", FEE)
    for text in "AB":
        Path("data/a.txt").write_text(text)
        for _ in range(2):
            await run("fee", fixed={"n": 1}, **BOOKING)
        assert Path("data/a.txt").read_text() == f"{text}+"


async def test_a_row_without_digests_is_read_again_unless_its_file_was_attached(monkeypatch):
    await add("read", READ)
    allow = Allow(read=("data",))
    with monkeypatch.context() as patch:
        patch.setattr(FileRecord, "add_to", lambda *_: None)
        await run("read", "file\ndata/a.txt\n", allow=allow)
        await run("read")
    assert states(await run("read")) == [("A", True, False)]
    Path("data/a.txt").write_text("B")
    assert states(await run("read", "file\ndata/a.txt\n", allow=allow)) == [("B", False, False)]


async def test_the_ids_of_stored_rows_stay_the_same():
    await add("fee", FEE)
    await run("fee", '{"n": 2}')
    await runtime().database.write(
        "UPDATE batches SET start = ? WHERE job NOT LIKE '%/%'", ("0" * 16,)
    )
    [plain] = await run("fee", '{"n": 1, "rate": 1.10}')
    await run("fee", fixed={"n": 1})
    await runtime().database.write(
        "UPDATE batches SET start = ? WHERE job NOT LIKE '%/%'", ("0" * 16,)
    )
    [attached] = await run("fee", fixed={"n": 1})
    assert plain.conversation == "row-c1d996ccd08cc74fded"
    assert attached.conversation == "row-8c1fa4d9c07fd00418f"


async def test_the_results_file_keeps_its_mode():
    await add("fee", FEE)
    (output := Path("out.csv")).touch(0o600)
    write_results(output, ["n"], await run("fee", "n\n1\n"))
    assert output.stat().st_mode & 0o777 == 0o600


async def test_the_output_is_no_input_and_replaces_none(habilis):
    await add("read", READ)
    Path("a.csv").write_text("A")
    command = "batch", "--glob", "*.csv", "--tool", "read"
    for _ in range(2):
        habilis(*command, "-o", "totals.csv")
    with open("totals.csv", encoding="utf-8-sig") as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["a.csv"]
    with open("totals.csv", "w") as redirected:
        subprocess.run([sys.executable, "-m", "habilis", *command], stdout=redirected, check=True)
    assert len(Path("totals.csv").read_text().splitlines()) == 1
    Path("in.txt").write_text("file\na.csv\n")
    assert habilis(*command, "-o", "a.csv").code == 2
    assert habilis("batch", "in.txt", "--tool", "read", "-o", "a.csv").code == 2
    assert Path("a.csv").read_text() == "A"
