"""Which rows count as the same when a batch is run again, and one invocation at a time."""

import asyncio
import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import runtime

from habilis import Agent, UsageError
from habilis.batch import Batch, PromptTask, ToolTask, read_table
from habilis.testing import ScriptedModel


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")


@pytest.fixture
async def server(database, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with inbox() as server:
        await add_post(server)
        server.open()
        yield server


async def post(rows, name="in.csv", **options):
    Path(name).write_text(rows)
    task = ToolTask(runtime(), (await runtime().toolset.get("post")).spec, {})
    batch = Batch(task, read_table(Path(name), task.wanted), concurrency=1)
    await batch.run(**options)
    return batch.outcomes


def ids(outcomes):
    return [outcome.conversation for outcome in outcomes]


async def forget_records():
    """Leave the database as a version that kept no record of each row left it."""
    await runtime().database.write("DELETE FROM batches WHERE job LIKE ?", ("%/record%",))


async def test_a_column_that_the_tool_does_not_read_repeats_nothing(server):
    server.faults += [None, 500]
    first = await post("text,備考\na,\nb,\n")
    for rows in ("text,備考\na,済\nb,確認中\n", "text,備考,担当\na,済,\nb,,\n", "Text\na\nb\n"):
        again = await post(rows)
        assert (ids(again), server.posts) == (ids(first), 2)
        assert [(row.status, row.needs_answer) for row in again] == [
            ("done", False),
            ("failed", True),
        ]
    await post("text\na\nb\nc\n")
    assert server.posts == 3


async def test_a_row_that_may_be_new_is_not_passed_over_in_silence(server):
    await post("text,month\na,May\nb,May\n")
    changed, same = await post("text,month\na,June\nb,May\n")
    assert (bool(changed.note), same.note, server.posts) == (True, "", 2)


async def test_equal_rows_count_separately_and_keep_their_own_results(server):
    x, y = ids(await post("text,memo\na,x\na,y\n"))
    assert ids(await post("text,memo\na,y\na,x\n")) == [y, x]
    assert ids(await post("text,memo\na,1\na,2\n")) == [y, x]
    assert server.posts == 2
    # The new row has the cells with which another began.
    new, *old = ids(await post("text,memo\na,x\na,1\na,2\n"))
    assert (old, new in old, server.posts) == ([y, x], False, 3)
    await post("text\na\na\na\n")
    assert server.posts == 3


async def test_a_prompts_row_is_its_prompt():
    model = ScriptedModel("one", "two")
    for rows, answer in [("n,memo\n1,\n", "one"), ("n,memo\n1,済\n", "one"), ("n\n2\n", "two")]:
        Path("in.csv").write_text(rows)
        task = PromptTask(Agent(model, library=False), "Say {n}")
        await (batch := Batch(task, read_table(Path("in.csv"), task.wanted))).run()
        assert batch.outcomes[0].result == answer


async def test_rows_from_before_records_are_found_by_their_cells_or_their_calls(server):
    server.faults += [None, None, 500]
    first = await post("text,memo\na,\nb,\nb,\nc,\n")
    await forget_records()
    again = await post("text,memo\na,済\nb,済\nb,済\nc,\nd,\n")
    assert (ids(again)[:4], server.posts) == (ids(first), 5)
    assert [bool(row.note) for row in again] == [True, True, True, False, False]
    assert (ids(await post("text\na\nb\nb\nc\nd\n")), server.posts) == (ids(again), 5)


async def test_a_new_batch_takes_no_rows_of_another(server):
    await post("text\na\n")
    await forget_records()
    await post("text\na\n", "other.csv")
    await post("text\na\n", restart=True)
    assert server.posts == 3


async def test_an_old_batch_does_a_row_that_only_another_has_done(server):
    await post("text\na\nb\nb\n", "january.csv")
    await post("text\na\n", "february.csv")
    await forget_records()
    outcomes = await post("text\na\nb\nb\n", "february.csv")
    assert ([row.earlier for row in outcomes], server.posts) == ([True, False, False], 6)


async def test_a_batch_runs_once_at_a_time_and_a_kill_frees_it(server, habilis):
    arrived, dead = threading.Event(), threading.Event()
    server.faults.append(lambda: (arrived.set(), dead.wait(60)))
    Path("in.csv").write_text(rows := "text\na\n")
    command = "batch", "in.csv", "--tool", "post"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "habilis", *command, "-o", "first.csv", start_new_session=True
    )
    try:
        assert await asyncio.to_thread(arrived.wait, 60)
        steps = await runtime().database.read("SELECT count(*) FROM steps")
        with pytest.raises(UsageError):
            await post(rows, restart=True)
        second = habilis(*command)
        assert (second.code, second.out) == (2, "")
        assert await runtime().database.read("SELECT count(*) FROM steps") == steps
    finally:
        os.kill(process.pid, signal.SIGKILL)
        await process.wait()
        dead.set()
    await asyncio.sleep(0.2)  # PostgreSQL has to notice the closed connection.
    [row] = await post(rows)
    assert (row.status, row.needs_answer, server.posts) == ("failed", True, 1)
