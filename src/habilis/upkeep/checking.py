"""Running a stored tool's tests again."""

from msgspec import Struct

from habilis.library import Toolset, Version
from habilis.library.adding import problems_in
from habilis.library.admission import Admission
from habilis.library.dependents import as_checkable
from habilis.library.mutation import Strengthened, Survivor
from habilis.library.records import summary_of
from habilis.library.store import DamagedVersion


class Checked(Struct):
    """`tests` counts the person's own cases too. `survivors` are mutants that no test catches."""

    name: str
    version: int
    tests: int
    problems: list[str]
    strength: float | None = None
    mutants: int = 0
    survivors: tuple[Survivor, ...] = ()
    strengthened: Strengthened | None = None


async def check(toolset: Toolset, version: Version, *, score: bool = True) -> Checked:
    if version.routine and version.routine.recording is None:
        return Checked(version.name, version.number, 0, [])
    if version.routine:
        problems = await (await as_checkable(toolset, version)).test()
        return Checked(version.name, version.number, 1, problems)
    checked = Checked(version.name, version.number, 0, [])
    if version.tests:
        report = await toolset.sandbox.test(version.program, version.tests, limits=toolset.limits)
        checked.tests, checked.problems = len(report.cases), problems_in(report)
    if version.contract and not (version.needs.hosts or version.needs.secrets):
        checked.tests += len(version.contract.examples) + len(version.contract.failures)
        checked.problems += await Admission(toolset).check_version(version)
    if score and not checked.problems and (strength := await toolset.scorer.score(version)):
        checked.strength, checked.mutants = strength.share, strength.tried
        checked.survivors = strength.survivors
    return checked


async def damaged_tools(toolset: Toolset) -> list[Checked]:
    """A failed check for each active tool that cannot be read."""
    summaries = [await summary_of(toolset, name) for name in await toolset.damaged()]
    return [Checked(s.name, s.version, 0, [str(DamagedVersion(s.name))]) for s in summaries]
