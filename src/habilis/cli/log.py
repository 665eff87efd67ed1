"""`habilis log`."""

from typing import TYPE_CHECKING, Annotated

from habilis.cli.command import Argument, Option, command
from habilis.cli.options import Home, Json
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.api import Runtime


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
            raise UsageError(Text("Name the conversation to delete: habilis log ID --delete"))
        await _list(runtime, limit, as_json)
    elif delete:
        await _delete(runtime, conversation, as_json)
    else:
        await _show(runtime, conversation, as_json)


async def _list(runtime: "Runtime", limit: int, as_json: bool) -> None:
    from habilis.api.conversation_log import timestamp
    from habilis.cli import log_format

    summaries = await runtime.conversations.list(limit)
    if as_json:
        print_json(
            [
                summary._asdict()
                | {"began": timestamp(summary.began), "updated": timestamp(summary.updated)}
                for summary in summaries
            ]
        )
    elif summaries:
        out("\n".join(map(log_format.summary_line, summaries)))
    else:
        note("There are no conversations yet. Start one with `habilis`.")


async def _show(runtime: "Runtime", conversation: str, as_json: bool) -> None:
    import msgspec

    from habilis.cli import log_format

    steps = await runtime.conversations.read(conversation)
    if as_json:
        print_json(msgspec.to_builtins(steps))
    else:
        out("\n".join(log_format.lines(steps)))


async def _delete(runtime: "Runtime", conversation: str, as_json: bool) -> None:
    await runtime.conversations.delete(conversation)
    if as_json:
        print_json({"deleted": conversation})
    else:
        note(f"Deleted conversation {conversation}. Tools that it made stay in the library.")
