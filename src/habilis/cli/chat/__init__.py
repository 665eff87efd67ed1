"""`habilis chat`, which is also what `habilis` alone does."""

from typing import Annotated, Any

from typer import Option, Typer
from typer.core import TyperGroup

from habilis.cli.options import BotName, Bounds, Models, Names, Permissions, command


class _ChatByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = [flag for parameter in self.get_params(ctx) for flag in parameter.opts]
        if not args or (args[0].startswith("-") and args[0] not in own):
            args = ["chat", *args]
        return super().parse_args(ctx, args)


def register(app: Typer, tools: Typer) -> None:
    app.info.cls = _ChatByDefault
    app.command()(chat)


@command
async def chat(
    models: Models,
    permissions: Permissions,
    bounds: Bounds,
    bot: BotName = None,
    file: Annotated[Names, Option(metavar="PATH", help="Attach it to the first request.")] = None,
    conversation: Annotated[
        str | None, Option("--continue", metavar="ID", help="Go on with that conversation.")
    ] = None,
) -> int:
    """Talk with the agent. `habilis` alone does the same."""
    from habilis.cli.chat.reading import converse
    from habilis.cli.chat.session import Chat

    session = Chat(models, permissions, bounds)
    if conversation and bot is None:
        await session.open(conversation)
    else:
        await session.assemble(bot, conversation)
    session.attach(file or ())
    return await converse(session)
