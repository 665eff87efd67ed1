"""The `habilis` command. Each command imports what it needs when it runs."""

from habilis.text import Text


def main() -> None:
    import gc
    import os
    import sys

    gc.set_threshold(50_000)  # Imports make many objects and no garbage.

    from habilis.cli.app import app
    from habilis.cli.terminal import fail, fail_on_system_error
    from habilis.errors import HabilisError, UsageError

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Started with that stream closed.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):  # Cron's locale may not be able to print Japanese.
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        if any("\udc80" <= character <= "\udcff" for character in "".join(sys.argv[1:])):
            raise UsageError(Text("An argument is not text in this locale. Try LC_ALL=C.UTF-8."))
        app(prog_name="habilis", help_option_names=["-h", "--help"])
    except HabilisError as error:
        sys.exit(fail(error))
    except OSError as error:
        sys.exit(fail_on_system_error(error))
