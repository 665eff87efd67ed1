import json
from pathlib import Path

import pytest
from library.stock import renamed
from samples import RIGHT, TESTS, fenced, header, leap, leap_tests, make_leap, runtime

from habilis import Budget, UsageError
from habilis.api.learning import sample_requests


def course(count):
    """The scripts for that many tools, each with a job of its own."""
    names = [f"over_{n}" for n in range(count)]
    steps = [json.dumps([f"Job {n}" for n in range(count)])]
    steps += [s for name in names for s in (make_leap(name=name, requirement=name * 2), "Built.")]
    sources = [leap(f"year > {n}") for n in range(count)]
    tests = [leap_tests(at=(n, False), past=(n + 1, True)) for n in range(count)]
    writer, examiner = (
        [fenced(renamed(*p)) for p in zip(f, names, strict=True)] for f in (sources, tests)
    )
    return steps, {"writer": writer, "examiner": examiner}


async def learned(crew, max_tools=10):
    return await crew.agent.library.learn("Calendars.", max_tools=max_tools)


def test_learn_builds_past_one_runs_cap_and_only_in_its_toolset(habilis, served):
    steps, staff = course(4)
    model, *_ = served(*steps, **staff)
    Path("依頼.txt").write_bytes("消費税を計算して\r\n源泉徴収はいくらですか\r\n".encode("cp932"))
    ran = habilis("learn", "--toolset", "keiri", "--file", "依頼.txt")
    assert (ran.code, ran.out.splitlines()[3]) == (0, "over_3: Job 3")
    assert "[4 of 4," in ran.err and "源泉徴収はいくら" in model.requests[0].last
    assert habilis("tools", "toolsets", "--json").json == [{"name": "keiri", "tools": 4}]


async def test_one_budget_covers_all_of_the_runs(team):
    steps, staff = course(3)
    first = await learned(team(*steps, **staff, toolset="trial"), max_tools=1)
    one_tool = first.usage.input_tokens + first.usage.output_tokens
    learning = await learned(team(*steps, **staff, budget=Budget(tokens=one_tool + 100)))
    assert [each.status for each in learning.jobs] == ["built", "failed", "not started"]
    assert "tokens is spent" in learning.stopped
    assert [each.name for each in await runtime().toolset.store.all()] == ["over_0"]


async def test_a_job_that_needs_a_grant_waits_and_the_rest_go_on(team):
    steps, staff = course(1)
    crew = team(
        '["Prices", "Job 0"]',
        make_leap(),
        *steps[1:],
        "Built.",
        writer=[fenced(header(hosts=["shop.example"]) + RIGHT), *staff["writer"]],
        examiner=[fenced(TESTS), *staff["examiner"]],
    )
    waiting, built = (await learned(crew)).jobs
    assert (waiting.status, built.built) == ("paused", ["over_0"])
    await crew.agent.resume(waiting.result.conversation, {"c1": "yes"})
    assert await runtime().toolset.store.find("is_leap")


@pytest.mark.parametrize("content", [b"", b"\0\1\2" * 50, b"a" * 500_000])
def test_a_file_with_no_requests_is_refused(content):
    Path("requests.txt").write_bytes(content)
    with pytest.raises(UsageError, match=r"requests\.txt"):
        sample_requests(Path("requests.txt"))
