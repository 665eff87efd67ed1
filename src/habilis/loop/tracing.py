"""A run's events as OpenTelemetry GenAI spans. They go only where the user has sent theirs."""

import os
import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from typing import TYPE_CHECKING, Any

from habilis import call_ids
from habilis.entries import CallFinished, CallStarted
from habilis.events import Event, ModelReplied, Notice, RunFinished
from habilis.store import Journal
from habilis.values import as_text

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_SDK = "opentelemetry.sdk.trace"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {"gemini": "gcp.gemini", "azure": "azure.ai.openai"}


def is_wanted() -> bool:
    """Tell whether the program has loaded the SDK, or the environment asks for OTLP traces."""
    if _SDK in sys.modules:
        return True
    exporters = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().split(",")
    return "otlp" in map(str.strip, exporters) and any(map(os.environ.get, _ENDPOINTS))


async def traced(
    events: AsyncGenerator[Event, None], journal: Journal
) -> AsyncGenerator[Event, None]:
    """Pass a run's events on, and record spans for them."""
    spans = _Spans(journal) if _has_provider() else None
    try:
        async with aclosing(events):
            if spans is None:
                yield Notice("No traces are sent: that needs Habilis's `otel` extra.")
            async for event in events:
                if spans:
                    spans.record(event)
                yield event
    finally:
        if spans:
            spans.close()


@cache
def _has_provider() -> bool:
    if _SDK in sys.modules:
        return True  # The program sets up its own.
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        return False
    service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "habilis")}
    provider = TracerProvider(resource=Resource.create(service))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return True


class _Spans:
    """Holds a run's open spans, by call id, and under "" for the run itself."""

    def __init__(self, journal: Journal) -> None:
        from opentelemetry import trace

        self._trace = trace
        self._tracer = trace.get_tracer("habilis")
        self._journal = journal
        self._with_content = os.environ.get(_CONTENT, "").lower() in ("true", "span_only")
        self._open: dict[str, Span] = {}
        self._open[""] = self._start("invoke_agent", "habilis", "", {"agent.name": "habilis"})
        self._content(self._open[""], {"input.messages": _message("user", journal.asked.text)})

    def record(self, event: Event) -> None:
        match event:
            case ModelReplied():
                self._model_call(event)
            case CallStarted():
                self._open[event.id] = self._tool_call(event)
            case CallFinished():
                span = self._open.pop(event.id, None) or self._tool_call(event)
                if event.error is None:
                    self._content(span, {"tool.call.result": event.result})
                self._end(span, "tool_error", event.error)
            case RunFinished(result):
                span = self._open.pop("")
                span.set_attribute("habilis.status", result.status)
                self._content(span, {"output.messages": _message("assistant", result.answer)})
                self._end(span, "run_failed", result.error)

    def close(self) -> None:
        for span in reversed(self._open.values()):
            span.end()

    def _model_call(self, reply: ModelReplied) -> None:
        provider, _, model = reply.model.partition(":")
        attributes = {
            "provider.name": _PROVIDERS.get(provider, provider),
            "request.model": model or provider,
            "usage.input_tokens": reply.usage.input_tokens,
            "usage.output_tokens": reply.usage.output_tokens,
            "usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
            "usage.cache_creation.input_tokens": reply.usage.cache_write_tokens,
        }
        began = time.time_ns() - int(reply.seconds * 1e9)
        how = {"kind": self._trace.SpanKind.CLIENT, "start_time": began}
        self._start("chat", model or provider, reply.call or "", attributes, **how).end()

    def _tool_call(self, call: CallStarted | CallFinished) -> "Span":
        attributes = {"tool.name": call.name, "tool.call.id": call.id, "tool.type": "function"}
        span = self._start("execute_tool", call.name, call_ids.parent(call.id), attributes)
        self._content(span, {"tool.call.arguments": call.arguments})
        return span

    def _start(
        self, operation: str, subject: str, parent: str, attributes: dict[str, Any], **how: Any
    ) -> "Span":
        shared = {"operation.name": operation, "conversation.id": self._journal.conversation}
        above = self._open.get(parent)
        return self._tracer.start_span(
            f"{operation} {subject}",
            context=self._trace.set_span_in_context(above) if above else None,
            attributes={f"gen_ai.{key}": value for key, value in (shared | attributes).items()},
            **how,
        )

    def _content(self, span: "Span", values: dict[str, Any]) -> None:
        if self._with_content:
            span.set_attributes({f"gen_ai.{key}": as_text(item) for key, item in values.items()})

    def _end(self, span: "Span", kind: str, error: str | None) -> None:
        if error is not None:  # Its text can quote the user's data, so it counts as content.
            span.set_attribute("error.type", kind)
            span.set_status(self._trace.StatusCode.ERROR, error if self._with_content else None)
        span.end()


def _message(role: str, text: str) -> list[dict[str, Any]]:
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]
