"""`habilis log`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from habilis.cli.options import Home, Json, command
from habilis.cli.terminal import note, out, print_json
from habilis.errors import StoreError, UsageError

if TYPE_CHECKING:
    from habilis.agent import Runtime


def register(app: Typer, tools: Typer) -> None:
    app.command()(log)


@command
async def log(
    home: Home,
    conversation: Annotated[str | None, Argument(metavar="[ID]")] = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="How many to list.")] = 20,
    delete: Annotated[bool, Option("--delete", help="Delete that conversation for good.")] = False,
    as_json: Json = False,
) -> None:
    """List past conversations, show one step by step, or delete it."""
    runtime = home.runtime()
    if conversation is None:
        if delete:
            raise UsageError("Name the conversation to delete: habilis log ID --delete")
        await _list(runtime, limit, as_json)
    elif delete:
        await _delete(runtime, conversation, as_json)
    else:
        await _show(runtime, conversation, as_json)


async def _list(runtime: "Runtime", limit: int, as_json: bool) -> None:
    from habilis.cli import logbook
    from habilis.cli.ledger import timestamp
    from habilis.store import history

    summaries = await history.recent(runtime.database, limit)
    if as_json:
        print_json(
            [
                each._asdict()
                | {"began": timestamp(each.began), "updated": timestamp(each.updated)}
                for each in summaries
            ]
        )
    elif summaries:
        out("\n".join(map(logbook.summary_line, summaries)))
    else:
        note("There are no conversations yet. Start one with `habilis`.")


async def _show(runtime: "Runtime", conversation: str, as_json: bool) -> None:
    import msgspec

    from habilis.cli import logbook
    from habilis.cli.ledger import read_ledger

    ledger = await read_ledger(runtime.database, conversation)
    if as_json:
        print_json(msgspec.to_builtins(ledger))
    else:
        out("\n".join(logbook.lines(ledger)))


async def _delete(runtime: "Runtime", conversation: str, as_json: bool) -> None:
    """The rows go last but for the index, so that a deletion that fails can be run again."""
    import shutil

    from habilis.store import history

    await history.require(runtime.database, conversation)
    try:
        if (outputs := runtime.outputs / conversation).exists():
            shutil.rmtree(outputs)
        await history.delete(runtime.database, conversation)
        # The index has copied words from requests. The next search builds it again.
        if (index := runtime.home / "index").exists():
            shutil.rmtree(index)
    except OSError as error:
        raise StoreError(f"Cannot delete all of conversation {conversation}: {error}") from error
    if as_json:
        print_json({"deleted": conversation})
    else:
        note(f"Deleted conversation {conversation}. Tools that it made stay in the library.")
