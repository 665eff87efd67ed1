"""`habilis doctor`."""

from typing import Annotated, Any

from habilis.cli.command import Option, command
from habilis.cli.options import Json, ModelOptions
from habilis.cli.terminal import out, print_json
from habilis.errors import HabilisError


@command
async def doctor(
    models: ModelOptions,
    live: Annotated[bool, Option("--live", help="Also try the models, at a small cost.")] = False,
    as_json: Json = False,
) -> int:
    """Check the model's settings, the database and the sandbox. Only --live sends anything."""
    from habilis.api.checks import check_database, check_model, check_sandbox

    runtime = models.runtime()
    checks = {"model": check_model, "database": check_database, "confinement": check_sandbox}
    findings = {}

    def found(subject: str, finding: dict[str, Any]) -> None:
        findings[subject] = finding
        if not as_json:
            out(f"{'✓' if finding['ok'] else '✗'} {subject}: {finding['detail']}")

    for subject, check in checks.items():
        try:
            found(subject, {"ok": True, "detail": await check(runtime)})
        except HabilisError as error:
            found(subject, {"ok": False, "detail": str(error)})
    if live and findings["model"]["ok"]:
        from habilis.cli.doctor_live import live_checks

        async for subject, finding in live_checks(runtime.settings):
            found(subject, finding)
    if as_json:
        print_json(findings)
    return 0 if all(finding["ok"] for finding in findings.values()) else 1
