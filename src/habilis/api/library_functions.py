"""A library tool as a plain Python function, for frameworks that read a function's signature.

The types come from the stored schema, so none of the tool's code is imported or evaluated here.
"""

import ast
import functools
import inspect
import operator
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import GenericAlias
from typing import Any, Literal, NotRequired, TypeVar
from uuid import UUID

# Before Python 3.12, pydantic refuses the TypedDict of `typing`.
from typing_extensions import TypedDict

from habilis.api.blocking import block_on
from habilis.conversion import Schema, from_json
from habilis.library import Version

F = TypeVar("F", bound=Callable[..., Any])
Run = Callable[[dict[str, Any]], Awaitable[Any]]

_BY_FORMAT = {
    "path": Path,
    "decimal": Decimal,
    "date": date,
    "date-time": datetime,
    "local-date-time": datetime,
    "time": time,
    "partial-time": time,
    "duration": timedelta,
    "uuid": UUID,
}
_BY_TYPE = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
# A result arrives in its JSON form.
_RESULTS: dict[str, type] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, list, dict)},
    **{kind.__name__: str for kind in _BY_FORMAT.values()},
    **dict.fromkeys(("tuple", "set", "frozenset"), list),
}


def async_function(version: Version, run: Run) -> Callable[..., Awaitable[Any]]:
    """Return a coroutine function with the tool's signature, which calls `run`."""
    signature = _signature(version)
    fields = version.spec.parameters.get("properties", {})
    # These have None as a stand-in for a default that the schema does not hold.
    optional = {
        name
        for name, parameter in signature.parameters.items()
        if parameter.default is None and "default" not in fields[name]
    }

    async def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        return await run({k: v for k, v in given.items() if v is not None or k not in optional})

    return _described(function, version, signature)


def blocking_function(version: Version, run: Run) -> Callable[..., Any]:
    """Return the blocking form of `async_function`."""
    call: Callable[..., Any] = async_function(version, run)

    def function(*args: Any, **kwargs: Any) -> Any:
        return block_on(call(*args, **kwargs))

    return _described(function, version, inspect.signature(call))


def _described(function: F, version: Version, signature: inspect.Signature) -> F:
    function.__name__ = function.__qualname__ = version.name
    function.__doc__ = _docstring(version)
    function.__annotations__ = {
        **{name: parameter.annotation for name, parameter in signature.parameters.items()},
        "return": signature.return_annotation,
    }
    vars(function)["__signature__"] = signature
    return function


def _docstring(version: Version) -> str:
    """Write the description in Google's style. Some frameworks refuse an argument with no line."""
    lines = [
        f"    {name}: {' '.join(field.get('description', name.replace('_', ' ')).split())}"
        for name, field in version.spec.parameters.get("properties", {}).items()
    ]
    return "\n".join([version.spec.description, *(["", "Args:", *lines] if lines else [])])


def _signature(version: Version) -> inspect.Signature:
    schema = version.spec.parameters
    parameters: list[inspect.Parameter] = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for name, field in schema.get("properties", {}).items():
        annotation = _annotation(field, name)
        default: Any = inspect.Parameter.empty
        if name in schema.get("required", ()):
            if any(earlier.default is not earlier.empty for earlier in parameters):
                kind = inspect.Parameter.KEYWORD_ONLY
        elif (default := field.get("default")) is None:
            annotation = _union([annotation, type(None)])
        else:
            with suppress(ValueError, TypeError):  # The tool gets its own default in any case.
                default = from_json(default, annotation)
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    returns = _result_type(ast.parse(version.returns or "Any", mode="eval").body)
    return inspect.Signature(parameters, return_annotation=returns)


def _annotation(schema: Schema | bool, name: str) -> Any:
    """Return the Python type of a JSON Schema, or Any for one that has none, such as a `$ref`."""
    if not isinstance(schema, dict):
        return Any
    if schema.get("format") in _BY_FORMAT:
        return _BY_FORMAT[schema["format"]]
    if choices := schema.get("enum"):
        return Literal[tuple(choices)]
    if options := schema.get("anyOf"):
        return _union([_annotation(option, name) for option in options])
    match schema.get("type"):
        case list(kinds):
            return _union([_annotation(schema | {"type": kind}, name) for kind in kinds])
        case "array" if "prefixItems" in schema:
            return GenericAlias(tuple, tuple(_annotation(s, name) for s in schema["prefixItems"]))
        case "array":
            return GenericAlias(list, _annotation(schema.get("items", {}), name))
        case "object" if schema.get("properties"):
            return _typed_dict(schema, name)
        case "object":
            values = _annotation(schema.get("additionalProperties", {}), name)
            return GenericAlias(dict, (str, values))
        case kind:
            return _BY_TYPE.get(str(kind), Any)


def _typed_dict(schema: Schema, name: str) -> Any:
    fields = {}
    for key, field in schema["properties"].items():
        kind = _annotation(field, f"{name}_{key}")
        fields[key] = kind if key in schema.get("required", ()) else NotRequired[kind]
    make: Any = TypedDict
    return make(name.title().replace("_", ""), fields)


def _result_type(node: ast.expr) -> Any:
    """Read a return annotation as the type of its JSON form. The tool's own classes give Any."""
    match node:
        case ast.Constant(value=None):
            return type(None)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return _RESULTS.get(name, Any)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _union([_result_type(left), _result_type(right)])
        case ast.Subscript(value=ast.Name(id="list" | "set" | "frozenset"), slice=item):
            return GenericAlias(list, _result_type(item))
        case ast.Subscript(value=ast.Name(id="dict"), slice=ast.Tuple(elts=[_, value])):
            return GenericAlias(dict, (str, _result_type(value)))
        case ast.Subscript(value=container):
            return _result_type(container)
    return Any


def _union(kinds: list[Any]) -> Any:
    return Any if Any in kinds else functools.reduce(operator.or_, kinds)
