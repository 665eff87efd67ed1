"""A run's outcome for those outside it: as JSON, as text for a model, and as a command."""

import shlex
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from habilis.api.runtime import Runtime
from habilis.constants import MAX_SHOWN
from habilis.events import Result
from habilis.gate import results
from habilis.settings import Settings
from habilis.values import as_text

_MODELS = ("model", "base_url", "writer_model", "examiner_model")
_LIMITS = ("tool_seconds", "tool_memory_mb", "tool_disk_mb", "tool_result_mb")


def as_json(result: Result) -> dict[str, Any]:
    """Return a result as `--json` and the server give it."""
    fields = ("id", "name", "arguments", "result", "error", "error_kind", "in_doubt", "artifacts")
    return {
        "status": result.status,
        "answer": result.answer,
        "conversation": result.conversation,
        "error": result.error,
        "reason": result.reason,
        "calls": [{field: getattr(call, field) for field in fields} for call in result.calls],
        "usage": asdict(result.usage),
        "unanswered_requests": result.unanswered_requests,
        "questions": [question.as_json() for question in result.questions],
        "cut_short": result.cut_short,
        "unaided": result.unaided,
    }


def call_text(runtime: Runtime, result: Result) -> str:
    """Return a direct call's value and files as a model reads them. A long value goes to a file."""
    call, files = result.calls[0], result.artifacts
    if len(as_text(call.result)) > MAX_SHOWN:
        folder = runtime.outputs / result.conversation / call.id
        files.append(results.save_whole(call.result, folder))
    return results.for_model(call, files, has_plans=False)


def resume_command(conversation: str, flags: Sequence[str]) -> str:
    """Return the shell command that resumes a conversation."""
    return shlex.join(["habilis", "resume", conversation, *flags])


def server_flags(runtime: Runtime, *, with_models: bool) -> list[str]:
    """Return a server's settings as flags, for a terminal that has not got its environment.

    Others may read them, so the database's password is left out, and a URL that may hold a key.
    """
    settings, usual = runtime.settings, Settings("")
    if {"@", "?"} & set(settings.base_url or ""):
        settings = replace(settings, base_url=None)
    if settings.database_url:
        settings = replace(settings, database_url=runtime.location)
    return [
        f"--{name.replace('_', '-')}={getattr(settings, name)}"
        for name in ("home", "database_url", *_LIMITS, *(_MODELS if with_models else ()))
        if getattr(settings, name) != getattr(usual, name)
    ]
