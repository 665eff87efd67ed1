"""A contract's signature, and whether a file keeps to it. Parsed, never evaluated."""

import ast

from habilis.errors import NotAdmitted, ToolError
from habilis.library import Contract, Version
from habilis.library.source import parse, read_tool

Function = ast.FunctionDef | ast.AsyncFunctionDef


def normalized(signature: str) -> str:
    """`(year: int) -> bool`, also from a signature that came with `def` and a name."""
    function = _parsed(signature[max(signature.find("("), 0) :].strip().removesuffix(":"))
    given = function.args
    if given.vararg or given.kwarg or given.posonlyargs:
        raise ToolError("A signature takes named parameters only.")
    if function.returns is None or not all(each.annotation for each in _parameters(function)):
        raise ToolError("The signature needs a type for each parameter and for the result.")
    return _shown(function)


def contract_of(version: Version) -> Contract:
    """A tool that was added as a file has only its signature and its docstring to go by."""
    signature = _shown(read_tool(version.name, version.source).function)
    return version.contract or Contract(signature, version.spec.description, version.needs)


def check_kept(signature: str, function: Function) -> None:
    """Types may be spelt in other ways, but callers rely on the names and the defaults."""
    ordered = _parsed(signature)
    wanted, written = _plain_defaults(ordered), _plain_defaults(function)
    other_default = any(written.get(name, value) != value for name, value in wanted.items())
    if other_default or _calling_form(ordered) != _calling_form(function):
        raise NotAdmitted(f"The signature must be {signature}, not {_shown(function)}.")


def _parsed(signature: str) -> Function:
    try:
        body = parse(f"def tool{signature}: ...", "The signature").body
    except NotAdmitted as error:
        raise ToolError(f"{error}. Write it like (year: int) -> bool.") from None
    assert isinstance(body[0], ast.FunctionDef)
    return body[0]


def _parameters(function: Function) -> list[ast.arg]:
    return [*function.args.args, *function.args.kwonlyargs]


def _calling_form(function: Function) -> tuple[list[tuple[str, bool]], int]:
    """Only a parameter typed Path is handed a file, so that much of a type must be kept too."""
    parameters = [
        (each.arg, "Path" in ast.unparse(each)[len(each.arg) :]) for each in _parameters(function)
    ]
    return parameters, len([*function.args.defaults, *filter(None, function.args.kw_defaults)])


def _plain_defaults(function: Function) -> dict[str, object]:
    """Only constants can be compared unevaluated, and None often stands in for another value."""
    given = function.args
    pairs = [
        *zip(reversed(given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {
        parameter.arg: default.value
        for parameter, default in pairs
        if isinstance(default, ast.Constant) and default.value is not None
    }


def _shown(function: Function) -> str:
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"({ast.unparse(function.args)}){returns}"
