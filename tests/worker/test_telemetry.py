import json

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import QUICK, by_step, sh, until
from timeward.testkit import call


def spans(collector):
    requests = [ExportTraceServiceRequest.FromString(r.body) for r in collector.requests if r.path == "/v1/traces"]
    return [
        span
        for r in requests
        for resource in r.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_a_run_is_one_trace_across_a_killed_worker_with_no_span_doubled(project, service):
    tools = {
        "hang": sh("echo tangerine; sleep 300", **{**QUICK, "max_retries": 1}, effect="read"),
        "drop": sh(":", approval="human"),
    }
    project.prepare(tools, by_step(call("hang"), call("drop"), "A tangerine."), history_events=20)
    project.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": service.url,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "OTEL_METRIC_EXPORT_INTERVAL": "200",
    }
    running = project.start("run", "agent.yaml", "Find a tangerine.", "--id", project.id).says("waits for approval")
    until(lambda: len(spans(service)) == 4 and any(b"timeward.retries" in request.body for request in service.requests))
    running.kill()
    project.cli("approve", project.id)
    project.cli("resume", project.id)
    *attempts, root = sorted(spans(service), key=lambda span: (not span.parent_span_id, span.start_time_unix_nano))
    chat, hang = "chat scripted", "execute_tool hang"
    assert [span.name for span in (root, *attempts)] == [
        f"invoke_agent {project.name}",
        chat,
        hang,
        hang,
        chat,
        "execute_tool drop",
        chat,
    ]
    assert {(span.trace_id, span.parent_span_id) for span in attempts} == {(root.trace_id, root.span_id)}
    assert (
        attributes(attempts[0]).items() >= {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai"}.items()
    )
    assert attributes(attempts[0])["gen_ai.usage.input_tokens"] > 0
    assert (
        attributes(attempts[2]).items()
        >= {"gen_ai.tool.name": "hang", "error.type": "timeout", "timeward.attempt": 2}.items()
    )
    sent = [ExportMetricsServiceRequest.FromString(r.body) for r in service.requests if r.path == "/v1/metrics"]
    names = {
        metric.name
        for r in sent
        for resource in r.resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
    }
    assert names >= {"timeward.tool.duration", "timeward.timeouts", "timeward.retries", "gen_ai.client.token.usage"}
    assert not any(b"tangerine" in request.body for request in service.requests)


def test_a_collector_that_hangs_holds_nothing_up(project, service):
    service.answers = [service.hang]
    project.prepare({}, ["Done."])
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": service.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "3000"}
    assert (project.cli("run", "agent.yaml", "Go.").out, bool(service.requests)) == ("Done.\n", True)


def test_json_is_sent_where_json_is_asked_for(project, service):
    project.prepare({}, ["Done."])
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": service.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    project.cli("run", "agent.yaml", "Go.")
    assert {request.headers["content-type"] for request in service.requests} == {"application/json"}
    sent = {request.path: json.loads(request.body) for request in service.requests}
    span = sent["/v1/traces"]["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    assert len(bytes.fromhex(span["traceId"])) == 16
    assert span["kind"] == 3
    assert sent["/v1/metrics"]["resourceMetrics"]


def test_the_console_exporter_prints_spans_and_sends_none(project, service):
    project.prepare({}, ["Done."])
    project.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": service.url, "OTEL_TRACES_EXPORTER": "console"}
    ran = project.cli("run", "agent.yaml", "Go.")
    assert '"name": "chat scripted"' in ran.err
    assert ran.out == "Done.\n"
    assert {request.path for request in service.requests} == {"/v1/metrics"}
