"""A PostgreSQL database that Habilis 0.1.0 made opens whole, with its signatures and its queue."""

import asyncio
import json

import procrastinate
import pytest
from clusters import administer
from compat.snapshots import habilis, read, restore_folder

from habilis import Agent, tool
from habilis.testing import ScriptedModel
from habilis.worker import QueuedAgent, Worker


@pytest.fixture
def ids(postgres, home):
    restore_folder("team_home.json", home)
    administer(postgres, read("team.sql", home))
    administer(postgres, procrastinate.schema.SchemaManager.get_schema())
    administer(postgres, read("team_jobs.sql"))
    administer(postgres, "UPDATE grants SET owner = current_user")
    administer(postgres, "UPDATE runs SET owner = current_user")
    return json.loads((home / "conversations.json").read_text())


def paying(paid, **options):
    @tool(needs_approval=True)
    def pay(yen: int) -> None:
        paid.append(yen)

    return Agent(ScriptedModel("Paid."), tools=[pay], **options)


def test_tools_and_signed_grants_hold(ids):
    assert habilis("tools", "run", "whoami").strip() == str(len("not-a-real-key"))
    habilis("tools", "rollback", "tax")
    assert habilis("tools", "run", "tax", "--args", '{"yen": 1000}').strip() == "80"


async def test_an_approval_that_this_home_signed_holds(ids):
    result = await paying(paid := []).resume(ids["paused"], {"c1": "yes"})
    assert (result.status, paid) == ("done", [1, 2])


async def test_another_home_is_asked_again(ids):
    result = await paying(paid := [], home="other").resume(ids["paused"], {"c1": "yes"})
    assert ([question.call for question in result.questions], paid) == (["c2"], [1])


async def test_a_queued_run_is_taken_with_its_attachment(ids):
    model = ScriptedModel("Paid.")
    worker = asyncio.create_task(Worker(Agent(model, home="worker")).run())
    try:
        result = await QueuedAgent().resume(ids["queued"])
    finally:
        worker.cancel()
        await asyncio.gather(worker, return_exceptions=True)
    assert result.answer == "Paid."
    assert "Pay the bill" in model.requests[0].text
    assert "500 yen" in model.requests[0].text
