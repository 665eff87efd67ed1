"""A batch at the terminal: its progress, its questions, and how it came out."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from habilis.api.reports import resume_command
from habilis.batch import Batch, RowOutcome, Table
from habilis.batch.output import as_record, write_results
from habilis.cli import questions
from habilis.cli.display import count, one_line
from habilis.cli.report import unanswered
from habilis.cli.terminal import EXIT_CODES, note, print_json_text
from habilis.entries import Approval, Question

MAX_LISTED = 10


class BatchProgress:
    """Shows a batch's progress, asks its questions and writes its results.

    With no `output`, each row is printed as JSON as soon as all before it have been. `flags`
    go into the commands that the user is told to run.
    """

    def __init__(self, output: Path | None, flags: Sequence[str]) -> None:
        self._output, self._flags, self._printed = output, flags, 0
        console = Console(stderr=True)
        self._bar = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=console,
            transient=True,
            redirect_stdout=Console().is_terminal,
            disable=not console.is_terminal,
        )
        self._one_question = asyncio.Lock()
        self._granted: dict[str, Approval] = {}
        self.approver = self._ask if questions.attended() else None

    async def follow(self, batch: Batch, table: Table, restart: bool) -> int:
        for line in table.notes:
            note(line)
        rows = self._bar.add_task("", total=len(table.rows))

        def advance(_: RowOutcome) -> None:
            self._bar.advance(rows)
            try:
                self._print(batch.outcomes, ready_only=True)
            except OSError as error:  # Raising it here would cut off the rows under way.
                batch.stopped = str(error)

        try:
            with self._bar:
                await batch.run(advance, restart=restart)
        finally:
            if batch.has_begun:
                self._report(batch, table)
        statuses = {row.status for row in batch.outcomes}
        if statuses & {"failed", "waiting"}:
            return EXIT_CODES["failed"]
        return EXIT_CODES["paused" if "paused" in statuses else "done"]

    def _report(self, batch: Batch, table: Table) -> None:
        self._print(batch.outcomes, ready_only=False)
        if self._output and any(row.status != "waiting" for row in batch.outcomes):
            write_results(self._output, table.columns, batch.outcomes)
        note("\n".join(_summary(batch, self._flags)))

    def _print(self, outcomes: list[RowOutcome], *, ready_only: bool) -> None:
        while not self._output and self._printed < len(outcomes):
            if ready_only and outcomes[self._printed].status == "waiting":
                return
            record = msgspec.json.encode(as_record(outcomes[self._printed]))
            print_json_text(msgspec.json.format(record, indent=0).decode())
            self._printed += 1

    async def _ask(self, question: Question) -> Approval:
        """Ask the user. Rows that wait together on the same code's needs share one answer."""
        async with self._one_question:
            if question.topic in self._granted:
                return self._granted[question.topic]
            self._bar.stop()
            answer = await questions.ask(question)
            self._bar.start()
            if question.detail:
                self._granted[question.topic] = answer
            return answer


def _trouble(outcome: RowOutcome, flags: Sequence[str]) -> str:
    told = " ".join(filter(None, [outcome.error, outcome.note]))
    command = resume_command(outcome.conversation or "", flags)
    resume = f" ({command})" if outcome.needs_answer else ""
    return f"Line {outcome.row.line} {outcome.status}: {one_line(told, 200)}{resume}"


def _summary(batch: Batch, flags: Sequence[str]) -> list[str]:
    statuses = Counter(row.status for row in batch.outcomes)
    troubled = [row for row in batch.outcomes if row.status in ("failed", "paused") or row.note]
    lines = [_trouble(outcome, flags) for outcome in troubled[:MAX_LISTED]]
    if len(troubled) > MAX_LISTED:
        lines.append(f"The results have {len(troubled) - MAX_LISTED:,} more like these.")
    if batch.stopped:
        lines.append(f"habilis: {batch.stopped}")
    if earlier := sum(row.earlier for row in batch.outcomes):
        lines.append(f"Done before, and kept: {count(earlier, 'row')}. --restart does all again.")
    if statuses["done"] < len(batch.outcomes):
        lines.append("To carry on, run the same command again.")
    usage = batch.usage
    parts = [
        ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items())),
        count(usage.model_calls, "model call"),
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
        *unanswered(batch.unanswered_requests),
    ]
    return [*lines, f"— {' · '.join(parts)}"]
