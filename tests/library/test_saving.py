"""What a call changes in the person's own files."""

import asyncio
import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from samples import add, direct, resume, runtime

from habilis import Allow
from habilis.library import saving
from habilis.library.grants import Grant
from habilis.sandbox import Sandbox

BOOK = '''
from pathlib import Path

def book(path: Path, line: str = "", names: list[str] = [""]) -> int:
    """Append a line, if there is one, to a file or to files in a folder."""
    for name in names if line else []:
        with (path / name).open("a") as file:
            file.write(line + "\\n")
    return len(line)
'''
WRITE = Allow(write=("books",))
LEDGER = Path("books/ledger.csv")


@pytest.fixture(autouse=True)
async def books(home):
    await add("book", BOOK)
    LEDGER.parent.mkdir()
    LEDGER.write_text("old\n")


@pytest.fixture
def meanwhile(monkeypatch):
    """Have something happen after the tool has its copies, and before its work is saved."""

    def arrange(action, real=Sandbox.call):
        async def call(*arguments):
            result = await real(*arguments)
            action()
            return result

        monkeypatch.setattr(Sandbox, "call", call)

    return arrange


def book(line="", path=LEDGER, answer=None, names=("",), **options):
    arguments = {"path": str(path), "line": line, "names": names}
    approve = answer and (lambda _: answer)
    return direct("book", arguments, allow=WRITE, approve=approve, **options)


def contents(folder="books"):
    return {file.name: file.read_text() for file in Path(folder).iterdir()}


def backed_up(home):
    folder = home / "backups" / LEDGER.resolve().relative_to("/")
    return [file.read_text() for file in sorted(folder.iterdir())]


@pytest.mark.parametrize("path", [LEDGER, "books"])
@pytest.mark.parametrize(
    ("action", "left"),
    [(lambda: LEDGER.write_text("edit\n"), {"ledger.csv": "edit\n"}), (LEDGER.unlink, {})],
    ids=["edited", "deleted"],
)
async def test_a_file_that_a_call_only_reads_stays_as_the_person_leaves_it(
    meanwhile, path, action, left
):
    meanwhile(action)
    result = await book(path=path, answer="yes")
    assert (result.status, result.artifacts) == ("done", [])
    assert contents() == left


@pytest.mark.parametrize(
    ("action", "left"),
    [
        (lambda: LEDGER.write_text("new\n"), {"ledger.csv": "new\n"}),
        (lambda: LEDGER.write_text("old\na\n"), {"ledger.csv": "old\na\n"}),
        (LEDGER.unlink, {}),
        (lambda: Path("books/b").write_text("B"), {"ledger.csv": "old\n", "b": "B"}),
    ],
    ids=["edited", "same line", "deleted", "created"],
)
async def test_a_change_made_meanwhile_stays_and_the_calls_version_is_kept(meanwhile, action, left):
    meanwhile(action)
    result = await book("a", "books", "yes", ["b", "ledger.csv"])
    assert result.status == "failed"
    assert contents() == left
    assert [Path(kept).read_text() for kept in result.artifacts] == ["a\n", "old\na\n"]


async def test_an_edit_just_before_the_rename_stays_too(monkeypatch):
    def save(self, file, real=saving.Backups.save):
        copy = real(self, file)
        LEDGER.write_text("late edit\n")
        return copy

    monkeypatch.setattr(saving.Backups, "save", save)
    assert (await book("a", answer="yes")).status == "failed"
    assert contents() == {"ledger.csv": "late edit\n"}


async def test_an_always_that_names_a_file_lets_it_grow_unattended(home):
    LEDGER.chmod(0o640)
    await book("a", answer="always", by_user=False)
    assert (await book("b", by_user=False)).status == "done"
    assert contents() == {"ledger.csv": "old\na\nb\n"}
    assert LEDGER.stat().st_mode & 0o777 == 0o640
    assert backed_up(home) == ["old\n", "old\na\n"]


async def test_a_file_that_no_always_names_may_be_read_but_not_replaced():
    await book("a", answer="always", by_user=False)
    (other := Path("books/other.csv")).write_text("other\n")
    assert (await book(path=other, by_user=False)).status == "done"
    refused = await book("b", other, by_user=False)
    assert refused.status == "failed"
    assert contents() == {"ledger.csv": "old\na\n", "other.csv": "other\n"}
    assert Path(refused.artifacts[0]).read_text() == "other\nb\n"


@pytest.mark.parametrize("by_user", [False, True])
async def test_an_always_that_names_no_file_asks_once(by_user):
    library = runtime().toolset
    source = (await library.store.find("book")).source
    await library.grants.put(
        "book", Grant(write=(os.path.realpath("books"),), always=True, source=source)
    )
    paused = await book("a", by_user=by_user)
    assert paused.status == "paused"
    assert contents() == {"ledger.csv": "old\n"}
    await resume(paused.conversation, {"c1": "always"})
    await book("b", by_user=by_user)
    assert contents() == {"ledger.csv": "old\na\nb\n"}


async def test_new_code_must_be_allowed_to_update_again():
    await book("a", answer="always", by_user=False)
    await add("book", f"{BOOK}# Changed.", allow=WRITE)
    assert (await book("b", by_user=False)).status == "paused"


async def test_appends_at_the_same_time_all_arrive():
    await book("0", answer="always", by_user=False)
    await asyncio.gather(*(book(line) for line in "12345"))
    assert sorted(LEDGER.read_text().split()) == [*"012345", "old"]


async def test_one_file_handed_over_twice_is_not_changed_in_two_ways():
    Path("books/link").symlink_to("ledger.csv")
    result = await book("a", "books", "yes", ["link", "link", "ledger.csv"])
    assert result.status == "failed"
    assert LEDGER.read_text() == "old\n"


@pytest.mark.parametrize("path", [LEDGER, "books/new.csv", "report.csv"])
async def test_a_full_disk_leaves_no_part_of_a_file(monkeypatch, meanwhile, home, path):
    def copy_half(source, target):
        Path(target).write_text("ol")
        raise OSError(errno.ENOSPC, "No space left on device")

    meanwhile(lambda: monkeypatch.setattr(shutil, "copyfile", copy_half))
    assert (await book("a", path, "yes")).status == "failed"
    assert contents() == {"ledger.csv": "old\n"}
    assert [path for path in home.glob("outputs/**/*") if path.is_file()] == []


def test_a_files_backups_are_the_first_of_the_day_and_the_latest(home):
    store = saving.Backups(home)
    for number in range(15):
        LEDGER.write_text(str(number))
        store.prune({store.save(LEDGER.resolve())})
    assert backed_up(home) == ["0", *map(str, range(5, 15))]


@pytest.mark.parametrize(("limit", "days_old"), [(5, 0), (2**30, 31)], ids=["size", "age"])
def test_old_backups_of_any_file_make_room(home, monkeypatch, limit, days_old):
    monkeypatch.setattr(saving, "MAX_BYTES", limit)
    (other := Path("other.csv").resolve()).write_text("other\n")
    store = saving.Backups(home)
    old, fresh = store.save(other), store.save(LEDGER.resolve())
    os.utime(old, (0, time.time() - days_old * 86_400))
    store.prune({fresh})
    assert not old.parent.exists()
    assert fresh.exists()


def test_cron_jobs_append_to_a_file_that_a_command_granted(habilis):
    assert habilis("tools", "grants", "book", "--update", LEDGER).code == 0

    def cron(line):
        return habilis("tools", "run", "book", "--args", f'{{"path":"{LEDGER}","line":"{line}"}}')

    with ThreadPoolExecutor() as pool:
        assert [ran.code for ran in pool.map(cron, "ab")] == [0, 0]
    assert sorted(LEDGER.read_text().split()) == ["a", "b", "old"]
