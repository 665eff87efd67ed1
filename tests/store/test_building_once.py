import asyncio
import json
import sys

import pytest
from samples import RIGHT, TESTS, fenced, header, make_leap, runtime

from habilis import ModelError, Progress
from habilis.store import claims

MANY_AT_ONCE = """
import asyncio, json, sys
from habilis import Agent

async def main(agent):
    results = await asyncio.gather(*(agent.run(f"{sys.argv[1]}-{n}") for n in range(25)))
    print(json.dumps([result.calls[-1].result for result in results]))

asyncio.run(main(Agent()))
"""


async def test_fifty_runs_in_two_processes_build_it_once(database, served):
    asked, loop, everyone = [], asyncio.get_running_loop(), asyncio.Event()

    def order(request):
        if len(request.items) > 1:
            return "done"
        asked.append(request)
        if len(asked) == 50:
            loop.call_soon_threadsafe(everyone.set)
        wording = f"Whether a year is a leap year, for {request.last.split()[0]}."
        return make_leap(requirement=wording, first_call={"year": 2024})

    def write(request):
        asyncio.run_coroutine_threadsafe(everyone.wait(), loop).result(60)
        return fenced(RIGHT)

    _, writer, examiner = served(*[order] * 100, writer=[write], examiner=[fenced(TESTS)])
    command, piped = [sys.executable, "-c", MANY_AT_ONCE], asyncio.subprocess.PIPE
    processes = [
        await asyncio.create_subprocess_exec(*command, name, stdout=piped) for name in "ab"
    ]
    printed = [json.loads((await each.communicate())[0]) for each in processes]
    assert printed == [[True] * 25] * 2
    assert len(writer.requests) == len(examiner.requests) == 1
    assert await database.read("SELECT count(*) FROM versions") == [(1,)]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(claims, "SILENT_SECONDS", 0.3)


def builder(team, source=RIGHT, **options):
    staff = {"writer": [fenced(source)], "examiner": [fenced(TESTS)]}
    return team(make_leap(), "done", **staff, **options).agent


async def test_a_builder_that_died_is_overtaken(database, team, impatient):
    await database.write("INSERT INTO claims VALUES (?, 'dead', 7)", ("default/is_leap",))
    events = [event async for event in builder(team).stream("leap")]
    assert any(isinstance(each, Progress) and "waiting" in each.text for each in events)
    assert "admitted" in events[-1].result.calls[0].result
    assert await database.read("SELECT * FROM claims") == []


async def test_a_resumed_run_does_not_wait_for_its_own_dead_claim(database, team):
    staff = {"writer": [fenced(RIGHT)], "examiner": [fenced(TESTS)]}
    agent = team(ModelError("down"), make_leap(), "done", **staff).agent
    with pytest.raises(ModelError):
        await agent.run("leap")
    [(conversation,)] = await database.read("SELECT DISTINCT conversation FROM steps")
    assert await claims.Claim(database, "default/is_leap", conversation).take(None)
    events = [event async for event in agent.resuming(conversation)]
    assert not any(isinstance(each, Progress) and "waiting" in each.text for each in events)
    assert "admitted" in events[-1].result.calls[0].result
    assert await database.read("SELECT * FROM claims") == []


async def test_a_builder_that_waits_on_a_person_blocks_nobody(database, team, impatient):
    asking = header(hosts=["example.com"]) + RIGHT
    assert (await builder(team, asking).run("leap")).status == "paused"
    assert await database.read("SELECT * FROM claims") == []
    meanwhile = []

    async def dither(question):
        meanwhile.append(await asyncio.wait_for(builder(team).run("leap"), 30))
        return "yes"

    late = await builder(team, asking, approve=dither).run("leap")
    assert "admitted" in meanwhile[0].calls[0].result
    assert "in use" in late.calls[0].error, "The overtaken build must not replace the other."
    assert len(await runtime().toolset.store.versions("is_leap")) == 1
