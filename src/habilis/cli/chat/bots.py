"""SlashGPT's slash commands: choosing a bot, sending its samples and looking inside it."""

import json
from functools import partial
from pathlib import Path

import msgspec

from habilis.bots import discovery
from habilis.bots.manifest import Bot
from habilis.cli.chat.state import Chat, Command
from habilis.cli.questions import attended
from habilis.cli.terminal import out
from habilis.errors import UsageError
from habilis.text import Text


def table(chat: Chat) -> dict[str, Command]:
    commands = {
        "bot": Command(_bot, "List the bots, or start a conversation with one.", "[NAME|PATH]"),
        "switch": Command(_switch, "Use the bots in another folder.", "FOLDER"),
        "llm": Command(_llm, "Show the model, or go on with another.", "[MODEL]"),
        "prompt": Command(_prompt, "Show the system prompt."),
        "functions": Command(_functions, "Show the schemas that the model is sent."),
        "verbose": Command(_verbose, "Show each call's whole arguments and result, or stop."),
    }
    if chat.bot:
        commands |= {
            "manifest": Command(_manifest, "Show the bot's manifest."),
            "reload": Command(_reload, "Read the bot's files again."),
            "samples": Command(_samples, "List the bot's samples."),
            "sample": Command(_sample, "Send its sample, or that of another bot.", "[BOT]"),
        }
    return commands


def shortcuts(chat: Chat) -> dict[str, Command]:
    """Return a command for each bot and each sample. In a plain chat, /home is only a folder."""
    found = {
        name: Command(partial(_start, path), "Start a conversation with this bot.", "[REQUEST]")
        for name, path in (chat.bots if chat.folder else {}).items()
    }
    for key, text in (chat.bot.samples if chat.bot else {}).items():
        found[key] = Command(partial(_send, text), " ".join(text.split())[:40])
    return found


async def _bot(chat: Chat, given: str) -> None:
    if given:
        home = chat.agent.runtime.home
        await _start(
            chat.bots.get(discovery.normalize_name(given)) or discovery.find_bot(given, home), chat
        )
        return
    for name, path in sorted(chat.bots.items()):
        out(discovery.summarize(path, name).line)


async def _start(path: Path, chat: Chat, request: str = "", named: bool = True) -> None:
    """Start a conversation with a bot. Only the user can name one whose module is to run."""
    path, home = discovery.resolve_links(path), chat.agent.runtime.home
    trusted = (named and attended()) or str(path) == chat.first or discovery.is_known(path, home)
    if not trusted and Bot(path, home).module:
        raise UsageError(
            Text("{path} runs a module. To allow that, name it with --bot.", path=path)
        )
    await chat.assemble(str(path), None)
    chat.greet()
    if request:
        await chat.say(request)


async def _switch(chat: Chat, given: str) -> None:
    places = [*([chat.folder.parent / given] if chat.folder else []), Path(given).expanduser()]
    folder = next(
        (discovery.resolve_links(place) for place in places if given and discovery.bots_in(place)),
        None,
    )
    if folder is None:
        raise UsageError(
            Text("/switch needs a folder that holds manifests, and {given!r} is none.", given=given)
        )
    if default := discovery.default_in(folder):
        await _start(default, chat, named=False)
    else:
        chat.look_in(folder)
        chat.tell(f"Choose a bot: {' '.join(f'/{name}' for name in discovery.bots_in(folder))}")


async def _llm(chat: Chat, model: str) -> None:
    if model:
        provider = chat.agent.model.name.partition(":")[0]
        if chat.agent.runtime.settings.base_url and model.partition(":")[0] != provider:
            raise UsageError(
                Text(
                    "The base URL is for {provider}: models, so write {provider}:NAME.",
                    provider=provider,
                )
            )
        await chat.assemble(chat.first, chat.conversation, model)
    out((await chat.describe()).model)


async def _prompt(chat: Chat, _: str) -> None:
    out((await chat.describe()).system)


async def _functions(chat: Chat, _: str) -> None:
    _show(msgspec.to_builtins((await chat.describe()).tools))


async def _verbose(chat: Chat, _: str) -> None:
    chat.verbose = not chat.verbose
    chat.tell(f"Verbose is {'on' if chat.verbose else 'off'}.")


async def _manifest(chat: Chat, _: str) -> None:
    assert chat.bot
    chat.tell(str(chat.bot.path))
    _show(chat.bot.keys)


async def _reload(chat: Chat, _: str) -> None:
    await chat.assemble(chat.first, chat.conversation)
    chat.tell("Reloaded.")


async def _samples(chat: Chat, _: str) -> None:
    assert chat.bot
    lines = [f"/{key}  {text}" for key, text in chat.bot.samples.items()]
    out("\n".join(lines) or "This bot has no samples.")


async def _sample(chat: Chat, name: str) -> None:
    assert chat.bot
    if name and name not in chat.bots:
        raise UsageError(Text("No bot is named {name!r}. /bot lists them.", name=name))
    samples = discovery.summarize(chat.bots[name]).samples if name else chat.bot.samples
    if not samples:
        raise UsageError(Text("{bot} has no samples.", bot=name or chat.bot.name))
    await _send(samples.get("sample") or next(iter(samples.values())), chat)


async def _send(text: str, chat: Chat, more: str = "") -> None:
    """Send a sample. It is the manifest's text and not the user's, so it attaches no file."""
    chat.tell(f"> {text}")
    await chat.say(text)


def _show(value: object) -> None:
    out(json.dumps(value, ensure_ascii=False, indent=2))
