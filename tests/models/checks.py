"""Checks on request bodies, such as those that `serve(model, bodies=...)` collects."""

import json
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from pydantic import TypeAdapter

MAY_CHANGE = ("max_tokens", "stream", "stream_options", "tool_choice")


def assert_append_only(bodies):
    """Each request of one conversation repeats the one before, to the order of its keys."""
    assert len(bodies) > 1, "there is nothing to compare"
    for before, after in pairwise(map(_prefix, bodies)):
        assert after[: len(before)] == before, "a request changed what had already been sent"


def _prefix(body):
    field = "input" if "input" in body else "messages"
    entries = [{key: value for key, value in body.items() if key not in (field, *MAY_CHANGE)}]
    for entry in body[field]:
        # A Messages turn may gain blocks at its end.
        if entry.keys() == {"role", "content"} and isinstance(entry["content"], list):
            entries += [[entry["role"], block] for block in entry["content"]]
        else:
            entries.append(entry)
    return [json.dumps(entry) for entry in entries]


def assert_sdk_accepts(provider, body):
    """The body is a request by the official SDK's types, and has no field that they lack."""
    adapter = _adapter(provider, bool(body.get("stream")))
    assert _consumed(adapter.validate_python(body, extra="forbid")) == body


def _consumed(value):
    """pydantic checks a field typed `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: _consumed(item) for key, item in value.items()}
    return [_consumed(item) for item in value] if isinstance(value, list | Iterator) else value


@cache
def _adapter(provider, stream):
    suffix = "Streaming" if stream else "NonStreaming"
    if provider == "anthropic":
        from anthropic.types import message_create_params

        return TypeAdapter(getattr(message_create_params, f"MessageCreateParams{suffix}"))
    if provider == "openai":
        from openai.types.responses import response_create_params

        return TypeAdapter(getattr(response_create_params, f"ResponseCreateParams{suffix}"))
    from openai.types.chat import completion_create_params

    return TypeAdapter(getattr(completion_create_params, f"CompletionCreateParams{suffix}"))
