"""The table of commands. Each is `module.function`, and is imported when it is wanted."""

from importlib import import_module
from typing import TYPE_CHECKING

import click

from habilis import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Commands(click.Group):
    """A group that imports each command only when it is wanted."""

    def __init__(self, summary: str, table: "dict[str, str | Commands]") -> None:
        super().__init__(help=summary)
        self._table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = self._table.get(cmd_name)
        if not isinstance(found, str):
            return found
        module, _, function = found.partition(".")
        loaded: click.Command = getattr(import_module(f"habilis.cli.{module}"), function)
        return loaded


class _ChatByDefault(Commands):
    """Takes a line with no command, such as `habilis --bot cook`, for `habilis chat`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args:
            is_chat = args[0].startswith("-") and args[0] not in (
                *ctx.help_option_names,
                "--version",
            )
        else:
            is_chat = not ctx.resilient_parsing  # A shell that is completing wants the commands.
        return super().parse_args(ctx, ["chat", *args] if is_chat else args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        found = super().shell_complete(ctx, incomplete)
        if incomplete.startswith("-") and (chat := self.get_command(ctx, "chat")):
            found += chat.shell_complete(click.Context(chat, help_option_names=[]), incomplete)
        return found


tools = Commands(
    "List, add, run and maintain the library's tools.",
    {
        "list": "tools.list_tools",
        "show": "tools.show",
        "search": "tools.search",
        "add": "tools.add",
        "run": "tools.run",
        "grants": "tools.grants",
        "keep": "tools.keep",
        "history": "tool_versions.history",
        "diff": "tool_versions.diff",
        "runs": "tool_versions.runs",
        "test": "tool_versions.test",
        "edit": "tool_versions.edit",
        "stats": "tool_maintenance.stats",
        "rollback": "tool_maintenance.rollback",
        "remove": "tool_maintenance.remove",
        "restore": "tool_maintenance.restore",
        "archive": "tool_maintenance.archive",
        "pin": "tool_maintenance.pin",
        "tidy": "tool_maintenance.tidy",
        "undo": "tool_maintenance.undo",
        "toolsets": "toolsets.toolsets",
        "export": "toolsets.export",
        "import": "toolsets.import_tools",
        "servers": "mcp.servers",
        "trust": "mcp.trust",
    },
)
bots = Commands(
    "List, check and copy bots.",
    {"list": "bots.list_bots", "check": "bots.check", "copy": "bots.copy"},
)
secrets = Commands(
    "Keep secrets that tools can be granted.",
    {"set": "secrets.set_secret", "list": "secrets.list_secrets", "remove": "secrets.remove"},
)
app = _ChatByDefault(
    "An agent that makes its own tools and keeps them. With no command, it opens the chat.",
    {
        "demo": "demo.demo",
        "chat": "chat.chat",
        "run": "run.run",
        "resume": "run.resume",
        "log": "log.log",
        "tools": tools,
        "learn": "toolsets.learn",
        "bots": bots,
        "secrets": secrets,
        "serve": "serve.serve",
        "mcp": "mcp.mcp",
        "batch": "batch.batch",
        "worker": "batch.worker",
        "doctor": "doctor.doctor",
        "completion": "completion.completion",
    },
)
click.version_option(__version__, message="habilis %(version)s")(app)
