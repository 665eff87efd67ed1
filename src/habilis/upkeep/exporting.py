"""A toolset as plain files that need no Habilis, or as an Agent Skills folder."""

import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from habilis.errors import NotAdmitted, UsageError
from habilis.library import Library, Version
from habilis.prompts import prompt
from habilis.upkeep import redaction, routine_files
from habilis.upkeep.tidying import MERGED_INTO

SCRIPTS, CONTRACT = "scripts", "{}.contract.json"
MAX_DESCRIPTION = 1024
_SKILL_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_CONFTEST = '''import pytest


@pytest.fixture(autouse=True)
def working_folder(tmp_path_factory, monkeypatch):
    """Tools write new files in the working folder, so each test gets an empty one."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
'''


class Exported(Struct):
    """`withheld` tools seem to hold the person's data. `cases_left` are theirs, and stay too."""

    tools: list[str] = []
    withheld: dict[str, str] = {}
    routines_left: list[str] = []
    cases_left: int = 0


async def export(
    library: Library,
    folder: Path,
    *,
    skill: bool = False,
    private: bool = False,
    reviewed: Collection[str] = (),
) -> Exported:
    """The active and the archived tools. `private` adds what is the person's own."""
    folder = Path(os.path.abspath(folder))
    if skill and not _SKILL_NAME.fullmatch(folder.name):
        raise UsageError(
            "A skill is named after its folder: use up to 64 lower-case letters, digits and "
            f"single hyphens, not {folder.name!r}."
        )
    outcome, files, versions = Exported(), {"conftest.py": _CONFTEST}, []
    stored = [*await library.all(), *await library.all("archived")]
    routines = [each for each in stored if each.routine and (private or each.name in reviewed)]
    outcome.routines_left = [each.name for each in stored if each.routine and each not in routines]
    for version in (each for each in stored if not each.routine):
        try:
            files |= await _files(library, version, private, version.name in reviewed)
        except NotAdmitted as why:
            outcome.withheld[version.name] = str(why)
            continue
        versions.append(version)
        if version.contract and not private:
            outcome.cases_left += len(version.contract.examples) + len(version.contract.failures)
    outcome.tools = [each.name for each in versions]
    files |= _routine_files(routines, versions, private, outcome)
    if not (outcome.tools or outcome.withheld):
        hint = " Its routines need --private or --reviewed." * bool(outcome.routines_left)
        raise UsageError(f"The toolset {library.toolset} has no tool to export.{hint}")
    packages = {"pytest", *(each for version in versions for each in version.needs.packages)}
    files["requirements.txt"] = "".join(f"{each}\n" for each in sorted(packages))
    if skill:
        files = {f"{SCRIPTS}/{name}": text for name, text in files.items()}
        files["SKILL.md"] = _skill_page(folder.name, versions)
    if outcome.tools:
        _write(folder, files)
    return outcome


def _routine_files(
    routines: list[Version], tools: list[Version], private: bool, outcome: Exported
) -> dict[str, str]:
    files: dict[str, str] = {}
    exported = {each.name: each.number for each in tools}
    calls = {each.name: each.routine.pins for each in routines if each.routine}
    named = {each.name: each for each in routines}
    for name in routine_files.callees_first(calls):
        try:
            files |= routine_files.files_of(named[name], exported, private)
        except NotAdmitted as why:
            outcome.withheld[name] = str(why)
        else:
            exported[name] = named[name].number
            outcome.tools.append(name)
    return files


async def _files(
    library: Library, version: Version, private: bool, reviewed: bool
) -> dict[str, str]:
    name, lineage = version.name, await _lineage(library, version.name)
    files = {f"{name}.py": version.source, f"test_{name}.py": version.tests}
    if private and version.contract:
        files[CONTRACT.format(name)] = msgspec.json.encode(version.contract).decode()
    elif not private and any(each.origin.author == "forge" or each.contract for each in lineage):
        files[f"{name}.py"] = redaction.without_requests(version)
        texts = set() if reviewed else await redaction.private_texts(library, lineage)
        for file, text in files.items():
            if line := redaction.first_private_line(text, texts):
                shown = text.split("\n")[line - 1].strip()[:200]
                raise NotAdmitted(f"{file}, line {line}, repeats your words or data: {shown}")
    return {file: text for file, text in files.items() if text}


async def _lineage(library: Library, name: str) -> list[Version]:
    """Its versions, and those of the tools whose tests it may have taken on."""
    names = [name]
    for survivor in names:
        rows = await library.database.read(
            "SELECT DISTINCT name FROM changes WHERE toolset = ? AND action = ? AND undone = 0",
            (library.toolset, MERGED_INTO.format(survivor)),
        )
        names += [merged for (merged,) in rows if merged not in names]
    return [version for each in names for version in await library.versions(each)]


def _skill_page(name: str, versions: list[Version]) -> str:
    import yaml

    jobs = ", ".join(each.name.replace("_", " ") for each in versions)
    description = f"Python tools to run instead of working an answer out. Use for: {jobs}."
    head = yaml.safe_dump(
        {"name": name, "description": description[:MAX_DESCRIPTION]}, sort_keys=False
    )
    lines = []
    for version in versions:
        needs = {"connects to": version.needs.hosts, "reads the variables": version.needs.secrets}
        lines += [f"    {version.line}"]
        lines += [f"        # It {verb} {', '.join(what)}." for verb, what in needs.items() if what]
    return f"---\n{head}---\n\n{prompt('skill')}\n\n" + "\n".join(lines) + "\n"


def _write(folder: Path, files: dict[str, str]) -> None:
    """The folder appears whole or not at all, and nothing that was there is replaced."""
    try:
        if folder.exists() and (os.listdir(folder) or folder.samefile(".")):
            raise UsageError(f"{folder} is in use. Export to a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            for name, text in files.items():
                path = Path(staging, "export", name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="") as file:
                    file.write(text)
            os.rename(Path(staging, "export"), folder)
    except OSError as error:
        raise UsageError(f"Cannot export to {folder}: {error}") from error
