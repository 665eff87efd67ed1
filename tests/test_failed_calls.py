"""A direct call that is killed or cannot save: how it resumes, and what the records say of it."""

import os
import time
from pathlib import Path

import pytest
from posting import add_post, inbox
from samples import add, direct, resume, runtime
from test_never_twice import killed, prepare
from ways import HELLO, latest

from habilis import Allow, Library, RunRequest
from habilis.api.conversation_log import LoggedCall, timestamp
from habilis.api.runtime import result_of
from habilis.cli.report import what_next
from habilis.forge.repair import live_failure
from habilis.library import staging, stored_tool

APPEND = '''
from pathlib import Path

def append(file: Path) -> None:
    """Add a mark to a file."""
    file.write_text(file.read_text() + "+")
'''
LEDGER = {"file": "data/ledger.txt"}
WRITE = Allow(write=("data",))


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with inbox() as server:
        yield server


@pytest.fixture
async def ledger():
    await add("append", APPEND)
    Path("data").mkdir()
    (file := Path(LEDGER["file"])).write_text("a")
    return file


async def counts(name):
    """Return a tool's uses, its failures, and how many of those count towards archiving."""
    [stats] = [tool for tool in await Library().stats() if tool.name == name]
    assert sum(run.calls for run in await Library().runs(name)) == stats.uses
    calls = await runtime().toolset.store.change(lambda tools: tools.last_calls(name, 1, 99))
    return stats.uses, stats.failures, sum(not succeeded for succeeded, _ in calls)


async def logged(conversation):
    log = await runtime().conversations.read(conversation)
    steps = [step for run in log.runs for step in run.steps if isinstance(step, LoggedCall)]
    return [run.status for run in log.runs], steps


@pytest.mark.parametrize("way", ["cli", "routine"])
async def test_a_killed_call_is_counted_and_the_first_resume_asks(server, way):
    await prepare(way, server)
    server.open()
    before = (await counts("post"))[0]
    await killed(way, server)
    assert await counts("post") == (before + 1, 1, 0)
    if way == "routine":
        assert (await counts("report"))[:2] == (1, 1)
    conversation, began = (await latest()).conversation, time.time() - 3600
    await runtime().database.write(
        "UPDATE steps SET at = ? WHERE conversation = ?", (began, conversation)
    )
    [question] = (await resume(conversation)).questions
    assert (question.kind, server.posts) == ("repeat_call", 1)
    statuses, calls = await logged(conversation)
    assert (statuses, calls[0].at) == (["failed", "paused"], timestamp(began))
    assert (await resume(conversation, {question.call: "yes"})).status == "done"
    assert (await counts("post"), server.posts) == ((before + 2, 1, 0), 2)
    if way == "routine":
        assert (await counts("report"))[:2] == (2, 1)


async def test_a_conflict_is_counted_and_a_resume_tries_again(ledger, monkeypatch):
    apply = staging.apply_changes
    with monkeypatch.context() as patch:
        patch.setattr(staging, "apply_changes", lambda *a: (ledger.write_text("b"), apply(*a))[1])
        failed = await direct("append", LEDGER, allow=WRITE, approve=lambda _: "always")
    assert (failed.status, failed.can_resume) == ("failed", True)
    assert not any(line.startswith("Saved") for line in what_next(failed, []))
    assert await counts("append") == (1, 1, 0)
    toolset = runtime().toolset
    assert not await live_failure(await toolset.store.require("append"), await latest(), toolset)
    for _ in range(2):
        assert (await resume(failed.conversation)).status == "done"
    assert ledger.read_text() == "b+"
    assert (await logged(failed.conversation))[0] == ["failed", "done"]


async def test_a_call_that_lacked_a_grant_is_counted_and_resumes_with_it(ledger):
    conversation = (await direct("append", LEDGER)).conversation
    request = RunRequest(conversation=conversation, allow=WRITE)
    assert (await result_of(runtime().resume(request))).status == "failed"  # It may not replace.
    assert (await counts("append"), ledger.read_text()) == ((2, 2, 0), "a")
    request = RunRequest(conversation=conversation, approve=lambda _: "yes")
    assert (await result_of(runtime().resume(request))).status == "done"
    assert ledger.read_text() == "a+"


async def test_a_tools_own_failure_counts_against_it(ledger):
    ledger.write_bytes(b"\xff")
    assert not (await direct("append", LEDGER, allow=WRITE)).can_resume
    assert await counts("append") == (1, 1, 1)


@pytest.mark.parametrize(("answer", "posts"), [("yes", 2), ("no", 1)])
async def test_one_answer_settles_a_repeat(server, answer, posts):
    await add_post(server, always=False)
    server.open()
    server.faults.append(500)
    failed = await direct("post", HELLO, by_user=False, approve=lambda _: "yes")
    [question] = (await resume(failed.conversation)).questions
    assert question.kind == "repeat_call"
    result = await resume(failed.conversation, {question.call: answer})
    assert (result.questions, server.posts) == ((), posts)


async def test_the_log_shows_a_read_only_tools_retries(server, monkeypatch):
    monkeypatch.setattr(stored_tool, "RETRY_SECONDS", (0, 0, 0))
    await add_post(server, read_only=True)
    server.open()
    server.faults += [503] * 4
    conversation = (await direct("post", HELLO)).conversation
    await resume(conversation)
    assert [len(call.retries) for call in (await logged(conversation))[1]] == [3, 0]
