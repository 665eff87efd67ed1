"""Builds that fail: what the person is told, and not ordering the same one again."""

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


def advice(staff: BuildModels) -> str:
    """How to choose better models."""
    return (
        f"A stronger writer or examiner would help (now {staff.writer.name} and "
        f"{staff.examiner.name}). Set them with --writer-model and --examiner-model."
    )


async def record(brief: ContractPrompt, context: CallContext, staff: BuildModels) -> None:
    """Note that the build failed, and tell the person, since the agent may not pass it on."""
    await context.note(_FAILED, lambda: [brief.name, _digest(brief)])
    context.gate.emit(Notice(f"The build of {brief.name} failed. {advice(staff)}"))


def refuse_repeat(brief: ContractPrompt, context: CallContext, staff: BuildModels) -> None:
    """Raise ToolError unless this is a run's first try at the tool, or a second in other words."""
    journal = context.journal
    notes = filter(None, (journal.noted.get((call.id, _FAILED)) for call in journal.calls))
    earlier = [digest for name, digest in (note.value for note in notes) if name == brief.name]
    if len(earlier) >= MAX_ATTEMPTS or _digest(brief) in earlier:
        raise ToolError(
            f"The build of {brief.name} has just failed, so it is not tried again. "
            f"Tell the person: {advice(staff)}"
        )


def _digest(brief: ContractPrompt) -> str:
    return hashlib.sha256(repr((brief.contract, brief.problem)).encode()).hexdigest()[:24]
