import random
from pathlib import Path

import pytest
from samples import RIGHT, TESTS, add, fenced, make_leap, runtime, use

from habilis import Agent
from habilis.entries import CallStarted, RunRequested
from habilis.errors import ModelError
from habilis.models import cost
from habilis.store import Journal, conversations
from habilis.testing import ScriptedModel
from habilis.transcript import Message, Usage

SAVE = '''
from pathlib import Path

def save(text: str) -> str:
    """Save a note."""
    Path("note.txt").write_text(text)
    return text
'''


def scripted(name, *steps):
    model = ScriptedModel(*steps, name=name)
    model.endpoint = f"https://{name.partition(':')[0]}.invalid/v1"
    return model


def holders(home, word):
    return [path for path in home.rglob("*") if path.is_file() and word in path.read_bytes()]


async def test_the_list_is_newest_first_with_each_status(habilis, team):
    assert habilis("log", "--json").json == []
    await add("is_leap", RIGHT)
    agent = team("はい", "Two", ModelError("down")).agent
    first = await agent.run("うるう年？\n\x1b[2J" + "長" * 500)
    second = await agent.run("Second")
    with pytest.raises(ModelError):
        await agent.run("Again", conversation=second.conversation)
    listed = habilis("log", "--json").json
    assert [(each["request"][:5], each["status"]) for each in listed] == [
        ("Secon", "failed"),
        ("うるう年？", "done"),
        ("(add_", "done"),
    ]
    _, line = habilis("log", "--limit", 2).out.splitlines()
    assert line.startswith(first.conversation) and "\x1b" not in line and len(line) < 100


async def test_each_step_has_its_provider_tokens_and_cost(habilis):
    Path("chart.png").write_bytes(b"\x89PNG" + bytes(96))
    agent = Agent(
        scripted("openai:gpt-4o", make_leap(first_call={"year": 2024}), "Yes"),
        writer_model=scripted("anthropic:claude-sonnet-4-5", fenced(RIGHT)),
        examiner_model=scripted("ollama:local", fenced(TESTS)),
    )
    result = await agent.run("Is 2024 leap?", files=["chart.png"])
    log = habilis("log", result.conversation, "--json").json
    [run] = log["runs"]
    calls = {step["name"]: step for step in run["steps"] if step["type"] == "call"}
    assert (run["status"], run["answer"], calls["is_leap"]["result"]) == ("done", "Yes", True)
    assert Usage(**log["usage"]) == result.usage

    providers = {each["roles"][0]: each for each in log["providers"]}
    replies = [step for step in run["steps"] if step.get("role") == "agent"]
    prices = [cost("openai:gpt-4o", Usage(**reply["usage"])) for reply in replies]
    assert [reply["cost"] for reply in replies] == prices and len(prices) == 2
    assert providers["agent"]["cost"] == pytest.approx(sum(prices))
    assert providers["writer"]["cost"] > 0
    assert providers["examiner"]["cost"] is run["cost"] is log["cost"] is None
    assert [len(providers[role]["media"]) for role in ("agent", "writer")] == [1, 0]

    text = habilis("log", result.conversation).out
    for shown in (
        "writer: anthropic:claude-sonnet-4-5 at https://anthropic.invalid/v1",
        "chart.png (image/png, 100 bytes)",
        "is_leap(year=2024)",
        f"${prices[0]:.6f}",
    ):
        assert shown in text
    assert text.endswith("cost unknown\n")


async def test_a_request_is_put_down_to_the_model_that_got_it_even_with_no_reply(habilis):
    first = await Agent(scripted("a:one", "Hello")).run("Public")
    with pytest.raises(ModelError):
        await Agent(scripted("b:two", ModelError("down"))).run(
            "Private", conversation=first.conversation
        )
    runs = habilis("log", first.conversation, "--json").json["runs"]
    sent = [
        (s["model"], str(s["sent"]), s["reply"]) for r in runs for s in r["steps"] if "sent" in s
    ]
    assert [(model, "Public" in text, "Private" in text, reply) for model, text, reply in sent] == [
        ("a:one", True, False, "Hello"),
        ("b:two", True, True, None),
    ]


async def test_a_killed_run_shows_its_call_as_unknown(habilis):
    journal = Journal(runtime().database)
    await journal.save(RunRequested("Pay"), CallStarted("c1", "pay", {}))
    text = habilis("log", journal.conversation).out
    assert "outcome is unknown" in text and "unfinished" in text


async def test_deletion_leaves_no_trace_in_the_home(habilis, team, home):
    await add("save", SAVE)
    agent = team(use("save", text="zyxqwk"), "Saved zyxqwk", "Kept", "Found").agent
    doomed = await agent.run("Save the note zyxqwk")
    kept = await agent.run("Save something else")
    before = {path.relative_to(home).parts[0] for path in holders(home, b"yxqwk")}
    assert {"habilis.db-wal", "index", "outputs"} <= before

    assert habilis("log", doomed.conversation, "--delete").code == 0
    assert holders(home, b"yxqwk") == holders(home, doomed.conversation.encode()) == []
    assert await conversations.requests(agent.runtime.database) == ["Save something else"]
    assert habilis("tools", "search", "save a note").out.startswith("save(")
    assert (await agent.run("Save more", conversation=kept.conversation)).answer == "Found"


async def test_deletion_leaves_no_copy_of_rows_that_moved_between_pages(home):
    database, chance = runtime().database, random.Random(1)
    journals = [Journal(database, f"conversation{number:02}") for number in range(40)]
    for _ in range(1500):
        journal = chance.choice(journals)
        await journal.save(Message(f"said-{journal.conversation} " * chance.choice([1, 3, 10, 40])))
    for journal in chance.sample(journals, 30):
        await conversations.delete(database, journal.conversation)
        assert holders(home, f"said-{journal.conversation}".encode()) == []


def test_only_a_conversation_that_exists_can_be_shown_or_deleted(habilis, home):
    (home / "outputs").mkdir()
    for arguments in (["nothing"], ["--delete"], ["..", "--delete"], ["", "--delete"]):
        ran = habilis("log", *arguments)
        assert (ran.code, ran.err.count("\n")) == (2, 1)
    assert (home / "outputs").is_dir()
