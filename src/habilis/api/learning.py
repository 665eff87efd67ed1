"""Building a field's tools ahead of time, as ordinary runs that share one budget."""

from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from habilis import tables
from habilis.api.runtime import Runtime
from habilis.errors import BudgetExceeded, ModelError, UsageError
from habilis.events import Event, ModelReplied, Result, RunFinished
from habilis.gate import Budget
from habilis.gate.budget import BudgetTracker
from habilis.prompts import prompt
from habilis.runner.assembly import AgentConfig
from habilis.runner.request import RunRequest
from habilis.text import Text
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
        """The names of the tools that the job's run made."""
        calls = self.result.calls if self.result else []
        return [c.arguments["name"] for c in calls if c.name == "make_tool" and c.error is None]

    @property
    def status(self) -> str:
        """One of "built", "not built", "failed", "paused" and "not started"."""
        if self.result is None or self.result.status != "done":
            return self.result.status if self.result else "not started"
        # A build that was turned away because a similar tool exists has not failed.
        refused = any(
            call.name == "make_tool" and call.error_kind == "not_admitted"
            for call in self.result.calls
        )
        return "built" if self.built else "failed" if refused else "not built"


class Learned(Struct):
    """The planned jobs and what came of them. `stopped` says why the rest were not started."""

    jobs: list[PlannedTool] = []
    stopped: str | None = None
    usage: Usage = Usage()


class Learning:
    """Plans the jobs in one run, and does each in a run that can pause and be resumed by itself."""

    def __init__(
        self,
        runtime: Runtime,
        request: RunRequest,
        on_job: Callable[[PlannedTool, Learned], object] | None,
        on_event: Callable[[Event], object] | None,
    ) -> None:
        self._runtime, self._request = runtime, request
        self._on_job, self._on_event = on_job, on_event
        self._model = runtime.resources.models.configured
        budget = request.budget or Budget()
        self._spending = BudgetTracker(USUAL_BUDGET if budget == Budget() else budget)
        self._learned = Learned()

    async def run(self, field: str, max_tools: int) -> Learned:
        if not field.strip():
            raise UsageError(
                Text("Describe the field, or give a file of sample requests with --file.")
            )
        if len(field) > MAX_CHARACTERS:
            raise UsageError(
                Text(
                    "The description is over {max_characters:,} characters.",
                    max_characters=MAX_CHARACTERS,
                )
            )
        if max_tools < 1:
            raise UsageError(Text("max_tools must be at least 1."))
        try:
            await self._plan(field, max_tools)
            for job in self._learned.jobs:
                text = prompt("learn_tool").format(job=job.job)
                request = replace(self._request, prompt=text, budget=self._budget_left())
                if self._on_job:
                    self._on_job(job, self._learned)
                await self._run_job(job, self._runtime, request, self._on_event)
        except (BudgetExceeded, ModelError) as error:
            self._learned.stopped = str(error)
        return self._learned

    async def _plan(self, field: str, max_tools: int) -> None:
        runtime = self._runtime
        known = [tool.name for tool in await runtime.toolset.store.summaries()][:MAX_NAMES_SHOWN]
        text = prompt("learn_plan").format(
            most=max_tools, known=", ".join(known) or "none", field=field
        )
        request = RunRequest(text, output=list[str], budget=self._budget_left(), deltas=False)
        planning = PlannedTool(field)
        async with Runtime(
            runtime.settings,
            model=self._model,
            agent=AgentConfig(library=False, plans=False),
            store=runtime.resources.journals is runtime.database,
        ) as planner:
            await self._run_job(planning, planner, request, None)
        planned = (planning.result and planning.result.output) or ()
        jobs = dict.fromkeys(filter(None, map(str.strip, planned)))
        self._learned.jobs = [PlannedTool(job) for job in jobs][:max_tools]

    async def _run_job(
        self,
        job: PlannedTool,
        runtime: Runtime,
        request: RunRequest,
        on_event: Callable[[Event], object] | None,
    ) -> None:
        """Run a request and count its cost. The job gets its result even if the run then raises."""
        async with aclosing(runtime.start(request)) as events:
            async for event in events:
                if isinstance(event, ModelReplied):
                    self._spending.add(event.model, event.usage)
                    self._learned.usage = self._spending.usage
                elif isinstance(event, RunFinished):
                    job.result = event.result
                if on_event:
                    on_event(event)

    def _budget_left(self) -> Budget:
        """Return what remains for the next run, or raise BudgetExceeded."""
        self._spending.check(self._model.name)
        return self._spending.remaining()


def sample_requests(path: Path) -> str:
    """Read the text of a file of requests, or the rows of a table of them."""
    try:
        if not path.is_file() or path.stat().st_size > 4 * MAX_CHARACTERS:
            raise UsageError(
                Text(
                    "{path} must be a file of at most {max_characters:,} characters.",
                    path=path,
                    max_characters=MAX_CHARACTERS,
                )
            )
        if path.suffix.lower() == ".xlsx":
            sheets = tables.read_sheets(path)
            return "\n".join(sheet.show(row) for sheet in sheets for row in sheet.rows if any(row))
        text = tables.preview(path, 4 * MAX_CHARACTERS).partition("\n")[2]
    except OSError as error:
        raise UsageError(
            Text("Cannot read {path}: {reason}", path=path, reason=error.strerror)
        ) from error
    if not text.strip():
        raise UsageError(Text("{path} holds no text.", path=path))
    return "\n".join(filter(None, map(str.strip, text.splitlines())))
