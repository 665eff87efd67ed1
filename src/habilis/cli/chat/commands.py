"""Slash commands. Help and completion are drawn from the table."""

import difflib
import re

from habilis.api.library import Library
from habilis.cli import display, log_format, report
from habilis.cli.chat import bots
from habilis.cli.chat.state import Chat, Command
from habilis.cli.terminal import out
from habilis.errors import UsageError
from habilis.text import Text

LISTED = 10
KEYS = """\
Type or drag in a file's path to attach it. Tab completes it.
Alt-Enter starts a new line, and Up recalls a request.
Ctrl-C stops a run. Ctrl-D or exit leaves."""
_TYPED = re.compile(r"[/／]([\w?-]*)(?:\s+(.*))?", re.DOTALL)
_ALIASES = {"": "help", "?": "help", "clear": "new", "exit": "bye", "quit": "bye"}


def table(chat: Chat) -> dict[str, Command]:
    """Return the commands that this chat has now, by name. No bot's name hides a command."""
    fixed = {
        "help": Command(_help, "Show this."),
        "new": Command(_new, "Start a new conversation."),
        "history": Command(_history, "Show this conversation so far."),
        "continue": Command(_continue, "List past conversations, or go on with one.", "[ID]"),
        "retry": Command(_retry, "Carry on a run that failed or was stopped."),
        "tools": Command(_tools, "List the agent's tools."),
        "cost": Command(_cost, "Show this conversation's tokens and cost, by provider."),
        **bots.table(chat),
        "bye": Command(_bye, "Leave."),
    }
    return fixed | {
        name: found for name, found in bots.shortcuts(chat).items() if name not in fixed
    }


def parse(line: str) -> tuple[str, str] | None:
    """Split a line into a command's name and the rest. A path such as /tmp/a.csv is no command."""
    if line.lower() in ("exit", "quit"):
        return "bye", ""
    if match := _TYPED.fullmatch(line):
        return _ALIASES.get(match[1], match[1]), match[2] or ""
    return None


async def run(chat: Chat, name: str, argument: str) -> None:
    commands = table(chat)
    if name not in commands:
        if near := difflib.get_close_matches(name, commands, 1):
            raise UsageError(
                Text("There is no command /{name}. Try /{near}.", name=name, near=near[0])
            )
        raise UsageError(Text("There is no command /{name}. See /help.", name=name))
    if argument and not commands[name].argument:
        raise UsageError(Text("/{name} takes nothing after it.", name=name))
    await commands[name].run(chat, argument)


async def _help(chat: Chat, _: str) -> None:
    usages = {f"/{name} {known.argument}": known.summary for name, known in table(chat).items()}
    width = max(map(len, usages))
    out("\n".join([*(f"{usage:<{width}}  {text}" for usage, text in usages.items()), "", KEYS]))


async def _new(chat: Chat, _: str) -> None:
    await chat.enter(None)
    chat.tell("A new conversation starts here.")
    chat.greet()


async def _history(chat: Chat, _: str) -> None:
    log = await chat.agent.conversations.read(chat.require_conversation())
    for run in log.runs:
        out(f"\n> {run.request}")
        shown = report.for_output()
        shown.write_text(run.answer or f"({run.error or run.status})")
        shown.end_text()


async def _continue(chat: Chat, conversation: str) -> None:
    if conversation:
        await chat.open(conversation)
        chat.tell(f"Continuing conversation {conversation}. /history shows it.")
    else:
        summaries = await chat.agent.conversations.list(LISTED, chats_only=True)
        out("\n".join(map(log_format.summary_line, summaries)) or "There are no conversations yet.")


async def _retry(chat: Chat, _: str) -> None:
    stored = await chat.agent.conversations.get(chat.require_conversation())
    if stored.status == "done":
        raise UsageError(Text("The last run finished, so there is nothing to carry on."))
    await chat.follow(chat.agent.resuming(stored.id))


async def _tools(chat: Chat, _: str) -> None:
    described = await chat.describe()
    if described.toolset:
        library = Library.of(chat.agent.runtime.in_toolset(described.toolset))
        lines = [display.one_line(tool.signature) for tool in await library.list()]
        out("\n".join(lines) or "The library is empty. Tools are made as requests need them.")
    out(f"Always available: {', '.join(spec.name for spec in described.tools) or 'none'}")


async def _cost(chat: Chat, _: str) -> None:
    log = await chat.agent.conversations.read(chat.require_conversation())
    out("\n".join(log_format.totals(log)))


async def _bye(chat: Chat, _: str) -> None:
    chat.over = True
