"""The two models of a build, and what is recorded and said when they fail."""

import hashlib
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from habilis.errors import NotAdmitted, ToolError
from habilis.events import Notice
from habilis.gate import CallContext
from habilis.library import Origin, Toolset
from habilis.models import Model
from habilis.text import Text

if TYPE_CHECKING:
    from habilis.forge.contract import ContractPrompt

MAX_ATTEMPTS = 2
_FAILED = "failed build"


class BuildModels(NamedTuple):
    """The two models of a build."""

    writer: Model
    examiner: Model

    def origin(self, context: CallContext) -> Origin:
        """Say who built in this call, and what that has cost so far."""
        journal = context.journal
        names = self.writer.name, self.examiner.name
        return Origin(
            "forge", time.time(), journal.conversation, *names, journal.usage_of(context.id)
        )

    async def record_refused(self, name: str, context: CallContext, toolset: Toolset) -> None:
        """Record for `tools stats` what this call spent on a tool without storing a version."""
        origin = self.origin(context)
        if origin.usage.model_calls:
            # Only a digest, since the row outlives the conversation.
            build = hashlib.sha256(f"{origin.conversation} {context.id}".encode()).hexdigest()
            unlinked = msgspec.structs.replace(origin, conversation="")
            await toolset.store.add_refused_build(name, build, unlinked)


class BuildFailed(NotAdmitted):
    """The writer or the examiner could not do the job."""


def advice(models: BuildModels) -> Text:
    """Say how to choose better models."""
    return Text(
        "A stronger writer or examiner would help (now {writer} and {examiner}). Set them with "
        "--writer-model and --examiner-model.",
        writer=models.writer.name,
        examiner=models.examiner.name,
    )


async def record_failure(task: "ContractPrompt", context: CallContext, models: BuildModels) -> None:
    """Note that the build failed, and tell the user, since the agent may not pass it on."""
    await context.note(_FAILED, lambda: [task.name, _digest(task)])
    context.gate.emit(Notice(f"The build of {task.name} failed. {advice(models)}"))


def refuse_repeat(task: "ContractPrompt", context: CallContext, models: BuildModels) -> None:
    """Raise ToolError unless this is a run's first try at the tool, or a second in other words."""
    journal = context.journal
    notes = filter(None, (journal.noted.get((call.id, _FAILED)) for call in journal.calls))
    earlier = [digest for name, digest in (note.value for note in notes) if name == task.name]
    if len(earlier) >= MAX_ATTEMPTS or _digest(task) in earlier:
        raise ToolError(
            Text(
                "The build of {tool} has just failed, so it is not tried again. {advice}",
                tool=task.name,
                advice=advice(models),
            ).to_model(
                f"The build of {task.name} has just failed, so it is not tried again. Tell the "
                f"person: {advice(models)}"
            )
        )


def _digest(task: "ContractPrompt") -> str:
    return hashlib.sha256(repr((task.contract, task.problem)).encode()).hexdigest()[:24]
