"""Two real `habilis run` processes in a throw-away home, against recorded model replies.

The replies are model-written, from the product's own prompts alone, with a different model instance
in each role. Only the folder in their file paths was taken out. The statements are invented.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from habilis.testing import ScriptedModel, call, serve

HERE = Path(__file__).parent
REQUESTS = {
    "november.csv": "このCSVを支払先ごとに集計して",
    "december.csv": "12月の明細も、支払先別の合計を出して",
}
INTRODUCTION = """\
This demo needs no key because it calls no model: it replays recorded model replies.
All else is real: the tests, the sandbox and the library, in a home that is thrown away."""


def play() -> int:
    recording = json.loads((HERE / "recording.json").read_text(encoding="utf-8"))
    models = [ScriptedModel(*map(_step, replies), name=role) for role, replies in recording.items()]
    print(INTRODUCTION, flush=True)
    with tempfile.TemporaryDirectory(prefix="habilis-demo-") as folder, serve(*models) as url:
        environment = {k: v for k, v in os.environ.items() if not _would_interfere(k)} | {
            "HABILIS_HOME": str(Path(folder, "home")),
            "HABILIS_BASE_URL": url,
            "HABILIS_MODEL": "chat:agent",
            "HABILIS_WRITER_MODEL": "chat:writer",
            "HABILIS_EXAMINER_MODEL": "chat:examiner",
        }
        commands = [["run", request, "--file", name] for name, request in REQUESTS.items()]
        for name in REQUESTS:
            shutil.copy(HERE / name, folder)
        for arguments in [*commands, ["tools", "list"]]:
            print(f"\n$ habilis {' '.join(arguments)}", flush=True)
            command = [sys.executable, "-m", "habilis", *arguments]
            if code := subprocess.call(command, cwd=folder, env=environment):
                return code
    return 0


def _step(reply: str | dict[str, Any]) -> Any:
    return reply if isinstance(reply, str) else call(reply["name"], **reply["arguments"])


def _would_interfere(variable: str) -> bool:
    name = variable.upper()
    return name.startswith("HABILIS_") or name.endswith(("_PROXY", "_API_KEY"))
