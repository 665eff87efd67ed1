"""Turn a server's failure into a typed error, and decide whether and when to try again."""

import math
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from habilis.errors import ContextOverflow, MalformedCall, ModelError, QuotaExhausted, Refusal
from habilis.text import Text

MAX_RETRIES = 4
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 120
# Most rate limits are by the minute, so the waits after one must add up to more than that.
RATE_LIMIT_FACTOR = 12

# Each kind of error, with the pattern that identifies it in the error's code, type or message.
_PATTERNS: tuple[tuple[type[ModelError], str], ...] = (
    (
        QuotaExhausted,
        "insufficient_quota|billing_hard_limit_reached|credit_balance_exhausted|billing_error"
        "|(spend|usage)_limit_(exceeded|reached)|credit balance is too low"
        "|specified (workspace )?API usage limits|PerDay",
    ),
    (
        ContextOverflow,
        "context_length_exceeded|exceed_context_size_error|max(imum)? context length"
        "|reduce the length of the messages|prompt is too long|exceeds the context window"
        "|exceeds the maximum number of tokens|context size has been exceeded"
        "|(exceeds|longer than|greater than) the context length|context (the )?overflows",
    ),
    (MalformedCall, "tool_use_failed|(error parsing|failed to parse) tool call"),
    (Refusal, r"\bcontent_filter\b|_policy_violation|bio_policy"),
)
_TRANSIENT_LABELS = "server_error|rate_limit|overloaded|api_error|timeout|unavailable"
_WAIT_IN_WORDS = re.compile(r"(?:retry|try again) in ((?:[\d.]+ ?[a-z]+)+)", re.I)
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|millis|s|m|h)", re.I)
_SECONDS_IN = {"ms": 0.001, "millis": 0.001, "s": 1, "m": 60, "h": 3600}
_ABOUT_MEDIA = (
    r"image|\bvision|multi-?modal|\bmedia|pdf|\bdocuments?\b|(\b|_)file"
    r"|content.{0,40}(string|type)"
)


class Transient(ModelError):
    """A failure that a retry may clear. `wait_seconds` is the server's hint, if it gave one."""

    wait_seconds: float | None = None


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """Build the error for an HTTP status other than success."""
    if 300 <= status < 400:
        return ModelError(
            Text(
                "HTTP {status}: a redirect to {location}, which is not followed. If that is the "
                "right server, make it the base URL.",
                status=status,
                location=headers.get("location"),
            ),
            status=status,
        )
    try:
        payload = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        payload = " ".join(body.decode(errors="replace").split())
    error = from_payload(payload, status, headers.get("x-should-retry"))
    if isinstance(error, Transient) and (hint := _wait_in_headers(headers)) is not None:
        error.wait_seconds = hint
    return error


def from_payload(payload: Any, status: int | None = None, retry: str | None = None) -> ModelError:
    """Build the error that a body or a stream event describes, in any provider's shape."""
    fields = _error_fields(payload)
    message = str(fields.get("message") or fields.get("detail") or payload or "no reason given")
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message += f" ({metadata['raw']})"  # OpenRouter keeps the real reason here
    if written := fields.get("failed_generation"):
        message += f" The model wrote: {written}"
    if status is None:
        numbers = (fields.get("status_code"), fields.get("code"))
        status = next((n for n in numbers if isinstance(n, int) and 400 <= n < 600), None)
    labels = " ".join(str(fields[key]) for key in ("code", "type", "details") if fields.get(key))
    code = fields.get("code") or fields.get("type")
    if re.search("anthropic-workspace-id|not scoped to a workspace", message):
        message += " Set ANTHROPIC_WORKSPACE_ID."
    error = _error_class(status, labels, message, retry)(
        f"HTTP {status}: {message}" if status else message,
        status=status,
        code=str(code) if code else None,
    )
    if isinstance(error, Transient):
        error.wait_seconds = _wait_in_body(fields.get("details"), message)
    return error


def _error_fields(payload: Any) -> dict[str, Any]:
    if isinstance(payload, list) and payload:  # Gemini wraps its error in a list
        payload = payload[0]
    if isinstance(payload, dict):
        payload = payload.get("error") or payload
    return payload if isinstance(payload, dict) else {"message": payload}


def _error_class(
    status: int | None, labels: str, message: str, retry: str | None
) -> type[ModelError]:
    if status == 402:
        return QuotaExhausted
    for kind, pattern in _PATTERNS:
        # Rate limits also advise a shorter prompt, but waiting clears them.
        if re.search(pattern, f"{labels} {message}", re.I) and (
            status != 429 or kind is QuotaExhausted
        ):
            return kind
    if status == 413:
        return ContextOverflow
    if retry in ("true", "false"):
        is_transient = retry == "true"
    elif status is None:
        is_transient = not labels or re.search(_TRANSIENT_LABELS, labels) is not None
    else:
        is_transient = status in (408, 409, 429) or status >= 500
    return Transient if is_transient else ModelError


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readings:
        try:
            if not math.isnan(seconds := read()):
                return max(seconds, 0.0)
        except (KeyError, ValueError, OverflowError):
            continue
    return None


def _wait_in_body(details: Any, message: str) -> float | None:
    """Read the wait in Google's `retryDelay`, or in words such as "try again in 1m5.2s"."""
    listed = details if isinstance(details, list) else []
    delays = [detail.get("retryDelay") for detail in listed if isinstance(detail, dict)]
    for duration in filter(None, [*delays, *_WAIT_IN_WORDS.findall(message[:2000])]):
        if parts := _DURATION.findall(str(duration)):
            return sum(float(number) * _SECONDS_IN[unit.lower()] for number, unit in parts)
    return None


def wait_before_retry(error: Transient, retries: int) -> float:
    """Return the seconds to wait after `retries` earlier retries, or raise to give up."""
    hint = error.wait_seconds
    if hint is not None and hint > LONGEST_WAIT_SECONDS:
        reason = Text("the server asks for a wait of {seconds:.0f} seconds", seconds=hint)
    elif retries >= MAX_RETRIES:
        reason = Text("tried {tries} times", tries=retries + 1)
    elif hint is None:
        limited = error.status == 429 or "rate_limit" in (error.code or "")
        first = FIRST_WAIT_SECONDS * (RATE_LIMIT_FACTOR if limited else 1)
        return first * 2.0**retries * random.uniform(0.75, 1)
    else:
        return hint
    raise ModelError(
        Text("{error} ({reason})", error=error, reason=reason), status=error.status, code=error.code
    )


def blames_field(error: ModelError, field: str) -> bool:
    """Whether the server rejected the request because of that field of its body."""
    return (
        type(error) is ModelError
        and error.status in (400, 404, 422)
        and re.search(field.replace("_", "[_ ]"), f"{error.code} {error}", re.I) is not None
    )


def blames_media(error: ModelError) -> bool:
    """Whether the request might succeed without its attachments. llama.cpp says so with a 500."""
    if error.status == 413:
        return True
    return (
        type(error) in (ModelError, Transient)
        and (error.status in (400, 404, 415, 422, 500) or "image" in (error.code or ""))
        and re.search(_ABOUT_MEDIA, f"{error.code} {error}", re.I) is not None
    )
