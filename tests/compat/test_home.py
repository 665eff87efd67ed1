"""A home and an export that Habilis 0.1.0 made open whole. `record.py` says what they hold."""

import json
from pathlib import Path

from compat.snapshots import habilis, read, restore_folder

from habilis import Agent, Allow, tool
from habilis.settings import load_settings
from habilis.testing import ScriptedModel


def as_json(*arguments, **options):
    return json.loads(habilis(*arguments, "--json", **options))


def value(name, *flags, **arguments):
    return as_json("tools", "run", name, "--args", json.dumps(arguments), *flags)["result"]


def names(*flags):
    return sorted(item["name"] for item in as_json("tools", "list", *flags))


def test_tools_keep_their_versions_tests_and_toolsets(ids):
    assert names() == ["double", "invoice", "report", "tax", "whoami"]
    assert names("--toolset", "keiri") == ["tax"]
    assert as_json("tools", "show", "double")["blind"] is True
    assert as_json("tools", "search", "消費税")[0]["name"] == "tax"
    habilis("tools", "test")
    assert value("tax", yen=1000) == 100
    assert value("invoice", yen=2000) == 2200
    habilis("tools", "rollback", "tax")
    assert value("tax", yen=1000) == 80


def test_grants_secrets_and_settings_hold(ids):
    assert value("whoami") == len("not-a-real-key")
    assert load_settings().tool_seconds == 45


def test_a_conversation_goes_on_with_the_file_that_it_made(ids, home):
    assert len(as_json("log")) == 11
    model = ScriptedModel("It is there.")
    Agent(model).run_sync("Where is it?", conversation=ids["report"])
    made = home / "outputs" / ids["report"] / "c1" / "report.txt"
    assert str(made) in model.requests[0].text
    assert made.read_text() == "March: 1320"
    habilis("log", ids["report"], "--delete")
    assert not made.exists()


async def test_a_paused_plan_takes_the_answer_to_its_stored_question(ids):
    paid = []

    @tool(needs_approval=True)
    def pay(yen: int) -> None:
        paid.append(yen)

    agent = Agent(ScriptedModel("Paid."), tools=[pay])
    result = await agent.resume(ids["paused_plan"], {"c1.2": "yes"})
    assert (result.status, paid) == ("done", [500])


def test_a_paused_grant_takes_the_answer_to_its_stored_question(ids):
    assert as_json("resume", ids["paused"], "--approve", "c1")["status"] == "done"
    assert names("--toolset", "keiri") == ["tax", "whoami"]


async def test_a_stored_question_gains_its_typed_fields_when_it_is_asked_again(ids):
    [question] = (await Agent(ScriptedModel()).resume(ids["paused"])).questions
    assert question.kind == "grant"
    assert question.needs == Allow(hosts=("bank.example",), secrets=("SHOP_KEY",))
    assert f'"topic":"{question.topic}"' in read("home.sql")


def test_a_claim_to_be_read_only_is_asked_about_again_since_it_now_allows_retries(ids):
    approve = "resume", ids["paused_read_only"], "--approve", "c1"
    [question] = as_json(*approve, codes=(3,))["questions"]
    assert question["subject"]["read_only"] is True
    assert as_json(*approve)["status"] == "done"


def test_an_export_is_imported_whole():
    restore_folder("export.json", Path("old"))
    habilis("tools", "import", "old", "--allow-host", "shop.example", "--allow-secret", "SHOP_KEY")
    assert names() == ["double", "invoice", "report", "tax", "whoami"]
    assert value("invoice") == 1320
    assert as_json("tools", "show", "invoice")["tested"] is True
    assert as_json("tools", "show", "double")["contract"]["requirement"] == "Twice a number."
    assert as_json("tools", "show", "tax")["tests"] == Path("old/test_tax.py").read_text()
