"""Building a field's tools ahead of time, as ordinary runs that share one budget."""

import copy
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

import msgspec
from msgspec import Struct

from habilis import models, tables
from habilis.api import Agent
from habilis.api.runtime import Events
from habilis.errors import BudgetExceeded, ModelError, UsageError
from habilis.events import Event, ModelReplied, Result, RunFinished
from habilis.gate import Budget
from habilis.library.records import summaries
from habilis.prompts import prompt
from habilis.transcript import Usage

MAX_CHARACTERS = 100_000
MAX_NAMES_SHOWN = 200
# Nobody watches a long build, so with no budget of its own it gets this one.
USUAL_BUDGET = Budget(tokens=500_000)


class PlannedTool(Struct):
    """One tool's job. `result` is None if the budget ran out, or the model failed, before it."""

    job: str
    result: Result | None = None

    @property
    def built(self) -> list[str]:
        calls = self.result.calls if self.result else []
        return [c.arguments["name"] for c in calls if c.name == "make_tool" and c.error is None]

    @property
    def status(self) -> str:
        if self.result is None or self.result.status != "done":
            return self.result.status if self.result else "not started"
        # An order that was turned away for a close tool has not failed.
        refused = any(
            call.name == "make_tool" and call.error_kind == "not_admitted"
            for call in self.result.calls
        )
        return "built" if self.built else "failed" if refused else "not built"


class Learning:
    """One run plans the jobs, then each job is a run, which can pause and be resumed by itself."""

    def __init__(self, agent: Agent, field: str, max_tools: int) -> None:
        if not field.strip():
            raise UsageError("Describe the field, or give a file of sample requests with --file.")
        if len(field) > MAX_CHARACTERS:
            raise UsageError(f"The description is over {MAX_CHARACTERS:,} characters.")
        self.lessons: list[PlannedTool] = []
        self.stopped: str | None = None
        self._agent, self._field, self._max_tools = agent, field, max_tools
        self._budget = USUAL_BUDGET if agent.budget == Budget() else agent.budget
        self._spent: list[tuple[str, Usage]] = []
        self._began = time.monotonic()

    @property
    def usage(self) -> Usage:
        return sum((usage for _, usage in self._spent), Usage())

    async def events(self) -> AsyncGenerator[Event | PlannedTool, None]:
        """Each lesson as it begins, then the events of its run."""
        try:
            await self._plan()
            for lesson in self.lessons:
                agent = self._within_budget(self._agent)
                yield lesson
                request = prompt("learn_tool").format(job=lesson.job)
                async with aclosing(self._counted(agent.stream(request, deltas=False))) as events:
                    async for event in events:
                        if isinstance(event, RunFinished):
                            lesson.result = event.result
                        yield event
        except (BudgetExceeded, ModelError) as error:
            self.stopped = str(error)

    async def _plan(self) -> None:
        runtime = self._agent.runtime
        known = [each.name for each in await summaries(runtime.toolset)][:MAX_NAMES_SHOWN]
        request = prompt("learn_plan").format(
            most=self._max_tools, known=", ".join(known) or "none", field=self._field
        )
        settings = msgspec.structs.asdict(runtime.settings)
        settings["model"] = self._agent.model
        planner = self._within_budget(Agent(toolset=False, plans=False, **settings))
        async for event in self._counted(planner.stream(request, deltas=False, output=list[str])):
            if isinstance(event, RunFinished) and event.result.output:
                jobs = dict.fromkeys(filter(None, map(str.strip, event.result.output)))
                self.lessons = [PlannedTool(job) for job in jobs][: self._max_tools]

    async def _counted(self, events: Events) -> Events:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, ModelReplied):
                    self._spent.append((event.model, event.usage))
                yield event

    def _within_budget(self, agent: Agent) -> Agent:
        budget, usage = self._budget, self.usage
        budget.check(self._spent, agent.model.name)
        seconds = None
        if budget.seconds is not None:
            seconds = budget.seconds - (time.monotonic() - self._began)
            if seconds <= 0:
                raise budget.out_of_time()
        limited = copy.copy(agent)
        limited.budget = Budget(
            budget.tokens and budget.tokens - usage.input_tokens - usage.output_tokens,
            budget.dollars
            and budget.dollars - sum(models.cost(*each) or 0 for each in self._spent),
            seconds,
        )
        return limited


def sample_requests(path: Path) -> str:
    """The text of a file of requests, or the rows of a table of them."""
    try:
        if not path.is_file() or path.stat().st_size > 4 * MAX_CHARACTERS:
            raise UsageError(f"{path} must be a file of at most {MAX_CHARACTERS:,} characters.")
        if path.suffix.lower() == ".xlsx":
            sheets = tables.read_sheets(path)
            return "\n".join(sheet.show(row) for sheet in sheets for row in sheet.rows if any(row))
        text = tables.preview(path, 4 * MAX_CHARACTERS).partition("\n")[2]
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from error
    if not text.strip():
        raise UsageError(f"{path} holds no text.")
    return "\n".join(filter(None, map(str.strip, text.splitlines())))
