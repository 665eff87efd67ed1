"""Exporting a toolset as plain files that need no Habilis, or as an Agent Skills folder."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from habilis.errors import NotAdmitted, UsageError
from habilis.library import Toolset, Version, privacy
from habilis.library.records import Exported
from habilis.library.version import DamagedVersion, declaring_utf8
from habilis.plans import routine_files
from habilis.prompts import prompt
from habilis.text import Text, joined

SCRIPTS, CONTRACT = "scripts", "{}.contract.json"
MAX_DESCRIPTION = 1024
_SKILL_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_CONFTEST = '''import pytest


@pytest.fixture(autouse=True)
def working_folder(tmp_path_factory, monkeypatch):
    """Tools write new files in the working folder, so each test gets an empty one."""
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
'''


async def export(
    toolset: Toolset,
    folder: Path,
    *,
    skill: bool = False,
    private: bool = False,
    reviewed: Collection[str] = (),
) -> Exported:
    """Write the active and the archived tools. `private` adds what is the user's own."""
    folder = Path(os.path.abspath(folder))
    if skill and not _SKILL_NAME.fullmatch(folder.name):
        raise UsageError(
            Text(
                "A skill is named after its folder: use up to 64 lower-case letters, digits and "
                "single hyphens, not {folder!r}.",
                folder=folder.name,
            )
        )
    outcome = Exported()
    files = {"conftest.py": _CONFTEST}
    versions = []
    stored = [*await toolset.store.all(), *await toolset.store.all("archived")]
    for name in [*await toolset.store.damaged(), *await toolset.store.damaged("archived")]:
        outcome.withheld[name] = str(DamagedVersion(name))
    routines = {v.name: v for v in stored if v.routine and (private or v.name in reviewed)}
    outcome.routines_left = [v.name for v in stored if v.routine and v.name not in routines]
    merges = await toolset.store.merges()
    for version in (tool for tool in stored if not tool.routine):
        name = version.name
        try:
            if private:
                files |= _private_files(version)
            else:
                files |= await _public_files(toolset, version, merges, name in reviewed)
        except NotAdmitted as why:
            outcome.withheld[name] = str(why)
            continue
        versions.append(version)
        if version.contract and not private:
            outcome.cases_left += len(version.contract.examples) + len(version.contract.failures)
    outcome.tools = [tool.name for tool in versions]
    files |= _routine_files(routines, versions, private, outcome)
    if not (outcome.tools or outcome.withheld):
        hint = Text("Its routines need --private or --reviewed.") if outcome.routines_left else ""
        empty = Text("The toolset {toolset} has no tool to export.", toolset=toolset.name)
        raise UsageError(joined(" ", [empty, hint]))
    packages = {"pytest", *(package for version in versions for package in version.needs.packages)}
    files["requirements.txt"] = "".join(f"{package}\n" for package in sorted(packages))
    if skill:
        files = {f"{SCRIPTS}/{name}": text for name, text in files.items()}
        files["SKILL.md"] = _skill_page(folder.name, versions)
    if outcome.tools:
        _write(folder, files)
    return outcome


def _routine_files(
    routines: dict[str, Version], tools: list[Version], private: bool, outcome: Exported
) -> dict[str, str]:
    files: dict[str, str] = {}
    exported = {tool.name: tool.number for tool in tools}
    calls = {name: version.routine.pins for name, version in routines.items() if version.routine}
    for name in routine_files.callees_first(calls):
        try:
            files |= routine_files.files_of(routines[name], exported, private)
        except NotAdmitted as why:
            outcome.withheld[name] = str(why)
        else:
            exported[name] = routines[name].number
            outcome.tools.append(name)
    return files


def _own_files(version: Version, source: str) -> dict[str, str]:
    files = version.files | {f"{version.name}.py": declaring_utf8(source)}
    return {file: text for file, text in files.items() if text}


def _private_files(version: Version) -> dict[str, str]:
    files = _own_files(version, version.source)
    if version.contract:
        files[CONTRACT.format(version.name)] = msgspec.json.encode(version.contract).decode()
    return files


async def _public_files(
    toolset: Toolset, version: Version, merges: Mapping[str, list[str]], reviewed: bool
) -> dict[str, str]:
    """Return a tool's files for others to read. Raises NotAdmitted if they hold the user's data."""
    try:
        lineage = await _lineage(toolset, version.name, merges)
    except DamagedVersion as error:
        if reviewed:
            return _own_files(version, privacy.without_requests(version))
        raise NotAdmitted(
            Text("its history is damaged, so it cannot be checked for your data")
        ) from error
    if not any(earlier.origin.author == "forge" or earlier.contract for earlier in lineage):
        return _own_files(version, version.source)
    files = _own_files(version, privacy.without_requests(version))
    texts = set() if reviewed else await privacy.private_texts(toolset.database, lineage)
    for file, text in files.items():
        if line := privacy.first_private_line(text, texts):
            shown = text.split("\n")[line - 1].strip()[:200]
            raise NotAdmitted(
                Text(
                    "{file}, line {line}, repeats your words or data: {shown}",
                    file=file,
                    line=line,
                    shown=shown,
                )
            )
    return files


async def _lineage(toolset: Toolset, name: str, merges: Mapping[str, list[str]]) -> list[Version]:
    """List a tool's versions, and those of the tools whose tests it may have taken on."""
    names = [name]
    for survivor in names:
        names += [merged for merged in merges.get(survivor, ()) if merged not in names]
    return [version for member in names for version in await toolset.store.versions(member)]


def _skill_page(name: str, versions: list[Version]) -> str:
    import yaml

    jobs = ", ".join(tool.name.replace("_", " ") for tool in versions)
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
    """Write the folder whole or not at all, and replace nothing that was there."""
    try:
        if folder.exists() and (os.listdir(folder) or folder.samefile(".")):
            raise UsageError(Text("{folder} is in use. Export to a new folder.", folder=folder))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            for name, text in files.items():
                path = Path(staging, "export", name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="") as file:
                    file.write(text)
            os.rename(Path(staging, "export"), folder)
    except OSError as error:
        raise UsageError(
            Text("Cannot export to {folder}: {error}", folder=folder, error=error)
        ) from error
