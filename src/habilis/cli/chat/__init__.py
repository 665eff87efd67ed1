"""`habilis chat`, which is also what `habilis` alone does."""

from typing import Annotated

from habilis.cli.command import Option, command
from habilis.cli.options import BotName, ModelOptions, Names, Permissions, RunLimits


@command
async def chat(
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
    bot: BotName = None,
    file: Annotated[Names, Option(metavar="PATH", help="Attach it to the first request.")] = None,
    conversation: Annotated[
        str | None, Option("--continue", metavar="ID", help="Continue that conversation.")
    ] = None,
) -> int:
    """Talk with the agent. `habilis` alone does the same."""
    from habilis.cli.chat.repl import converse
    from habilis.cli.chat.state import Chat

    state = Chat(models, permissions, limits)
    if conversation and bot is None:
        await state.open(conversation)
    else:
        await state.assemble(bot, conversation)
    state.attach(file or ())
    return await converse(state)
