"""The benchmarks of building, on scripted models."""

import json
import sys
from pathlib import Path

from samples import fenced

from habilis.prompts import prompt
from habilis.testing import ScriptedModel, serve

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import admission
from benchmarks.small_model import builds


def one_line_tool(name, parameters, rule, cases):
    source = f'def {name}({parameters}) -> int:\n    """It counts."""\n    return {rule}'
    tests = [f"def test_{n}(): assert {name}({case}" for n, case in enumerate(cases)]
    return fenced(source), fenced("\n".join([f"from {name} import {name}", *tests]))


async def test_builds_tells_a_wrong_tool_that_was_admitted_and_resumes(capsys):
    vowels = "sum(c in 'aeiou' for c in text.lower())"
    files = {
        "shipping_fee": one_line_tool(
            "shipping_fee", "grams: int", "300 if grams < 9 else 900", ["1) == 300", "3000) == 900"]
        ),
        "count_vowels": one_line_tool(
            "count_vowels", "text: str", vowels, ["'') == 0", "'a') == 1"]
        ),
        "days_in_month": ("GIVE UP: hard", fenced("def test_a(): pass")),
    }

    def answer(request):
        [(source, tests)] = [pair for name, pair in files.items() if name in request.text]
        return source if request.system == prompt("writer") else tests

    with serve(ScriptedModel(*[answer] * 6, name="m")) as url:
        flags = ["rows.jsonl", "--set=tuning", "--model=chat:m", f"--base-url={url}"]
        for _ in range(2):
            await builds.run(builds.parser().parse_args(flags))
    rows = list(map(json.loads, Path("rows.jsonl").read_bytes().splitlines()))
    outcomes = [(row["admitted"], row["mistake"] is None) for row in rows]
    assert outcomes == [(True, False), (True, True), (False, False)]
    assert "| 3 | 2 | 1 | 0 |" in capsys.readouterr().out


async def test_admission_puts_both_versions_to_one_blind_suite():
    problem = {
        "task_id": "double",
        "entry_point": "double",
        "prompt": 'def double(n):\n    """Twice n."""\n',
        "canonical_solution": "    return n + n\n",
        "buggy_solution": "    return n * n\n",
    }
    Path("problems.jsonl").write_text(json.dumps(problem))
    _, tests = one_line_tool("double", "", "", ["2) == 4", "3) == 6"])
    examiner = ScriptedModel(tests, "STANDS", name="m")
    with serve(examiner) as url:
        flags = ["rows.jsonl", "--data=.", "--part=tuning", "--examiner-model=chat:m"]
        await admission.run(admission.parser().parse_args([*flags, f"--base-url={url}"]))
    [row] = admission.load(Path("rows.jsonl"))
    assert (row["right"]["admitted"], row["buggy"]["admitted"]) == (True, False)
    assert row["model_calls"] == 2
    assert "return n" not in examiner.requests[-1].text
