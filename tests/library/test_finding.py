import json
import sqlite3
from contextlib import closing

import pytest
from samples import RIGHT, add, header, runtime, use

from habilis import Agent
from habilis.store import conversations
from habilis.testing import ScriptedModel, call
from habilis.tools.index import Document, SearchIndex
from habilis.transcript import ToolSpec


def tool_file(name, summary, *requests):
    return header(requests=list(requests)) + f'def {name}(text: str):\n    "{summary}"'


@pytest.fixture
async def library():
    await add("wareki", tool_file("wareki", "Convert an era date.", "和暦を西暦に変換"))
    await add("quote", tool_file("quote", "The price of a stock.", "AAPLの株価を教えて"))
    await add("payees", tool_file("payees", "Total by payee.", "ＣＳＶを支払先ごとに集計して"))
    await add("is_leap", RIGHT)
    return runtime().toolset


async def offered(request, conversation=None):
    model = ScriptedModel("ok")
    await Agent(model).run(request, conversation=conversation)
    lines = model.requests[0].last.rpartition("Offered tools:\n")[2].splitlines()
    return [line.partition("(")[0] for line in lines if "  # " in line or line.isidentifier()]


def test_nine_in_ten_public_requests_find_their_tool(shared):
    tools, queries = (
        [
            json.loads(line)
            for line in shared(f"data/toolsearch/{name}.jsonl").read_bytes().splitlines()
        ]
        for name in ("tools", "queries")
    )
    with closing(sqlite3.connect(":memory:")) as connection:
        index = SearchIndex(connection)
        index.put([Document(ToolSpec(**each), "") for each in tools])
        found = [any(o.name in q["gold"] for o in index.search(q["query"], 5)) for q in queries]
    assert sum(found) / len(found) >= 0.9


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("和暦変換", "wareki"),
        ("csvの支払先別の合計", "payees"),
        ("うるう年ですか", "is_leap"),
        ("share prices", "quote"),
        ('"leap" OR (NEAR*', "is_leap"),
    ],
)
async def test_search_in_both_languages(library, query, name):
    assert [offer.name for offer in await library.search(query, 5)] == [name]


async def test_talk_is_offered_nothing(library):
    assert await offered("Hello, could you help me write a haiku about autumn?") == []
    model = ScriptedModel(call("find_tools", query="俳句"), "ok")
    await Agent(model).run("俳句")
    assert "try English" in model.requests[1].last


async def test_a_short_request_is_offered_the_tools_used_lately(library):
    await Agent(ScriptedModel(use("quote", text="AAPL"), "ok")).run("AAPL")
    assert await offered("トヨタは？") == ["quote"]


async def test_earlier_turns_count(library):
    conversation = (await Agent(ScriptedModel("ok"), library=False).run("和暦の話")).conversation
    assert await offered("では平成元年の場合は全部どうなる", conversation) != []


async def test_a_served_request_is_indexed_until_its_conversation_is_deleted(library):
    result = await Agent(ScriptedModel(use("payees", text="x"), "ok")).run("月次の締め作業")
    assert [offer.name for offer in await library.search("締め作業", 5)] == ["payees"]
    await conversations.delete(library.database, result.conversation)
    assert await library.search("締め作業", 5) == []


async def test_a_new_version_replaces_the_old_in_the_index(library):
    await library.search("stock", 5)
    await add("quote", tool_file("quote", "A famous saying."))
    assert await library.search("stock", 5) == []
    assert "famous" in (await library.search("saying", 5))[0].line
