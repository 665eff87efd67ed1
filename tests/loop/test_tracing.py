import os

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from samples import RIGHT, TESTS, fenced, make_leap, use
from sandbox.support import QuietHandler, serving


class Collector(QuietHandler):
    def do_POST(self):
        self.server.seen.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(200)


@pytest.fixture
def collector(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(Collector) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.port}")
        yield server


@pytest.mark.parametrize("content", ["false", "true"])
def test_a_run_is_a_tree_of_spans_with_content_only_if_asked(
    habilis, served, monkeypatch, collector, content
):
    steps = make_leap(first_call={"year": 2024}), use("is_leap", year="private"), "private answer"
    served(*steps, writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", content)
    assert habilis("run", "private request").code == 0
    sent = b"".join(collector.seen)
    batches = ExportTraceServiceRequest.FromString(sent).resource_spans
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    names = {span.span_id: span.name for span in spans}
    run, making = "invoke_agent habilis", "execute_tool make_tool"
    assert {(span.name, names.get(span.parent_span_id), span.status.code) for span in spans} == {
        (run, None, 0),
        ("chat agent", run, 0),
        (making, run, 0),
        ("chat writer", making, 0),
        ("chat examiner", making, 0),
        ("execute_tool is_leap", making, 0),
        ("execute_tool is_leap", run, 2),
    }
    assert b"gen_ai.usage.input_tokens" in sent
    assert (b"private" in sent) == (content == "true")


@pytest.mark.parametrize(
    ("exporter", "exports"), [("none", False), ("zipkin", False), ("console, OTLP", True)]
)
def test_spans_are_sent_only_if_otlp_is_a_chosen_exporter(
    habilis, served, monkeypatch, collector, exporter, exports
):
    served("ok")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporter)
    assert habilis("run", "hello").code == 0
    assert bool(collector.seen) is exports
