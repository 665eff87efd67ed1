import json
import subprocess
import sys
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from samples import fenced, use

from habilis.testing import ScriptedModel, call, serve

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.recurring import comparison, results
from benchmarks.recurring.answers import Magnitude, states
from benchmarks.recurring.families import FAMILIES
from benchmarks.recurring.report import report

DAY = date(2026, 3, 4)
TOTALS = '''
import csv
from pathlib import Path

def month_totals(file: Path, month: int) -> list[int]:
    """Money out and money in for one month of a bank statement."""
    totals = [0, 0]
    for day, _, yen, _ in list(csv.reader(file.read_text("cp932").splitlines()))[1:]:
        if int(day[5:7]) == month:
            totals[not yen.startswith("△")] += int(yen.lstrip("△").replace(",", ""))
    return totals
'''
TOTALS_TESTS = """
from month_totals import month_totals

def totals(folder, month):
    rows = ["取引日,摘要,金額,残高", '2020/01/05,a,"△1,200",0', "2020/02/01,b,70,0"]
    (folder / "a.csv").write_text("\\n".join(rows), "cp932")
    return month_totals(folder / "a.csv", month)

def test_out(tmp_path):
    assert totals(tmp_path, 1) == [1200, 0]

def test_in(tmp_path):
    assert totals(tmp_path, 2) == [0, 70]

def test_none(tmp_path):
    assert totals(tmp_path, 3) == [0, 0]
"""


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.recurring", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def near_miss(fact):
    match fact:
        case date():
            return fact + timedelta(1)
        case time():
            return fact.replace(minute=(fact.minute + 1) % 60)
        case Magnitude(value):
            return value + 1
    return fact + (1 if isinstance(fact, int) else Decimal("0.01"))


def row(system, instance, tokens, **more):
    fields = {"model": "m", "seed": 0, "family": "f", "expected": ["1"], "correct": True} | more
    return results.Row(
        system=system, instance=instance, input_tokens=tokens, model_calls=1, **fields
    )


def pairs_of(*spent):
    rows = [row("habilis", n, tokens, used=["a"]) for n, tokens in enumerate(spent)]
    rows += [row("codeagent", n, 3000) for n in range(len(spent))]
    return comparison.paired(rows, "codeagent")


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_jobs_are_seeded_reworded_and_checked(family):
    jobs = [family.job(instance) for instance in range(4)]
    assert jobs == [family.job(instance) for instance in range(4)]
    assert family.job(0, seed=1) != jobs[0]
    assert len(set(family.wordings)) == len({job.expected for job in jobs}) == 4
    for job in jobs:
        assert job.accepts(f"It is {' and '.join(map(str, job.expected))}.")
        assert not job.accepts(job.request)
        for wrong in job.expected:
            said = [near_miss(fact) if fact is wrong else fact for fact in job.expected]
            assert not job.accepts(" and ".join(map(str, said)))


def test_jobs_are_the_same_in_another_process():
    shown = benchmark("show", "--instances", "1").stdout
    assert all(family.job(1).request in shown for family in FAMILIES.values())


@pytest.mark.parametrize(
    ("fact", "right", "wrong"),
    [
        (
            1234567,
            ["**1,234,567**円", "１，２３４，５６７円", "123万4,567円", "1234567.0", "is 1234567."],
            ["11,234,567", "1,234,567.5", "1,234,567,000", "0.1234567", "-1234567", "id1234567"],
        ),
        (234, ["(234, 5)", "234ms", "- 234", "#234"], ["1,234", "2345", "1万234", "1.2.234"]),
        (26, ["26 on 2026-03-04"], ["2026-03-26", "3月26日", "March 26", "10:26", "26万"]),
        (Decimal("80.50"), ["$80.5", "80.50㎡"], ["80.51", "80", "180.50", "-$80.50"]),
        (Magnitude(1200), ["△1,200円", "-1200", "1200"], ["△11,200"]),
        (
            DAY,
            ["2026-03-04T10:00", "2026/3/4", "２０２６年３月４日", "令和8年3月4日", "3月4日(水)"],
            ["2027-03-04", "2026-03-14", "2027年3月4日", "令和9年3月4日", "2026-04-03"],
        ),
        (
            DAY,
            ["March 4, 2026", "4th of March", "4 Mar 2026", "10:15 Mar. 4", "3/4/2026"],
            ["March 4, 2027", "14 March", "March 40", "4 marches", "10:04 March 9", "3/4/2027"],
        ),
        (time(14, 7), ["14:07", "2:07 p.m.", "2026-03-04T14:07:00"], ["2:07 am", "10:14:07"]),
    ],
)
def test_values_are_found_whole_in_any_spelling(fact, right, wrong):
    assert [text for text in right + wrong if states(text, fact)] == right


@pytest.mark.parametrize(
    ("spent", "repeat"),
    [
        ((7000, 1000, 1000), "2"),
        ((9001, 1000), "4*"),
        ((4000, 1000, 8000, 1000, 100), "4"),
        ((7000, 3000), "never"),
        ((2000, 1000), "0"),
    ],
)
def test_payback(spent, repeat):
    assert str(comparison.payback(pairs_of(*spent))) == repeat


def test_the_report_counts_rebuilds_misses_and_caching():
    ours = {"prefix_tokens": 600, "prefix_calls": 1, "used": ["a"]}
    rows = [
        row("habilis", 0, 5000, built=["a"], build_tokens=3000, **ours),
        row("habilis", 1, 1000, **ours),
        row("habilis", 2, 3000, built=["b"], build_tokens=2000, correct=False, **ours),
        *(row("codeagent", n, 4000, prefix_tokens=3000, prefix_calls=1) for n in range(4)),
    ]
    text = report(rows, comparison.paired(rows, "codeagent"), "codeagent", "made up")
    for part in (
        "(made up)",
        "only one did: 1.",
        "| f | 3 | 2 / 3 | 5,000 / 4,000 | 5,000 | 1.00 / 1.00 | 2,000 / 4,000 | 1 of 2 | 1 | 1 |",
        "third of the tokens | 50.0% | **no** |",
        "baseline is right | 1 | **no** |",
        "third repeat | 1 | yes |",
        "| From 512 tokens | 1,460 / 1,300 |",
        "| From 1,024 tokens | 2,000 / 1,300 |",
        "- habilis f 2",
    ):
        assert part in text


def test_a_family_runs_end_to_end(tmp_path):
    def arguments(request):
        file = request.last.split("Attached: ")[1].splitlines()[0]
        return {"file": file, "month": int(request.last.split("月")[0][-1])}

    def make(request):
        return call(
            "make_tool",
            name="month_totals",
            signature="(file: Path, month: int) -> list[int]",
            requirement="Money out and money in for one month of a CP932 bank statement.",
            first_call=arguments(request),
        )

    def again(request):
        return use("month_totals", **arguments(request))

    def tell(request):
        return request.last.replace(",", ", ")

    models = [
        ScriptedModel(make, tell, again, tell, "1,000円です。", name="agent"),
        ScriptedModel(fenced(TOTALS), name="writer"),
        ScriptedModel(fenced(TOTALS_TESTS), name="examiner"),
    ]
    file = tmp_path / "jobs.jsonl"
    with serve(*models) as url:
        run = ["run", file, "--base-url", url, "--families", "bank_statement", "--model", "agent"]
        run += ["--writer-model", "writer", "--examiner-model", "examiner"]
        for instances in ("0", "0,1,2"):
            ran = benchmark(*run, "--instances", instances)
            assert ran.returncode == 0, ran.stderr
        assert "is empty" in benchmark(*run, "--home", tmp_path / "other").stderr
    first, repeat, guess = rows = results.load(file)
    assert [(each.correct, each.model_calls) for each in rows] == [(True, 4), (True, 2), (False, 1)]
    assert first.built == repeat.used == ["month_totals"]
    assert 0 < first.build_tokens < first.tokens
    assert list(map(comparison.reused, rows)) == [False, True, False]
    assert 0 < guess.prefix_tokens < guess.input_tokens

    with file.open("a") as lines:
        for each in rows:
            print(json.dumps(vars(each) | {"system": "codeagent", "correct": True}), file=lines)
    assert "| bank_statement | 3 | 2 / 3 |" in benchmark("report", file).stdout
