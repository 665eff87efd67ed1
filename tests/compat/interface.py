"""Lists what programs can rely on: names, parameters, commands, flags and JSON fields.

It uses only what the manual describes, so that any version of Habilis can be put under it.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import typing
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import click
import httpx2
from compat.snapshots import habilis

from habilis.testing import ScriptedModel, call, serve

DOCUMENTED = {
    "habilis.bots": ["list_bots"],
    "habilis.models": ["connect", "cost"],
    "habilis.testing": ["Request", "ScriptedModel", "call", "serve"],
    "habilis.worker": ["QueuedAgent", "Worker"],
}
MEMBERS = {
    "Agent": ["run", "run_sync", "stream", "resume", "resuming", "from_bot"],
    "QueuedAgent": ["run", "stream", "resume", "resuming", "stop"],
    "Worker": ["run"],
    "Result": ["artifacts"],
    "Request": ["last", "text"],
}


def python_names():
    errors = import_module("habilis.errors")
    modules = DOCUMENTED | {
        "habilis": import_module("habilis").__all__,
        "habilis.errors": [name for name, kind in vars(errors).items() if inspect.isclass(kind)],
    }
    for module, names in modules.items():
        for name in names:
            found = getattr(import_module(module), name)
            yield f"{module}.{name}"
            if inspect.isclass(found) and issubclass(found, Exception):
                yield from (f"{name} is a {base.__name__}" for base in found.__mro__[1:-3])
            elif inspect.isclass(found) or inspect.isfunction(found):
                yield from _parameters(name, found)
            for member in MEMBERS.get(name, ()):
                yield f"{name}.{member}"
                if callable(method := getattr(found, member)):
                    yield from _parameters(f"{name}.{member}", method)
    for event in typing.get_args(import_module("habilis").Event):
        yield f"event {(typing.get_origin(event) or event).__name__}"
    for setting in import_module("habilis.settings").Settings.__struct_fields__:
        yield f"setting {setting}"


def _parameters(name, function):
    """Yield each keyword that a callable takes, and each position that has a meaning."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name}(#{position} {parameter.name})"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{name}({parameter.name}=)"
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            [options] = typing.get_args(parameter.annotation)
            options = typing.get_origin(options) or options
            yield from (f"{name}({key}=)" for key in options.__annotations__)


def commands(command=None, path="habilis"):
    command = command or import_module("habilis.cli.app").app
    yield path
    context = click.Context(command)
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield from (f"{path} argument #{position}" for position in range(len(arguments)))
    for option in command.params:
        if isinstance(option, click.Option):
            yield from (f"{path} {flag}" for flag in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _fields(label, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{label}.{key}"
            yield from _fields(f"{label}.{key}", member)
    elif isinstance(value, list):
        for member in value:
            yield from _fields(f"{label}[]", member)


@contextmanager
def _model(*steps):
    with serve(ScriptedModel(*steps)) as url:
        yield "--model", "chat:scripted", "--base-url", url


def _use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


def command_json():
    """Yield the fields that commands print about the restored home."""
    ids = json.loads(Path(os.environ["HABILIS_HOME"], "conversations.json").read_text())
    listed = [
        *("tools list", "tools show tax", "tools search tax", "tools history tax"),
        *("tools diff tax", "tools runs tax", "tools stats", "tools toolsets", "tools grants"),
        *("tools show invoice", "tools test tax", "tools run invoice", "tools tidy"),
        *("tools export exported", "tools import exported --toolset copy", "tools pin tax"),
        *("tools rollback tax", "tools undo", "log", "bots list", "log {report}", "log {built}"),
        "resume {paused}",
    ]
    for words in listed:
        printed = habilis(*words.format(**ids).split(), "--json", codes=(0, 3))
        yield from _fields(f"habilis {words}: ", json.loads(printed))
    yield from _fields("no such run: ", json.loads(habilis("resume", "x", "--json", codes=(2,))))
    with _model(_use("tax", yen=10), "1") as flags:
        yield from _fields("habilis run: ", json.loads(habilis("run", "tax", "--json", *flags)))
        chat_help = habilis("chat", *flags, stdin="/help\n")
    yield from (f"chat {name}" for name in re.findall(r"(?<![\w/])/[a-z]+", chat_help))
    Path("rows.csv").write_text("yen\n100\n")
    yield from _fields("habilis batch: ", json.loads(habilis("batch", "rows.csv", "--tool", "tax")))


def server_json():
    """Yield the server's routes, and the fields and event types with which it answers."""
    with (
        _model([_use("tax", yen=10), _use("invoice")], "1", "hello") as flags,
        _server(flags) as api,
    ):

        def ask(method, path, conversation="", **body):
            reply = api.request(method, path.replace("ID", conversation), json=body or None)
            assert reply.is_success, (path, reply.text)
            found.extend([f"{method} {path}", *_fields(f"{method} {path}: ", reply.json())])
            return reply.json()

        found = []
        begun = ask("POST", "/api/runs", prompt="tax")["conversation"]
        for line in api.get(f"/api/conversations/{begun}/events").text.splitlines():
            if line.startswith("data:"):
                event = json.loads(line[5:])
                found += _fields(f"event {event['type']}: ", event)
        ask("GET", "/api/conversations/ID", begun)
        ask("GET", "/api/conversations/ID/log", begun)
        ask("POST", "/api/conversations/ID/resume", begun, answers=[], wait=True)
        for path in ("conversations", "tools", "tools/tax", "tools/tax/diff?against=1", "usage"):
            ask("GET", f"/api/{path}")
        ask("GET", "/api/status")
        ask("POST", "/api/uploads?name=a.json", a=1)
        made = ask("POST", "/api/tools/report/run", arguments={"text": "a"}, wait=True)
        found += _fields("files: ", api.get(f"/api/conversations/{made['conversation']}").json())
        ask("POST", "/api/tools/tax/rollback", version=1)
        ask("DELETE", "/api/tools/whoami/grants")
        ask("DELETE", "/api/conversations/ID", begun)
        ask("GET", "/v1/models")
        messages = [{"role": "user", "content": "hello"}]
        ask("POST", "/v1/chat/completions", model="habilis", messages=messages)
        found += _fields("an error: ", api.get("/api/conversations/x").json())
    return found


@contextmanager
def _server(flags):
    command = [sys.executable, "-m", "habilis", "serve", "--port", "0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            links = (re.search(r"(http://\S+)/#token=(\S+)", line) for line in process.stdout)
            url, token = next(filter(None, links)).groups()
            headers = {"authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as api:
                yield api
        finally:
            process.terminate()


PARTS = {part.__name__: part for part in (python_names, commands, command_json, server_json)}
