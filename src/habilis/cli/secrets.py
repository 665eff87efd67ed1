"""`habilis secrets`."""

import sys

from habilis.cli.command import command
from habilis.cli.options import Home
from habilis.cli.terminal import note, out
from habilis.cli.tools import library_from
from habilis.constants import MAX_SECRET


@command
def set_secret(name: str, home: Home) -> None:
    """Store a secret, typed unseen or piped in."""
    import getpass

    if sys.stdin.isatty():
        value = getpass.getpass(f"{name}: ")
    else:
        value = sys.stdin.buffer.read(4 * MAX_SECRET + 1).decode("utf-8-sig", "surrogateescape")
    library_from(home).secrets.set(name, value.rstrip("\r\n"))
    note(f"Stored {name}. A tool gets it only once you grant it.")


@command
def list_secrets(home: Home) -> None:
    """List the names of the stored secrets."""
    for name in library_from(home).secrets.names():
        out(name)


@command
def remove(name: str, home: Home) -> None:
    """Delete a stored secret."""
    library_from(home).secrets.remove(name)
