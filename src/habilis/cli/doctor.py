"""`habilis doctor`."""

import dataclasses

from habilis.cli.declaring import command
from habilis.cli.options import Json, Models
from habilis.cli.terminal import out, print_json
from habilis.errors import HabilisError


@command
async def doctor(models: Models, as_json: Json = False) -> int:
    """Check the model's settings, the database and the sandbox. Sends nothing."""
    from habilis.agent import Agent

    runtime = models.runtime()

    async def model() -> str:
        chosen = Agent(**dataclasses.asdict(models)).model
        return f"{chosen.name} at {chosen.endpoint}"

    async def database() -> str:
        [(count,)] = await runtime.database.read("SELECT count(*) FROM tools")
        return f"{runtime.database.location}, tools: {count}"

    checks = {"model": model, "database": database, "confinement": runtime.library.sandbox.check}
    findings = {}
    for subject, check in checks.items():
        try:
            findings[subject] = {"ok": True, "detail": await check()}
        except HabilisError as error:
            findings[subject] = {"ok": False, "detail": str(error)}
    if as_json:
        print_json(findings)
    else:
        for subject, finding in findings.items():
            out(f"{'✓' if finding['ok'] else '✗'} {subject}: {finding['detail']}")
    return 0 if all(finding["ok"] for finding in findings.values()) else 1
