"""Builds that fail: telling the user, and not trying the same one again."""

import hashlib

from habilis.errors import NotAdmitted, ToolError
from habilis.events import Notice
from habilis.forge.contract import ContractPrompt
from habilis.forge.tools import BuildModels
from habilis.gate import CallContext

MAX_ATTEMPTS = 2
_FAILED = "failed build"


class BuildFailed(NotAdmitted):
    """The writer or the examiner could not do the job."""


def advice(models: BuildModels) -> str:
    """Say how to choose better models."""
    return (
        f"A stronger writer or examiner would help (now {models.writer.name} and "
        f"{models.examiner.name}). Set them with --writer-model and --examiner-model."
    )


async def record(task: ContractPrompt, context: CallContext, models: BuildModels) -> None:
    """Note that the build failed, and tell the user, since the agent may not pass it on."""
    await context.note(_FAILED, lambda: [task.name, _digest(task)])
    context.gate.emit(Notice(f"The build of {task.name} failed. {advice(models)}"))


def refuse_repeat(task: ContractPrompt, context: CallContext, models: BuildModels) -> None:
    """Raise ToolError unless this is a run's first try at the tool, or a second in other words."""
    journal = context.journal
    notes = filter(None, (journal.noted.get((call.id, _FAILED)) for call in journal.calls))
    earlier = [digest for name, digest in (note.value for note in notes) if name == task.name]
    if len(earlier) >= MAX_ATTEMPTS or _digest(task) in earlier:
        raise ToolError(
            f"The build of {task.name} has just failed, so it is not tried again. "
            f"Tell the person: {advice(models)}"
        )


def _digest(task: ContractPrompt) -> str:
    return hashlib.sha256(repr((task.contract, task.problem)).encode()).hexdigest()[:24]
