"""What is done with each row: a prompt for an agent, or a call of a tool."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from habilis.api import Agent, Runtime
from habilis.api.runtime import result_of
from habilis.batch.rows import FILE, Row, Table, normal
from habilis.entries import Allow
from habilis.errors import ToolError, UsageError
from habilis.gate import Approver
from habilis.gate.arguments import alternatives, child_schema, parse, with_decimals
from habilis.gate.results import fatal_failure
from habilis.gate.retry import can_retry
from habilis.literals import as_written, decode_exact
from habilis.store import Journal
from habilis.transcript import Reply, ToolSpec
from habilis.values import as_text
from habilis.worker import QueuedAgent

# Braces around anything else, such as an example of JSON, are ordinary text.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w[^{}\"':,\n]*)\}")
# With the day or the month first, a date could be read in two ways, so it is refused.
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[ T]0?0:00(?::00)?)?")


class Task(ABC):
    """`attach` names the columns whose cells are files to go with the row."""

    runtime: Runtime
    queue: QueuedAgent | None
    attach: Sequence[str]

    @property
    @abstractmethod
    def wanted(self) -> list[str]:
        """The columns that it cannot do without."""

    @property
    @abstractmethod
    def identity(self) -> Any:
        """What makes two batches over one input the same batch."""

    @abstractmethod
    async def start(self, row: Row, table: Table) -> None: ...

    @abstractmethod
    async def resume(self, journal: Journal, row: Row, table: Table) -> None: ...

    def is_same_request(self, journal: Journal, row: Row, table: Table) -> bool:
        """Whether a row's conversation was asked what the row would ask now."""
        return True

    def files(self, row: Row) -> list[str]:
        return [str(cell) for column in self.attach if (cell := _cell(row, column))]


class PromptTask(Task):
    """`{column}` stands for the row's cell. A prompt with none is followed by the whole row."""

    def __init__(self, agent: Agent | QueuedAgent, prompt: str, attach: Sequence[str] = ()) -> None:
        if not prompt.strip():
            raise UsageError("The prompt is empty.")
        self._agent, self._prompt, self.attach = agent, prompt, attach
        self.runtime, self.queue = agent.runtime, agent if isinstance(agent, QueuedAgent) else None
        self._named = [name for name in _PLACEHOLDER.findall(prompt) if name]

    @property
    def wanted(self) -> list[str]:
        return [*self._named, *self.attach]

    @property
    def identity(self) -> Any:
        return self._prompt

    async def start(self, row: Row, table: Table) -> None:
        def filled(match: re.Match[str]) -> str:
            return _text(_cell(row, match[1])) if match[1] else match[0][0]

        if self._named:
            prompt = _PLACEHOLDER.sub(filled, self._prompt)
        elif len(row.values) > len(self.attach):
            prompt = f"{self._prompt}\n\n{as_text(row.values)}"
        else:
            prompt = self._prompt
        await self._agent.run(prompt, files=self.files(row))

    async def resume(self, journal: Journal, row: Row, table: Table) -> None:
        await self._agent.resume(journal.conversation)


class ToolTask(Task):
    """Columns fill the parameters of the same names, and `fixed` fills others."""

    def __init__(
        self,
        runtime: Runtime,
        spec: ToolSpec,
        fixed: dict[str, Any],
        attach: Sequence[str] = (),
        *,
        allow: Allow | None = None,
        approve: Approver | None = None,
        queue: QueuedAgent | None = None,
    ) -> None:
        self.runtime, self.queue, self.attach = runtime, queue, attach
        self._spec, self._fixed, self._approve = spec, fixed, approve
        allow = allow or Allow()
        # A cell is data, and may not name just any file, as an argument that is typed may.
        self._allow = replace(allow, read=allow.read or (str(runtime.outputs),))
        self._open = [name for name in spec.parameters.get("properties", {}) if name not in fixed]
        self._columns = {name: name for name in self._open}

    def take_files(self) -> None:
        """For a glob: the file goes to the tool's first parameter that is a Path."""
        paths = [name for name in self._open if self._fits(name, "format", "path")]
        if not paths:
            raise UsageError(f"{self._spec.name} has no Path parameter to take the files.")
        self._columns = {paths[0]: FILE}

    @property
    def wanted(self) -> list[str]:
        required = self._spec.parameters.get("required", ())
        needed = [self._columns.get(name, name) for name in self._open if name in required]
        return [*needed, *self.attach]

    @property
    def identity(self) -> Any:
        return self._spec.name, self._fixed

    async def start(self, row: Row, table: Table, conversation: str | None = None) -> None:
        name, arguments, files = self._spec.name, self._arguments(row, table), self.files(row)
        if self.queue:
            events = self.queue.call(
                name, arguments, by_person=True, files=files, conversation=conversation
            )
        else:
            events = self.runtime.call(
                name,
                arguments,
                by_person=True,
                allow=self._allow,
                approve=self._approve,
                files=files,
                conversation=conversation,
            )
        await result_of(events)

    async def resume(self, journal: Journal, row: Row, table: Table) -> None:
        """A call that failed is made anew, unless it may have taken effect or was declined."""
        last = journal.calls[-1] if journal.calls and not journal.unanswered else None
        if last and last.error is not None and not can_retry(journal, last.id):
            if not (last.sent or fatal_failure(last, journal)):
                await self.start(row, table, journal.conversation)
        elif self.queue:
            await self.queue.resume(journal.conversation)
        else:
            await result_of(self.runtime.resume_call(journal, {}, self._allow, self._approve))

    def is_same_request(self, journal: Journal, row: Row, table: Table) -> bool:
        """Compare the arguments, since a row's id does not cover digits that a float lacks."""
        if not journal.asked.direct or (self.queue and self.attach):  # A worker respells paths.
            return True
        [call] = next(item for item in reversed(journal.entries) if isinstance(item, Reply)).calls
        return parse(call.arguments) == self._arguments(row, table)

    def _arguments(self, row: Row, table: Table) -> dict[str, Any]:
        cells = {normal(column): value for column, value in row.values.items()}
        given = {
            name: cells[key] for name, c in self._columns.items() if (key := normal(c)) in cells
        }
        if not table.typed:
            required = self._spec.parameters.get("required", ())
            given = {n: self._value(n, text) for n, text in given.items() if text or n in required}
        return with_decimals(given | as_written(self._fixed), self._spec.parameters)

    def _value(self, name: str, text: str) -> Any:
        """Text that is not plainly of the parameter's type is left for the gate to refuse."""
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
        if normal(name) == normal(column):
            return value
    raise UsageError(f"The row has no {column}.")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_text(value)
