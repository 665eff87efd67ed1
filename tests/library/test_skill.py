"""An exported skill's own instructions work."""

import re
import subprocess
from pathlib import Path

from samples import RIGHT, TESTS, add

from habilis import Library


async def test_the_skills_command_runs_from_another_folder():
    await add("is_leap", RIGHT, TESTS)
    folder = Path("my skills/calendars").resolve()
    await Library().export(folder, skill=True)
    [command] = re.findall(r"(?m)^ +(PYTHONPATH=.*)", (folder / "SKILL.md").read_text())
    for blank, value in ("NAME", "is_leap"), ("...", "2024"), ("SKILL_DIR", str(folder)):
        command = command.replace(blank, value)
    assert subprocess.check_output(command, shell=True, text=True) == "True\n"
