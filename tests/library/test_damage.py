"""A damaged index is built again, and a damaged database or tool is named."""

import shutil
from pathlib import Path

import pytest
from library.stock import renamed, value
from samples import NAIVE, RIGHT, add, direct, runtime

from habilis import Library, StoreError
from habilis.api.runtime import Runtime
from habilis.settings import load_settings


@pytest.fixture(autouse=True)
def on_sqlite(home, monkeypatch):
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)


@pytest.fixture
async def closed(home, habilis):
    """A home with one tool and its index, which no process has open."""
    Path("is_leap.py").write_text(RIGHT)
    habilis("tools", "add", "is_leap.py")
    habilis("tools", "search", "leap")
    return home


async def offered(query):
    return [offer.name for offer in await Runtime(load_settings()).toolset.search(query, 5)]


@pytest.mark.parametrize("size", [0, 50, 4096, 9000, -1000])
async def test_a_truncated_index_is_built_again(closed, size):
    [index] = (closed / "index").glob("*.db")
    index.write_bytes(index.read_bytes()[:size])
    assert await offered("leap") == ["is_leap"]


async def test_a_truncated_database_is_called_damaged_and_left_as_it_is(closed):
    file = closed / "habilis.db"
    whole = file.read_bytes()
    for size in (0, 1, 600, 8192, -1000):
        file.write_bytes(whole[:size])
        with pytest.raises(StoreError, match="damaged"):
            await Runtime(load_settings()).toolset.store.all()
        assert file.read_bytes() == whole[:size]


async def test_a_new_database_does_not_get_the_index_of_the_old_one(closed):
    shutil.move(closed / "habilis.db", "old.db")
    await add("long_february", renamed(RIGHT, "long_february"))
    assert await offered("leap") == ["long_february"]


async def damage(name, number):
    sql = "UPDATE versions SET body = substr(body, 1, 40) WHERE name = ? AND number = ?"
    await runtime().database.write(sql, (name, number))


@pytest.fixture
async def broken():
    await add("is_leap", RIGHT)
    for code in (NAIVE, RIGHT):
        await add("broken", renamed(code, "broken"))
    await damage("broken", 2)
    return runtime().toolset


async def test_commands_name_a_damaged_tool_and_the_rest_work(broken, habilis):
    listed = habilis("tools", "list", "--json").json
    assert {tool["name"]: tool["damaged"] for tool in listed} == {"broken": True, "is_leap": False}
    found = habilis("tools", "search", "leap", "--json")
    assert [offer["name"] for offer in found.json] == ["is_leap"]
    assert "broken" in found.err
    exported = habilis("tools", "export", "out", "--json").json
    assert (exported["tools"], list(exported["withheld"])) == (["is_leap"], ["broken"])
    checked = habilis("tools", "test", "--json").json
    assert [tool["name"] for tool in checked if tool["problems"]] == ["broken"]
    assert len(habilis("tools", "stats", "--json").json) == 2
    assert habilis("tools", "history", "broken", "--json").json["current"] == 2
    assert "broken" in (await direct("broken", {"year": 4})).error


async def test_a_damaged_tool_can_be_rolled_back(broken):
    await Library().rollback("broken")
    assert await value("broken", year=1900) is True


async def test_a_damaged_tool_can_be_added_again_and_is_exported_once_reviewed(broken):
    await Library().remove("broken")
    await add("broken", renamed(RIGHT, "broken"))
    assert await value("broken", year=1900) is False
    assert list((await Library().export(Path("first"))).withheld) == ["broken"]
    assert (await Library().export(Path("second"), reviewed=["broken"])).withheld == {}
