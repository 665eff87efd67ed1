"""The table of commands."""

import typer

from habilis.cli import (
    batch,
    bots,
    chat,
    doctor,
    grants,
    log,
    mcp,
    routines,
    run,
    secrets,
    serve,
    tools,
    upkeep,
)
from habilis.cli.demo import demo


def group(summary: str) -> typer.Typer:
    # Rich takes longer to import than the rest of `--help` takes to run.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


app = group("An agent that makes its own tools and keeps them.")
app.command()(run.run)
app.command()(run.resume)
app.command()(demo)
app.command()(doctor.doctor)

library = group("Look at, add and run the library's tools.")
library.command("list")(tools.list_tools)
library.command()(tools.show)
library.command()(tools.search)
library.command()(tools.add)
library.command()(tools.run)
library.command()(grants.grants)
app.add_typer(library, name="tools")

vault = group("Keep secrets that tools can be granted.")
vault.command("set")(secrets.set_secret)
vault.command("list")(secrets.list_secrets)
vault.command()(secrets.remove)
app.add_typer(vault, name="secrets")

for module in (chat, log, bots, routines, upkeep, mcp, serve, batch):
    module.register(app, library)
