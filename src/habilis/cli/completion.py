"""`habilis completion`."""

from typing import Annotated

import click
from click.shell_completion import get_completion_class

from habilis.cli.command import Argument, command
from habilis.errors import UsageError
from habilis.text import Text

SHELLS = ("bash", "zsh", "fish")


@command
def completion(shell: Annotated[str, Argument(metavar="|".join(SHELLS), choices=SHELLS)]) -> None:
    """Print the script with which a shell completes commands, flags and paths."""
    if (script := get_completion_class(shell)) is None:
        raise UsageError(
            Text("The installed version of click cannot complete for {shell}.", shell=shell)
        )
    root = click.get_current_context().find_root().command
    click.echo(script(root, {}, "habilis", "_HABILIS_COMPLETE").source())
