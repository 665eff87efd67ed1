"""The `habilis` command. Each command imports what it needs when it runs."""


def main() -> None:
    import sys

    from habilis.cli.app import app
    from habilis.cli.terminal import fail
    from habilis.errors import HabilisError

    for stream in (sys.stdout, sys.stderr):  # Cron's locale may not be able to print Japanese.
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="habilis")
    except HabilisError as error:
        sys.exit(fail(error))
