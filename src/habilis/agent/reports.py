"""A result as the JSON that programs read."""

from typing import Any

import msgspec

from habilis.events import Result


def as_json(result: Result) -> dict[str, Any]:
    fields = ("id", "name", "arguments", "result", "error", "error_kind", "in_doubt", "artifacts")
    return {
        "status": result.status,
        "answer": result.answer,
        "conversation": result.conversation,
        "error": result.error,
        "reason": result.reason,
        "calls": [{field: getattr(call, field) for field in fields} for call in result.calls],
        "usage": msgspec.structs.asdict(result.usage),
        "unanswered_requests": result.unanswered_requests,
        "questions": [msgspec.structs.asdict(question) for question in result.questions],
        "cut_short": result.cut_short,
        "unaided": result.unaided,
    }
