import os
import re
from pathlib import Path

import pytest
from samples import add, direct, use

from habilis import Allow, UsageError

CAT = '''
from pathlib import Path

def cat(path: Path) -> dict:
    """Read a file, or every file in a folder."""
    files = path.rglob("*") if path.is_dir() else [path]
    return {file.name: file.read_text() for file in files if file.is_file()}
'''
PUT = '''
from pathlib import Path

def put(path: Path, text: str, name: str = "") -> Path:
    """Write text to a file, or to a name in a folder."""
    (path / name).write_text(text)
    return path / name
'''


@pytest.fixture
async def desk(tmp_path):
    await add("cat", CAT)
    await add("put", PUT)
    Path("open").mkdir()
    Path("open/a.txt").write_text("A")
    Path("open/.env").write_text("KEY=1")
    Path("private.txt").write_text("P")
    Path("open/link").symlink_to(tmp_path / "private.txt")
    return tmp_path


async def test_naming_a_path_does_not_grant_it(desk, team):
    refused = ["private.txt", "open/link", "open/../private.txt", "open/.env", str(desk)]
    steps = [use("cat", path=path) for path in [*refused, "open/a.txt", "open"]]
    result = await team(steps, "ok", allow=Allow(read=("open",))).agent.run("go")
    assert all("granted" in each.error or "never given" in each.error for each in result.calls[:5])
    assert [each.result for each in result.calls[5:]] == [{"a.txt": "A"}] * 2


async def test_the_home_stays_closed_under_a_granted_folder(desk, team, home):
    (home / "note").write_text("H")
    crew = team(
        [use("cat", path=str(home / "note")), use("cat", path=str(home))],
        "ok",
        allow=Allow(read=(str(home.parent),)),
    )
    assert all("never given" in each.error for each in (await crew.agent.run("go")).calls)
    for closed in ("open/.env", home / "note", "missing.csv"):
        with pytest.raises(UsageError, match="Cannot attach"):
            await crew.agent.run("go", files=[closed])


async def test_a_home_inside_a_handed_folder_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HABILIS_HOME", str(tmp_path / "state"))
    await add("cat", CAT)
    Path("a.txt").write_text("A")
    assert (await direct("cat", {"path": "."})).calls[0].result == {"a.txt": "A"}


async def test_a_path_that_the_person_types_is_theirs_to_give_unless_they_bound_it(desk):
    assert (await direct("cat", {"path": "private.txt"})).calls[0].result == {"private.txt": "P"}
    assert "granted" in (await direct("cat", {"path": "private.txt"}, by_user=False)).error
    assert (
        "granted" in (await direct("cat", {"path": "open/link"}, allow=Allow(read=("open",)))).error
    )
    os.mkfifo("pipe")
    assert "ordinary file" in (await direct("cat", {"path": "pipe"})).error


async def test_an_attached_file_cannot_be_changed(desk, team):
    result = await team(use("put", path="private.txt", text="X"), "ok").agent.run(
        "go", files=["private.txt"]
    )
    assert (
        "PermissionError" in result.calls[0].error
        and str(desk / "private.txt") in result.calls[0].error
    )
    assert Path("private.txt").read_text() == "P"


async def test_one_calls_artifact_is_the_next_ones_input(desk, team, home):
    crew = team(
        use("put", path="new.txt", text="N"), lambda request: use("cat", path=request.last), "ok"
    )
    result = await crew.agent.run("go")
    assert result.artifacts == [result.calls[0].result] and result.artifacts[0].startswith(
        str(home)
    )
    assert result.calls[1].result == {"new.txt": "N"}


async def test_a_link_that_a_tool_leaves_is_not_followed(desk):
    source = f"""
    def leave() -> None:
        "Make a link."
        __import__("os").symlink("{desk}/private.txt", "x")
    """
    await add("leave", source)
    assert (await direct("leave", {})).artifacts == []


async def test_writing_asks_and_says_what_would_be_overwritten(desk, team):
    agent = team(use("put", path="open/a.txt", text="B"), "ok", allow=Allow(write=("open",))).agent
    paused = await agent.run("go")
    assert f"overwrite {desk}/open/a.txt" in paused.questions[0].text
    assert Path("open/a.txt").read_text() == "A"
    await agent.resume(paused.conversation, {"c1": "always"})
    assert Path("open/a.txt").read_text() == "B"


async def test_changed_code_with_a_write_grant_asks_again(desk):
    await direct("put", {"path": "open/b.txt", "text": "B"}, allow=Allow(write=("open",)))
    changed = await direct(
        "add_tool", {"name": "put", "source": PUT.replace("(text)", "(text * 2)")}
    )
    assert "write in" in changed.questions[0].text
    assert "+    (path / name).write_text(text * 2)" in changed.questions[0].detail


@pytest.mark.parametrize("name", [".env", "link"])
async def test_a_granted_folder_is_no_way_to_an_env_file_or_through_a_link(desk, name):
    result = await direct(
        "put", {"path": "open", "text": "X", "name": name}, allow=Allow(write=("open",))
    )
    assert "may not write" in result.error
    assert (Path("open/.env").read_text(), Path("private.txt").read_text()) == ("KEY=1", "P")


async def test_deleting_is_an_error_not_a_silent_nothing(desk):
    await add(
        "drop",
        'from pathlib import Path\ndef drop(path: Path):\n    """Delete."""\n    path.unlink()',
    )
    result = await direct("drop", {"path": "open/a.txt"}, allow=Allow(write=("open",)))
    assert "never applied" in result.error and Path("open/a.txt").exists()


async def test_a_file_over_the_limit_is_refused_with_the_remedy(desk, monkeypatch):
    monkeypatch.setenv("HABILIS_TOOL_DISK_MB", "1")
    Path("big").write_bytes(b"x" * 2**21)
    assert "HABILIS_TOOL_DISK_MB" in (await direct("cat", {"path": "big"})).error


SPLIT = '''
from pathlib import Path

def split(folder: Path, name: str = "61") -> Path:
    """Make a folder with a file in it, whose name is given in hexadecimal."""
    folder.mkdir()
    (folder / bytes.fromhex(name).decode(errors="surrogateescape")).write_text("A")
    return folder
'''


async def test_a_folder_that_a_call_made_is_an_input_in_that_conversation_alone(desk, team):
    await add("split", SPLIT)
    crew = team(use("split", folder="parts"), lambda request: use("cat", path=made(request)), "ok")

    def made(request):
        return request.last.splitlines()[0]

    first, second = (await crew.agent.run("go")).calls
    assert second.result == {"a": "A"}
    assert (await direct("cat", {"path": first.result})).calls[0].result == {"a": "A"}
    assert "never given" in (await direct("cat", {"path": first.result}, by_user=False)).error
    assert "not valid UTF-8" in (await direct("split", {"folder": "odd", "name": "82a0"})).error


async def test_an_output_can_be_made_again_and_read_by_the_very_next_call(desk, team):
    rounds = [[use("put", path="n.txt", text=text), use("cat", path="n.txt")] for text in "12"]
    result = await team(*rounds, "ok").agent.run("go")
    assert [each.result for each in result.calls[1::2]] == [{"n.txt": "1"}, {"n.txt": "2"}]
    assert [Path(each).read_text() for each in result.artifacts] == ["1", "2"]


async def test_a_folder_that_cannot_be_listed_is_an_error_not_a_gap(desk, monkeypatch):
    def scandir(path, real=os.scandir):  # Root can list any folder, whatever its mode.
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    Path("open/locked").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    assert "open/locked" in (await direct("cat", {"path": "open"})).error


async def test_a_lone_path_grants_that_path_and_an_empty_one_is_refused(desk, team):
    steps = [use("cat", path="private.txt"), use("cat", path="open")]
    result = await team(steps, "ok", allow=Allow(read=str(desk / "open"))).agent.run("go")
    assert "granted" in result.calls[0].error and result.calls[1].result == {"a.txt": "A"}
    with pytest.raises(UsageError, match="write grant is empty"):
        await team(allow=Allow(write=[""])).agent.run("go")
    for name, error in [("", "is empty"), ("~$book.xlsx", "no such file")]:
        with pytest.raises(UsageError, match=error):
            await team().agent.run("go", files=[name])


async def test_a_picture_is_sent_as_what_it_is_and_an_empty_one_not_at_all(team):
    Path("photo.png").write_bytes(b"\xff\xd8\xff\xe0")
    Path("empty.png").touch()
    crew = team("ok")
    await crew.agent.run("go", files=["photo.png", "empty.png"])
    assert [each.media_type for each in crew.model.requests[0].items[-1].media] == ["image/jpeg"]


async def test_a_call_with_side_effects_that_any_limit_cuts_off_is_in_doubt(desk, monkeypatch):
    monkeypatch.setenv("HABILIS_TOOL_RESULT_MB", "1")
    await add(
        "loud", PUT.replace("put", "loud").replace("return path / name", "return 'x' * 2**21")
    )
    writing = await direct("loud", {"path": "open/b", "text": ""}, allow=Allow(write=("open",)))
    assert writing.error.endswith("limit of 1 MB. It may still have taken effect.")
    assert (await direct("loud", {"path": "b", "text": ""})).error.endswith("limit of 1 MB")


async def test_a_hidden_cache_folder_is_no_artifact():
    source = """
    from pathlib import Path

    def cache() -> None:
        "Write two files."
        Path(".cache").mkdir()
        Path(".cache/cookies").write_text("x")
        Path(".gitignore").write_text("x")
    """
    await add("cache", source)
    assert [Path(each).name for each in (await direct("cache", {})).artifacts] == [".gitignore"]


async def test_a_link_to_a_granted_file_is_counted_and_any_other_is_reported(desk, habilis):
    Path("books/march").mkdir(parents=True)
    Path("books/shared.txt").write_text("S")
    Path("books/march/inside.txt").symlink_to("../shared.txt")
    Path("books/march/outside.txt").symlink_to(desk / "private.txt")
    Path("books/march/folder").symlink_to(desk / "open")
    Path("books/march/broken").symlink_to("nowhere")
    order = "--args", '{"path": "books/march"}', "--allow-read", "books", "--json"
    ran = habilis("tools", "run", "cat", *order)
    assert ran.json["result"] == {"inside.txt": "S"}
    assert re.findall(r"march/([\w.]*\w)", ran.err) == ["broken", "folder", "outside.txt"]


REPORT = """
from pathlib import Path

def report(name: str) -> list:
    "Write a file, and name it in several ways."
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("R")
    return [name, Path(name), Path(name).resolve(), Path("unwritten")]
"""


async def test_text_stays_text_even_if_it_is_the_name_of_a_written_file():
    await add("report", REPORT)
    result = await direct("report", {"name": "sato"})
    [saved] = result.artifacts
    assert result.calls[0].result == ["sato", saved, saved, "unwritten"]


async def test_a_written_file_can_be_named_by_the_text_that_its_tool_returned(desk, team):
    await add("report", REPORT)
    crew = team(use("report", name="out/r.txt"), use("cat", path="out/r.txt"), "ok")
    assert (await crew.agent.run("go")).calls[1].result == {"r.txt": "R"}


async def test_outputs_are_the_owners_alone(home):
    await add("report", REPORT)
    await direct("report", {"name": "out/r.txt"})
    assert {path.stat().st_mode & 0o777 for path in (home / "outputs").rglob("*")} == {0o600, 0o700}
