"""Changes in random order: a name's results change only through a change made to that name.

For a longer search: HABILIS_TEST_SEEDS=20 HABILIS_TEST_ROUNDS=6 pytest THIS_FILE
"""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from library.stock import fix
from samples import direct, fenced, runtime

from habilis import Library, RunRequest, UsageError
from habilis.api.runtime import Runtime
from habilis.events import Progress, RunFinished
from habilis.settings import load_settings
from habilis.testing import call

TOOLS, ROUTINES = ["alpha", "beta", "gamma", "delta"], ["inner", "outer"]
PROBES = [1, *range(100, 140)]
ACTIONS = [
    *["add", "build", "fix", "merge", "rollback", "undo", "keep"] * 2,
    *["archive", "remove", "restore", "call", "export"],
]
SEEDS = range(1, int(os.environ.get("HABILIS_TEST_SEEDS", 1)) + 1)
ROUNDS = int(os.environ.get("HABILIS_TEST_ROUNDS", 2))


def source(name, factor, limit):
    """Multiplies, but is one too high above `limit`, where no test looks until a repair."""
    body = f"[n * {factor} + (n > {limit}) for n in numbers]"
    return f'def {name}(numbers: list[int]) -> list[int]:\n    """Multiply."""\n    return {body}\n'


def results_of(factor, limit):
    return [n * factor + (n > limit) for n in PROBES]


def suite(name, factor, *inputs):
    cases = (f"def test_{n}():\n    assert {name}([{n}]) == [{n * factor}]\n" for n in inputs)
    return "\n".join([f"from {name} import {name}", *cases])


class Machine:
    """Each action returns the results that it should give names, with None for a removed one.

    `results` is what every name must return now, and `past` what each undo must bring back.
    """

    def __init__(self, seed, team):
        self.random, self.team, self.runtime = random.Random(seed), team, runtime()
        self.toolset = self.runtime.toolset
        self.library = Library.of(self.runtime)
        self.results, self.past, self.by_version, self.versions = {}, [], {}, {}
        self.taken = set()

    async def add(self):
        name, (factor, limit) = self.random.choice(TOOLS), self.rule()
        order = {"source": source(name, factor, limit), "tests": suite(name, factor, 1, 2)}
        order |= {"name": name, "replace": self.random.random() < 0.5}
        added = (await direct("add_tool", order)).calls[0]
        if added.error:
            return {}
        return await self.moved({name: results_of(factor, limit)}, added.result.get("routines", {}))

    async def build(self):
        name, (factor, limit) = self.pick(set(TOOLS) - set(self.results)), self.rule()
        signature = "(numbers: list[int]) -> list[int]"
        order = call("make_tool", name=name, signature=signature, requirement=f"Is {name}.")
        crew = self.crew([order, order], source(name, factor, limit), suite(name, factor, 1, 2))
        assert (await crew.agent.run("go")).calls[-1].error is None
        return {name: results_of(factor, limit)}

    async def fix(self):
        name = self.pick(await self.tools_in("active", "archived"))
        code = (await self.toolset.store.require(name)).source
        factor, limit = map(int, re.findall(r"\d+", code))
        repaired = source(name, factor, limit + 1), suite(name, factor, limit + 1)
        events = [e async for e in self.crew([fix(name=name)], *repaired).agent.stream("go")]
        assert events[-1].result.calls[0].error is None
        reported = {event.tool for event in events if isinstance(event, Progress)}
        return await self.moved({name: results_of(factor, limit + 1)}, reported)

    async def merge(self):
        found = await self.library.plan_tidy()
        for merge in found.merges:
            assert self.results[merge.merged.name] == self.results[merge.survivor.name]
        return await self.moved({}, await self.library.tidy(found))

    async def rollback(self):
        name = self.pick(name for name, number in self.by_version if number > 1)
        number = self.pick(number for other, number in self.by_version if other == name)
        reported = set((await self.library.rollback(name, number)).routines)
        return await self.moved({name: self.by_version[name, number]}, reported - {name})

    async def keep(self):
        name = self.random.choice(ROUTINES)
        callee = self.pick(set(self.results) - {"outer", name})
        arguments = "" if callee in ROUTINES else PROBES
        plan = call("run_plan", code=f"{callee}({arguments})", keep_as=name)
        result = await self.team(plan, "ok", approve=lambda question: "yes").agent.run("go")
        [kept] = [finished for finished in result.calls if finished.name == "run_plan"]
        if kept.error:  # A routine that it calls has lost a tool.
            assert not await self.is_whole(callee)
            return {}
        reported = {line.split()[0] for line in kept.result["routine"].splitlines()}
        return await self.moved({name: self.results[callee]}, reported)

    async def archive(self):
        await self.library.archive(self.pick(self.results))
        return {}

    async def remove(self):
        await self.library.remove(name := self.pick(self.results))
        return {name: None}

    async def restore(self):
        standings = await self.standings()
        name = self.pick(name for name in standings if standings[name].state != "active")
        await self.library.restore(name)
        return {name: self.by_version[name, standings[name].version]}

    async def call(self):
        await self.check_result(self.pick(await self.tools_in("archived") or self.results))
        self.taken.add("call")
        return {}

    async def undo(self):
        await self.library.undo()
        self.results = self.past.pop()
        self.taken.add("undo")
        return {}

    async def export(self):
        place = f"copy{self.random.getrandbits(32)}"
        await self.library.export(Path(place))
        copy = Runtime(load_settings(toolset=place))
        copy.toolset.sandbox = self.toolset.sandbox  # Its workers are warm.
        await Library.of(copy).import_folder(Path(place))
        kept = [
            await self.toolset.store.require(n) for n in await self.tools_in("active", "archived")
        ]
        imported = await copy.toolset.store.all()
        assert {(v.source, v.tests) for v in imported} == {(v.source, v.tests) for v in kept}
        self.taken.add("export")
        return {}

    async def step(self, action):
        before, logged, changed = dict(self.results), await self.changes(), {}
        with suppress(UsageError):
            changed = await getattr(self, action)()
        self.results = {name: got for name, got in (self.results | changed).items() if got}
        if await self.changes() > logged:
            self.past.append(before)
            self.taken.add(action)
        await self.check()

    async def check(self):
        standings = await self.standings()
        assert {name for name in standings if standings[name].state != "removed"} == {*self.results}
        for name, results in self.results.items():
            assert self.by_version.setdefault((name, standings[name].version), results) == results
            if standings[name].state != "archived":  # A call would restore it.
                await self.check_result(name)
            if survivor := standings[name].survivor:
                assert self.results[survivor] == results
        stored = {(n, v.number): v for n in standings for v in await self.toolset.store.versions(n)}
        assert self.versions.items() <= stored.items()
        self.versions = stored
        offered = {offer.name for offer in await self.toolset.search("multiply", 9)}
        assert offered & set(TOOLS) == set(await self.tools_in("active"))

    async def check_result(self, name):
        arguments = {} if name in ROUTINES else {"numbers": PROBES}
        events = [
            event
            async for event in self.runtime.start(
                RunRequest(tool=name, arguments=arguments, by_user=True)
            )
        ]
        assert isinstance(events[-1], RunFinished)
        if not await self.is_whole(name):
            assert events[-1].result.status == "failed"
            return
        assert events[-1].result.calls[-1].result == self.results[name]
        if routine := (await self.toolset.store.require(name)).routine:
            [callee] = routine.pins
            if self.results[callee] != self.results[name]:
                assert name in {event.tool for event in events if isinstance(event, Progress)}

    async def moved(self, changed, reported):
        """With the results of each routine whose move was reported: those of what it calls."""
        for name in ROUTINES:
            if name in reported and name in self.results and name not in changed:
                [(callee, number)] = (await self.toolset.store.require(name)).routine.pins.items()
                known = self.by_version.get((callee, number))
                changed[name] = known or (self.results | changed)[callee]
        return changed

    async def is_whole(self, name, number=None):
        """Whether every tool that the name needs is still in the library."""
        if name not in self.results:
            return False
        number = number or (await self.toolset.store.state(name)).version
        routine = (await self.toolset.store.version(name, number)).routine
        return not routine or await self.is_whole(*next(iter(routine.pins.items())))

    async def standings(self):
        return {n: found for n in TOOLS + ROUTINES if (found := await self.toolset.store.state(n))}

    async def tools_in(self, *states):
        standings = await self.standings()
        return [name for name in TOOLS if name in standings and standings[name].state in states]

    async def changes(self):
        sql = "SELECT count(*) FROM changes WHERE toolset = ? AND automatic = 0"
        return (await self.toolset.database.read(sql, (self.toolset.name,)))[0][0]

    def crew(self, orders, code, tests):
        return self.team(*orders, "ok", writer=[fenced(code)], examiner=[fenced(tests)])

    def rule(self):
        return self.random.choice([(2, 100), (2, 100), (2, 100), (2, 101), (3, 100)])

    def pick(self, options):
        if options := sorted(set(options)):
            return self.random.choice(options)
        raise UsageError("There is nothing to do this to.")


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_names_results_change_only_through_a_change_to_that_name(team, seed):
    machine = Machine(seed, team)
    shuffled = machine.random.sample(ACTIONS * ROUNDS, len(ACTIONS) * ROUNDS)
    for action in ["add", "build", "add", "keep", *shuffled]:
        await machine.step(action)
    while machine.past:
        await machine.step("undo")
    assert machine.results == {}
    if seed == 1:
        assert machine.taken == set(ACTIONS), "It no longer exercises every kind of change."
