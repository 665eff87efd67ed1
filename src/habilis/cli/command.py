"""A typed function as a click command. Typer would do this, but loads pydantic on every start."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from habilis.cli.terminal import fail, print_json
from habilis.errors import HabilisError


class Option:
    """Marks a parameter in `Annotated`. Without `flags`, the flag is the parameter's name."""

    def __init__(
        self,
        *flags: str,
        help: str | None = None,
        metavar: str | None = None,
        min: int | None = None,
        max: int | None = None,
        choices: Sequence[str] = (),
    ) -> None:
        self.flags, self.help, self.metavar, self.min, self.max = flags, help, metavar, min, max
        self.choices = choices


class Argument(Option):
    """A positional parameter, as an unmarked one also is."""


def command(function: Callable[..., Any]) -> click.Command:
    """Turn a function, async or not, into a command. It returns its exit code, or None for 0.

    Its docstring is the help. A dataclass parameter is a group of flags.
    """
    declared = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in declared if dataclasses.is_dataclass(p.annotation)
    }
    parameters = [parameter for parameter in declared if parameter.name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    def run(**given: Any) -> None:
        values = {
            name: [*value] or None if type(value) is tuple else value
            for name, value in given.items()
        }
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        raise SystemExit(_exit_code(function, values))

    return click.Command(
        function.__name__,
        callback=run,
        params=[*map(_for_click, parameters)],
        help=inspect.getdoc(function),
    )


def flag_name(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def _exit_code(function: Callable[..., Any], values: dict[str, Any]) -> int:
    try:
        outcome = function(**values)
        if inspect.iscoroutine(outcome):
            import asyncio

            outcome = asyncio.run(outcome)
    except HabilisError as error:
        if values.get("as_json"):
            print_json({"status": "failed", "error": str(error)})
        return fail(error)
    except KeyboardInterrupt:
        return 130
    return outcome or 0


def _for_click(parameter: inspect.Parameter) -> click.Parameter:
    kind, mark = parameter.annotation, Argument()
    if typing.get_origin(kind) is typing.Annotated:
        kind, mark = typing.get_args(kind)
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    is_list = typing.get_origin(kind) is list
    settings: dict[str, Any] = {
        "type": _click_type(str if is_list else kind, mark),
        "metavar": mark.metavar,
        "help": mark.help,
        "required": parameter.default is parameter.empty,
    }
    if kind is Path or (mark.metavar or "").startswith("PATH"):
        settings["shell_complete"] = click.Path().shell_complete
    if parameter.default not in (parameter.empty, None):
        settings["default"] = parameter.default
    if isinstance(mark, Argument):
        return click.Argument([parameter.name], nargs=-1 if is_list else 1, **settings)
    names = [*(mark.flags or [flag_name(parameter.name)]), parameter.name]
    # Given `is_flag=False`, click would let the option's value be left out.
    is_flag = True if kind is bool else None
    return click.Option(names, is_flag=is_flag, multiple=is_list, show_default=True, **settings)


def _click_type(kind: Any, mark: Option) -> Any:
    if mark.choices:
        return click.Choice(mark.choices)
    if mark.min is not None:
        return (click.IntRange if kind is int else click.FloatRange)(mark.min, mark.max)
    return kind
