import asyncio
import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest
from clusters import administer
from samples import add, header, use

from habilis import (
    Agent,
    Allow,
    Budget,
    BudgetExceeded,
    CallFinished,
    ModelError,
    RunRequest,
    TextDelta,
    ToolContext,
    UsageError,
    tool,
)
from habilis.api.runtime import result_of
from habilis.errors import OutputMismatch
from habilis.store import Journal, conversations
from habilis.testing import ScriptedModel, call
from habilis.worker import QueuedAgent, Worker

ROOT = Path(__file__).parents[2]
SHOUT = '''
from pathlib import Path

def shout(source: Path) -> Path:
    """Write a file's text, or that of a folder's files, in capitals."""
    files = sorted(source.rglob("*")) if source.is_dir() else [source]
    Path("loud.txt").write_text("".join(each.read_text().upper() for each in files))
    return Path("loud.txt")
'''


@pytest.fixture
async def hire(postgres):
    """Starts a worker that has a home of its own. Cancelling what it returns stops it."""
    tasks = []

    def start(*steps, stall_seconds=30, **options):
        home = f"worker{len(tasks)}"
        agent = Agent(ScriptedModel(*steps), home=home, **options)
        tasks.append(asyncio.create_task(Worker(agent, stall_seconds=stall_seconds).run()))
        return tasks[-1]

    yield start
    await stop(*tasks)


async def stop(*workers):
    for worker in workers:
        worker.cancel()
    for outcome in await asyncio.gather(*workers, return_exceptions=True):
        assert isinstance(outcome, asyncio.CancelledError)


def attached(request):
    return request.items[0].text.partition("Attached: ")[2].splitlines()[0]


@tool(needs_approval=True)
def pay(yen: int) -> str:
    return f"paid {yen}"


async def test_events_attachments_and_artifacts_cross(hire, home):
    await add("shout", SHOUT)
    Path("notes").mkdir()
    Path("notes/a.txt").write_text("quiet " * 2**20)
    Path("notes/.env").write_text("KEY=1")
    hire(lambda request: use("shout", source=attached(request)), "Done\nnow")
    queue = QueuedAgent()
    events = [event async for event in queue.stream("shout", files=["notes"])]
    result = events[-1].result
    assert "".join(each.text for each in events if isinstance(each, TextDelta)) == "Done\nnow"
    [finished] = [each for each in events if isinstance(each, CallFinished)]
    made = home / "outputs" / result.conversation / "c1" / "loud.txt"
    assert [finished.result] == [*finished.artifacts] == result.artifacts == [str(made)]
    assert made.read_text() == "QUIET " * 2**20
    database = queue.runtime.database
    assert not await database.read("SELECT 1 FROM files WHERE name LIKE '%.env'")
    await conversations.delete(database, result.conversation)
    for table in ("files", "runs", "events"):
        assert not await database.read(f"SELECT 1 FROM {table}")


async def test_another_worker_goes_on_with_the_files_after_an_approval(hire):
    await add("shout", SHOUT)
    Path("a.txt").write_text("quiet")
    first = hire(
        lambda request: use("shout", source=attached(request)), call("pay", yen=5), tools=[pay]
    )
    paused = await QueuedAgent().run("go", files=["a.txt"])
    assert paused.status == "paused" and "pay(yen=5)" in paused.questions[0].text
    await stop(first)

    def as_told(request):
        made = request.items[2].text
        assert "worker0" in made
        return [use("shout", source=attached(request)), use("shout", source=made)]

    hire(as_told, "ok", tools=[pay])
    with pytest.raises(UsageError, match="No question waits for c9"):
        await QueuedAgent().resume(paused.conversation, {"c9": "yes"})
    result = await QueuedAgent().resume(paused.conversation, {"c2": "yes"})
    assert result.calls[1].result == "paid 5"
    assert [Path(each).read_text() for each in result.artifacts] == ["QUIET"] * 3


async def test_an_approver_answers_from_the_submitters_side(hire):
    hire(call("pay", yen=1), call("pay", yen=999), "[1, 2]", "again", tools=[pay])
    queue = QueuedAgent(approve=lambda question: "999" not in question.text)
    result = await queue.run("pay", output=list[int])
    assert result.calls[0].result == "paid 1" and "declined" in result.calls[1].error
    assert result.output == [1, 2]
    assert (await queue.run("more", conversation=result.conversation)).answer == "again"


@pytest.mark.parametrize("queued", [False, True])
async def test_an_answer_of_the_wrong_type_is_sent_back_twice(hire, queued):
    steps = call("pay", yen=1), "one", '["two"]', "[3]", "a", "b", "c", "[4]"
    if queued:
        hire(*steps, tools=[pay])
    agent = QueuedAgent() if queued else Agent(ScriptedModel(*steps), tools=[pay])
    result = await agent.run("count", output=list[int], approve=lambda question: True)
    assert (result.output, result.usage.model_calls, len(result.calls)) == ([3], 4, 1)
    with pytest.raises(OutputMismatch) as failed:
        await agent.run("again", output=list[int])
    [run] = (await agent.conversations.read(failed.value.conversation)).runs
    assert (run.request, run.status, run.usage.model_calls) == ("again", "failed", 3)
    assert (await agent.resume(failed.value.conversation, output=list[int])).output == [4]


async def test_a_queued_run_has_its_own_limits_and_the_workers_deps(hire):
    def whoami(context: ToolContext) -> str:
        return context.deps

    hire(call("whoami"), "cut", tools=[whoami], deps="the worker")
    result = await QueuedAgent().run("go", max_rounds=1)
    assert (result.cut_short, result.calls[0].result) == (True, "the worker")
    for options in ({"deps": 1}, {"model": "chat:other"}, {"allow": Allow(read=("/",))}):
        with pytest.raises(UsageError):
            await QueuedAgent().run("go", **options)


async def test_a_failure_keeps_its_type_and_can_be_resumed(hire):
    hire(ModelError("overloaded", status=529), RuntimeError("a bug"), "fine")
    with pytest.raises(ModelError, match="overloaded") as failed:
        await QueuedAgent().run("hi")
    assert failed.value.status == 529
    with pytest.raises(Exception, match="worker failed with RuntimeError: a bug"):
        await QueuedAgent().resume(failed.value.conversation)
    assert (await QueuedAgent().resume(failed.value.conversation)).answer == "fine"


async def test_a_resumed_run_keeps_its_budget_under_the_workers(hire):
    hire(call("pay", yen=1), "paid", tools=[pay], budget=Budget(tokens=10**6))
    paused = await QueuedAgent(budget=Budget(tokens=1)).run("pay")
    with pytest.raises(BudgetExceeded):
        await QueuedAgent().resume(paused.conversation, {"c1": "yes"})


async def submitted(queue, prompt):
    async with aclosing(queue.stream(prompt)) as events:
        return (await anext(events)).conversation


async def test_a_run_outlives_its_submitter_and_has_its_conversation_to_itself(hire):
    conversation = await submitted(queue := QueuedAgent(), "hi")
    with pytest.raises(UsageError, match="has not ended"):
        await queue.run("too soon", conversation=conversation)
    hire("hello")
    assert (await QueuedAgent().resume(conversation)).answer == "hello"


async def test_a_worker_whose_epoch_has_passed_writes_nothing_more(hire, postgres):
    """Its successor has written nothing yet, so only the epoch can stop it."""
    entered, release, sent = asyncio.Event(), asyncio.Event(), []

    async def send(n: int) -> None:
        sent.append(n)
        entered.set()
        await release.wait()

    worker = hire([call("send", n=1), call("send", n=2)], tools=[send])
    conversation = await submitted(queue := QueuedAgent(), "go")
    await entered.wait()
    before = (await Journal.load(queue.runtime.database, conversation)).entries
    administer(postgres, "UPDATE runs SET epoch = epoch + 1")
    release.set()
    await stop(worker)
    assert (await Journal.load(queue.runtime.database, conversation)).entries == before
    assert sent == [1] and await queue.is_open(conversation)
    await queue.stop(conversation)
    assert (await conversations.recent(queue.runtime.database, 1))[0].status == "failed"
    assert not await queue.is_open(conversation)


async def test_a_worker_that_shuts_down_hands_its_runs_on(hire):
    entered = asyncio.Event()

    async def send() -> None:
        entered.set()
        await asyncio.Event().wait()

    first = hire(call("send"), tools=[send], stall_seconds=0.3)
    running = asyncio.create_task(QueuedAgent().run("go"))
    await entered.wait()
    await stop(first)
    hire("carried on", tools=[send])
    result = await running
    assert result.answer == "carried on" and "unknown" in result.calls[0].error


async def test_a_worker_that_was_struck_off_joins_again(hire, postgres):
    hire("one", "two")
    assert (await QueuedAgent().run("a")).answer == "one"
    administer(postgres, "DELETE FROM procrastinate_workers")
    assert (await asyncio.wait_for(QueuedAgent().run("b"), 30)).answer == "two"


async def test_a_job_whose_fetch_went_unanswered_is_not_lost(hire, postgres):
    hire("one", "two", stall_seconds=0.6)
    await (queue := QueuedAgent()).run("a")
    await submitted(QueuedAgent(toolset="unserved"), "b")
    administer(
        postgres,
        "UPDATE runs SET queue = 'default'; UPDATE procrastinate_jobs SET status = 'doing', "
        "worker_id = (SELECT id FROM procrastinate_workers) WHERE queue_name = 'unserved'",
    )
    [(conversation,)] = administer(postgres, "SELECT conversation FROM runs WHERE status = 'open'")
    assert (await asyncio.wait_for(queue.resume(conversation), 30)).answer == "two"


async def test_a_submitter_gets_only_what_the_worker_allows(hire, monkeypatch):
    reveal = '''
import os

def {0}() -> int:
    """The length of a secret."""
    return len(os.environ["{1}"])
'''
    for name, secret in (("lent", "SHOP_KEY"), ("kept", "MODEL_KEY")):
        monkeypatch.setenv(secret, "12345")
        source = header(secrets=[secret]) + reveal.format(name, secret)
        await add(name, source, allow=Allow(secrets=(secret,)))
    await add("shout", SHOUT)
    Path("private.txt").write_text("the worker's")
    hire([use("lent"), use("kept")], "ok", allow=Allow(secrets=("SHOP_KEY",)))
    queue = QueuedAgent(allow=Allow(secrets=("MODEL_KEY",)))
    lent, kept = (await queue.run("go")).calls
    assert lent.result == 5 and "--allow-secret" in kept.error
    arguments = {"source": str(Path("private.txt").resolve())}
    request = RunRequest(tool="shout", arguments=arguments, by_user=True, queue=True)
    result = await result_of(queue.runtime.start(request))
    assert "not attached or granted" in result.error
    with pytest.raises(UsageError, match="Attach files instead"):
        QueuedAgent(allow=Allow(read=("/",)))


async def test_the_commands_hand_work_to_a_worker(postgres, served, habilis, home):
    await add("shout", SHOUT)
    served("hello", "Sato", "Kato")
    Path("a.txt").write_text("quiet")
    Path("people.csv").write_text("name\nA\nB\n")
    command = [sys.executable, "-m", "habilis", "worker", "--home", "far", "--concurrency", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            ran = habilis("run", "hi", "--queue", "--json").json
            asked = habilis("batch", "people.csv", "--prompt", "{name}", "--queue")
            called = habilis("batch", "--glob", "*.txt", "--tool", "shout", "--queue").json
        finally:
            worker.send_signal(signal.SIGTERM)
        log = worker.stderr.read()
    assert worker.returncode == 0 and log.count(" done") == 4 and "Traceback" not in log
    assert ran["answer"] == "hello"
    assert asked.code == 0 and "Sato" in asked.out and "Kato" in asked.out
    assert Path(called["result"]).is_relative_to(home)
    assert Path(called["result"]).read_text() == "QUIET"


@pytest.mark.parametrize("command", [["worker"], ["run", "hi", "--queue"]])
def test_a_queue_needs_postgres(habilis, command, monkeypatch):
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)
    refused = habilis(*command)
    assert refused.code == 2 and "HABILIS_DATABASE_URL" in refused.err


def test_runs_survive_a_kill_a_freeze_and_a_crash_of_postgres(postgres):
    """In a server of its own, which the other tests would not like to see crash."""
    script = [sys.executable, ROOT / "benchmarks/chaos.py", "--runs=80", "--concurrency=4"]
    command = [ROOT / ".ci/postgres", *script, "--stall-seconds=1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "80 runs done" in done.stdout
