"""What a user's function can ask of the run that calls it, and the files that it gives back."""

import asyncio
import inspect
import itertools
import os
import re
import shutil
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from habilis.filesystem import make_private_folders
from habilis.gate import CallContext

if TYPE_CHECKING:
    import typing_extensions

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")

_ANNOTATION = re.compile(r"""['"]?(Optional\[)?(habilis\.)?ToolContext\b""")


class File:
    """A file that a function returns. It is saved in the run's outputs, and named to the model.

    `name` has no folder in it. Text is written as UTF-8.
    """

    def __init__(self, name: str, data: bytes | str) -> None:
        if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
            raise ValueError(f"A file's name must have no folder in it, and {name!r} is not one.")
        if not isinstance(data, bytes | bytearray | str):
            raise TypeError(f"A file's data must be bytes or text, not {type(data).__name__}.")
        self.name = name
        self._content: bytes | Path = data.encode() if isinstance(data, str) else bytes(data)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], name: str | None = None) -> Self:
        """Refer to a file on disk, which is copied when the function returns or adds it."""
        source = Path(path).absolute()
        if not source.is_file():
            raise FileNotFoundError(f"There is no file at {source}.")
        file = cls(name or source.name, b"")
        file._content = source
        return file

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    def save_in(self, folder: Path) -> Path:
        """Write the file in a folder, with a number in its name if that is taken."""
        make_private_folders(folder)
        path = first = folder / self.name
        for number in itertools.count(2):
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
                break
            path = first.with_stem(f"{first.stem}-{number}")
        if isinstance(self._content, Path):
            shutil.copyfile(self._content, path)
        else:
            path.write_bytes(self._content)
        return path


class ToolContext(Generic[Deps]):
    """The run that is calling a function. Annotate any parameter with this to get it.

    That parameter is left out of the tool's schema. `deps` is what the run was given,
    `conversation` is the conversation's id, and `call_id` is this call's id within it.
    """

    def __init__(self, call: CallContext, tool: str) -> None:
        self.deps: Deps = call.gate.deps
        self.conversation = call.journal.conversation
        self.call_id = call.id
        self._call = call
        self._tool = tool
        self._loop = asyncio.get_running_loop()

    def report(self, text: str) -> None:
        """Tell the user how the call is going, as a `Progress` event. The model does not see it."""
        try:
            is_on_loop = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            is_on_loop = False
        if is_on_loop:
            self._call.report(self._tool, str(text))
        else:
            with suppress(RuntimeError):  # A function that timed out may outlive the event loop.
                self._loop.call_soon_threadsafe(self._call.report, self._tool, str(text))

    def add_file(
        self, file: File | str | os.PathLike[str], data: bytes | str | None = None
    ) -> Path:
        """Add a file to the call's artifacts, and return where it was saved.

        Give a name and its data, the path of a file to copy, or a `File`.
        """
        if not isinstance(file, File):
            file = File.from_path(file) if data is None else File(os.fspath(file), data)
        path = file.save_in(self._call.gate.output_folder(self.call_id))
        self._call.artifacts.append(str(path))
        return path


def context_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters of a function that are annotated with `ToolContext`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (ValueError, NameError):  # Some built-in functions have no signature.
        return []
    target = inspect.unwrap(getattr(function, "func", function))
    names = getattr(inspect.getmodule(target), "__dict__", {})
    names = getattr(target, "__globals__", names)
    return [parameter for parameter in parameters if _is_context(parameter.annotation, names)]


def _is_context(annotation: Any, names: dict[str, Any]) -> bool:
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        holder = types.SimpleNamespace(__annotations__={"parameter": annotation})
        try:
            annotation = typing.get_type_hints(holder, names)["parameter"]
        except (NameError, AttributeError, TypeError, SyntaxError):
            # It, or the type of its deps, may be imported only for type checkers.
            return bool(_ANNOTATION.match(annotation))
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        members = typing.get_args(annotation)
        members = members[:1] if origin is typing.Annotated else members
        return any(_is_context(member, names) for member in members)
    return (origin or annotation) is ToolContext
