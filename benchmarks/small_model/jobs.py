"""The sets of jobs: the recurring families, and the tasks of a tool-making paper."""

import json
import re
from collections.abc import Callable
from datetime import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..recurring.answers import states
from ..recurring.families import FAMILIES
from ..recurring.jobs import Attachment, Family

COPYING = ("chinese_remainder_theorem", "schedule_meeting", "dyck_languages", "word_sorting")
READING = ("tracking_shuffled_objects_five_objects", "logical_deduction_five_objects")
SETS = ("first", "tuning", "held-out", "peer", "reading")


class Job(NamedTuple):
    family: str
    instance: int
    request: str
    expected: tuple[object, ...]
    file: Attachment | None
    accepts: Callable[[str], bool]


def jobs_in(name: str, data: Path) -> list[Job]:
    """The jobs of one set. Held-out jobs share no wording, value or instance with tuning ones."""
    paper = partial(_paper, data / "paper-tasks" / "instances.jsonl")
    wordings = json.loads(Path(__file__).with_name("wordings.json").read_bytes())
    reworded = {
        part: {name: Family(family.draw, texts[name]) for name, family in FAMILIES.items()}
        for part, texts in wordings.items()
    }
    tuning = [
        *_recurring([0, 1], seed=1),
        *_recurring([2, 3], seed=8),
        *_recurring([4, 5], seed=9, families=reworded["tuning"]),
        *paper(COPYING, [1, 2, 3, *range(30, 34), *range(40, 44)]),
    ]
    held_out = [
        *_recurring([6, 7], seed=10, families=reworded["held-out"]),
        *paper(COPYING, range(50, 54)),
    ]
    return {
        "first": [*_recurring([0], seed=0), *paper(COPYING + READING, [0])],
        "tuning": tuning,
        "held-out": held_out,
        "peer": held_out[::3],
        "reading": paper(READING, range(30, 34)),
    }[name]


def _recurring(instances, seed: int, families=FAMILIES) -> list[Job]:
    drawn = [family.job(instance, seed) for family in families.values() for instance in instances]
    return [Job(*job, job.accepts) for job in drawn]


def _paper(path: Path, tasks, instances) -> list[Job]:
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    jobs = []
    for task in tasks:
        of_task = [row for row in rows if row["task"] == task]
        for instance in instances:
            request, target = of_task[instance]["input"], of_task[instance]["target"]
            accepts = partial(_CHECKS.get(task, _chooses), request, target)
            jobs.append(Job(task, instance, request, (target,), None, accepts))
    return jobs


def _counts(request: str, target: str, answer: str) -> bool:
    return states(answer, int(target))


def _schedules(request: str, target: str, answer: str) -> bool:
    times = re.findall(r"\d\d:\d\d", target)
    if not times:  # No slot is free.
        return not re.search(r"\d:\d\d", answer)
    return all(states(answer, time.fromisoformat(each)) for each in times)


def _closes(request: str, target: str, answer: str) -> bool:
    """The closing brackets stand alone, or after the opening ones."""
    opening = request.rpartition("Input:")[2]
    runs = {run.replace(" ", "") for run in re.findall(r"[][(){}<> ]+", answer)}
    return bool(runs & {target.replace(" ", ""), (opening + target).replace(" ", "")})


def _sorts(request: str, target: str, answer: str) -> bool:
    words = re.findall(r"[a-z](?:[a-z&.']*[a-z])?", answer.lower())
    return f" {target} " in f" {' '.join(words)} "


def _chooses(request: str, target: str, answer: str) -> bool:
    """The answer names the right option, by its letter or its words, and no other."""
    options = dict(re.findall(r"^(\(\w\)) (.*)$", request, re.MULTILINE))
    by_letter = {letter for letter in options if letter in answer}
    by_words = {letter for letter, words in options.items() if words.lower() in answer.lower()}
    return (by_letter or by_words) == {target}


_CHECKS = dict(zip(COPYING, (_counts, _schedules, _closes, _sorts), strict=True))
