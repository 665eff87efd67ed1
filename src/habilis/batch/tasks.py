"""What is done with each row: a prompt for an agent, or a call of a tool."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.api import Approver, RunRequest, Runtime, result_of
from habilis.api.agent import BaseAgent
from habilis.api.conversations import Conversation
from habilis.arguments import alternatives, child_schema, parse, with_decimals
from habilis.batch.rows import FILE, Row, Table, column_key
from habilis.entries import Allow
from habilis.errors import ToolError, UsageError
from habilis.literals import as_written, decode_exact
from habilis.text import Text
from habilis.transcript import ToolSpec
from habilis.values import as_text

# Braces around anything else, such as an example of JSON, are ordinary text.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w[^{}\"':,\n]*)\}")
# With the day or the month first, a date could be read in two ways, so it is refused.
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[ T]0?0:00(?::00)?)?")


class Task(ABC):
    """Turns rows into runs. `attach` names the columns whose cells are files to go with the row.

    `defaults` has what all the rows' requests share.
    """

    def __init__(self, runtime: Runtime, defaults: RunRequest, attach: Sequence[str]) -> None:
        self.runtime, self.attach = runtime, attach
        self.defaults = replace(defaults, deltas=False, live=False, is_row=True)
        runtime.check(defaults)

    @property
    @abstractmethod
    def wanted(self) -> list[str]:
        """The columns that it cannot do without."""

    @property
    @abstractmethod
    def identity(self) -> Any:
        """What makes two batches over one input the same batch."""

    @abstractmethod
    def request(self, row: Row, table: Table) -> RunRequest:
        """Return the request that runs a row."""

    async def start(self, row: Row, table: Table, conversation: str) -> None:
        """Run a row in a new conversation with that id."""
        await result_of(self.runtime.start(replace(self.request(row, table), new_id=conversation)))

    async def resume(self, conversation: str) -> None:
        """Continue a row's run, or follow it if it is with the workers."""
        await result_of(self.runtime.resume(replace(self.defaults, conversation=conversation)))

    async def retry(self, earlier: Conversation, row: Row, table: Table) -> None:
        """Try again a row that is not done."""
        await self.resume(earlier.id)

    def is_same_request(self, earlier: Conversation, row: Row, table: Table) -> bool:
        """Whether a row's conversation was asked what the row would ask now."""
        return True

    def files(self, row: Row) -> list[str]:
        return [str(cell) for column in self.attach if (cell := _cell(row, column))]


class PromptTask(Task):
    """Asks an agent about each row.

    `{column}` stands for the row's cell. A prompt with none is followed by the whole row.
    """

    def __init__(self, agent: BaseAgent, prompt: str, attach: Sequence[str] = ()) -> None:
        if not prompt.strip():
            raise UsageError(Text("The prompt is empty."))
        super().__init__(agent.runtime, agent.defaults, attach)
        self._prompt = prompt
        self._named = [name for name in _PLACEHOLDER.findall(prompt) if name]

    @property
    def wanted(self) -> list[str]:
        return [*self._named, *self.attach]

    @property
    def identity(self) -> Any:
        return self._prompt

    def request(self, row: Row, table: Table) -> RunRequest:
        def filled(match: re.Match[str]) -> str:
            return _text(_cell(row, match[1])) if match[1] else match[0][0]

        if self._named:
            prompt = _PLACEHOLDER.sub(filled, self._prompt)
        elif len(row.values) > len(self.attach):
            prompt = f"{self._prompt}\n\n{as_text(row.values)}"
        else:
            prompt = self._prompt
        return replace(self.defaults, prompt=prompt, files=self.files(row))


class ToolTask(Task):
    """Calls a tool for each row. Columns fill parameters of the same names, and `fixed` others."""

    def __init__(
        self,
        runtime: Runtime,
        spec: ToolSpec,
        fixed: dict[str, Any],
        attach: Sequence[str] = (),
        *,
        allow: Allow | None = None,
        approve: Approver | None = None,
        queue: bool = False,
    ) -> None:
        # A cell is data, and may not name just any file, as an argument that is typed may.
        defaults = RunRequest(
            allow=allow, approve=approve, queue=queue, by_user=True, granted_paths_only=True
        )
        super().__init__(runtime, defaults, attach)
        self._spec, self._fixed = spec, fixed
        self._open = [name for name in spec.parameters.get("properties", {}) if name not in fixed]
        self._columns = {name: name for name in self._open}

    def take_files(self) -> None:
        """Give each file of a glob to the tool's first parameter that is a Path."""
        paths = [name for name in self._open if self._fits(name, "format", "path")]
        if not paths:
            raise UsageError(
                Text("{tool} has no Path parameter to take the files.", tool=self._spec.name)
            )
        self._columns = {paths[0]: FILE}

    @property
    def wanted(self) -> list[str]:
        required = self._spec.parameters.get("required", ())
        needed = [self._columns.get(name, name) for name in self._open if name in required]
        return [*needed, *self.attach]

    @property
    def identity(self) -> Any:
        return self._spec.name, self._fixed

    def request(self, row: Row, table: Table) -> RunRequest:
        arguments, files = self._arguments(row, table), self.files(row)
        return replace(self.defaults, tool=self._spec.name, arguments=arguments, files=files)

    async def retry(self, earlier: Conversation, row: Row, table: Table) -> None:
        """Make a failed call anew, unless it may have taken effect or was declined."""
        match earlier.next_step():
            case "resume":
                await self.resume(earlier.id)
            case "repeat":
                request = replace(self.request(row, table), conversation=earlier.id)
                await result_of(self.runtime.start(request))

    def is_same_request(self, earlier: Conversation, row: Row, table: Table) -> bool:
        """Compare the arguments, since a row is also found by its cells, read with floats."""
        call = earlier.direct_call
        if call is None or (self.defaults.queue and self.attach):  # A worker rewrites paths.
            return True
        return parse(call.arguments) == self._arguments(row, table)

    def _arguments(self, row: Row, table: Table) -> dict[str, Any]:
        cells = {column_key(column): value for column, value in row.values.items()}
        given = {
            name: cells[key] for name, c in self._columns.items() if (key := column_key(c)) in cells
        }
        if not table.typed:
            required = self._spec.parameters.get("required", ())
            given = {n: self._value(n, text) for n, text in given.items() if text or n in required}
        return with_decimals(given | as_written(self._fixed), self._spec.parameters)

    def _value(self, name: str, text: str) -> Any:
        """Convert a cell to its parameter's type. Text that does not fit is left to be refused."""
        word = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
        if self._fits(name, "format", "date") and (day := _YEAR_FIRST.fullmatch(word)):
            return f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}"
        if self._fits(name, "type", "string") and (text or not self._fits(name, "type", "null")):
            return text
        if word.lower() in ("true", "false", ""):
            word = word.lower() or "null"
        elif word.startswith(("[", "{")):
            word = text  # The text within it stays as it was written.
        with suppress(msgspec.DecodeError, RecursionError, ToolError):
            value = decode_exact(re.sub(r"^\+?(-?)0*(?=\d)", r"\1", word))
            return as_written(parse({name: value}))[name]
        return text

    def _fits(self, name: str, key: str, value: str) -> bool:
        schema = self._spec.parameters
        options = alternatives(child_schema([schema], name), schema)
        return any(option.get(key) == value for option in options)


def _cell(row: Row, column: str) -> Any:
    for name, value in row.values.items():
        if column_key(name) == column_key(column):
            return value
    raise UsageError(Text("The row has no {column}.", column=column))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_text(value)
