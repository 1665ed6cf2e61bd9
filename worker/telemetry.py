"""OpenTelemetry spans and metrics, made from receipts as activities carry them. A replay carries none."""

import os
import threading
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from time import monotonic, time_ns
from typing import Any

from ..core.attempt import MODEL_ROLES
from ..core.digest import span_id
from ..core.events import Event
from ..core.journal import Ended
from ..core.models import split_model
from ..core.protocol import Request
from ..core.receipt import Receipt
from .exporters import exporters

_FLUSH_S = 1
_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
}
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1800)
_TOKENS = tuple(4**power for power in range(12))
_RECEIPT_FIELDS = (
    "step", "attempt", "role", "result", "decision", "outcome_unknown", "queued_ms", "signal", "exit_code",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class _Span:
    name: str
    trace: str
    parent: str
    id: str
    started_ms: int
    ended_ms: int
    attributes: dict[str, Any]


def telemetry() -> Telemetry | None:
    """The exporter of this process. None unless the standard variables name somewhere to export to."""
    return _telemetry(tuple(sorted(item for item in os.environ.items() if item[0].startswith("OTEL_"))))


@cache
def _telemetry(_: object) -> Telemetry | None:
    for_traces = exporters("TRACES")
    for_metrics = exporters("METRICS")
    return Telemetry(for_traces, for_metrics) if for_traces or for_metrics else None


class _GivenIds:
    """IDs come from the run, so that spans from any worker and any restart make one trace."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span

    def is_trace_id_random(self) -> bool:
        return False


class Telemetry:
    """Makes spans and metrics of the events that activities carry."""

    def __init__(self, for_traces: list[Any], for_metrics: list[Any]) -> None:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({"service.name": "timeward"}).merge(OTELResourceDetector().detect())
        self._ids: Any = _GivenIds()
        self._lock = threading.Lock()
        traces = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        for exporter in for_traces:
            traces.add_span_processor(BatchSpanProcessor(exporter))
        readers = [PeriodicExportingMetricReader(exporter) for exporter in for_metrics]
        metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._providers = [traces, metrics]
        self._tracer = traces.get_tracer("timeward")
        meter = metrics.get_meter("timeward")
        self._model_seconds = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tool_seconds = meter.create_histogram(
            "timeward.tool.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._timeouts = meter.create_counter("timeward.timeouts")
        self._retries = meter.create_counter("timeward.retries")
        self._dead_letters = meter.create_counter("timeward.dead_letters")
        self._with_content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

    def record(self, request: Request, event: Event, providers: Collection[str]) -> None:
        """`providers` names those of the agent's file."""
        common = {"gen_ai.agent.name": "/".join(request.agent), "gen_ai.conversation.id": event.run}
        if event.receipt:
            self._attempt(request, event.receipt, common, providers)
        elif event.ended:
            self._run(request, event.ended, common)

    def flush(self) -> None:
        """Send what is buffered. A collector that is down holds this up for no more than a second."""
        threads = [threading.Thread(target=provider.force_flush, daemon=True) for provider in self._providers]
        deadline = monotonic() + _FLUSH_S
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - monotonic()))

    def _attempt(self, request: Request, receipt: Receipt, common: dict[str, Any], providers: Collection[str]) -> None:
        is_model = receipt.role in MODEL_ROLES
        if is_model:
            provider, name = split_model(receipt.tool, providers)
            labels = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}
        else:
            name = receipt.tool
            labels = {"gen_ai.tool.name": name}
        operation = "chat" if is_model else "execute_tool"
        labels |= {"gen_ai.operation.name": operation, "timeward.class": receipt.tool_class}
        if receipt.result != "ok":
            labels["error.type"] = receipt.failure or "cancelled"
        details: dict[str, Any] = {f"timeward.{field}": getattr(receipt, field) for field in _RECEIPT_FIELDS}
        details["timeward.budget.soft_ms"] = receipt.budget.soft_ms
        details["timeward.budget.hard_ms"] = receipt.budget.hard_ms
        if is_model and (usage := receipt.usage):
            details["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_input_tokens
            details["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_creation_input_tokens
            for kind, count in (("input", usage.prompt_tokens), ("output", usage.output_tokens)):
                details[f"gen_ai.usage.{kind}_tokens"] = count
                self._tokens.record(count, {**labels, "gen_ai.token.type": kind})
        if not is_model:
            details["gen_ai.tool.call.id"] = receipt.tool_use_id
            details["gen_ai.tool.call.result"] = receipt.captured_tail if self._with_content else None
        own = span_id(
            request.span.id,
            step=receipt.step,
            call=receipt.tool_use_id,
            tool=receipt.tool,
            role=receipt.role,
            attempt=receipt.attempt,
        )
        self._export(
            _Span(
                name=f"{operation} {name}",
                trace=request.trace,
                parent=request.span.id,
                id=own,
                started_ms=receipt.started_at,
                ended_ms=receipt.started_at + receipt.duration_ms,
                attributes={**common, **labels, **details},
            )
        )
        (self._model_seconds if is_model else self._tool_seconds).record(receipt.duration_ms / 1000, labels)
        if receipt.result == "timed_out":
            self._timeouts.add(1, labels)
        if receipt.decision == "retry":
            self._retries.add(1, labels)
        if receipt.dead_letter:
            self._dead_letters.add(1, labels)

    def _run(self, request: Request, ended: Ended, common: dict[str, Any]) -> None:
        attributes = {
            **common,
            "gen_ai.operation.name": "invoke_agent",
            "timeward.stop_reason": ended.stop_reason,
            "timeward.confidence": ended.confidence,
            "timeward.steps": ended.steps,
            "error.type": None if ended.stop_reason == "end_turn" else ended.stop_reason,
        }
        self._export(
            _Span(
                name=f"invoke_agent {common['gen_ai.agent.name']}",
                trace=request.trace,
                parent=request.span.parent,
                id=request.span.id,
                started_ms=request.span.started_at,
                ended_ms=time_ns() // 10**6,
                attributes=attributes,
            )
        )

    def _export(self, span: _Span) -> None:
        from opentelemetry import trace as api
        from opentelemetry.context import Context

        trace = int(span.trace, 16)
        context = Context()
        if span.parent:
            above = api.SpanContext(trace, int(span.parent, 16), True, api.TraceFlags(api.TraceFlags.SAMPLED))
            context = api.set_span_in_context(api.NonRecordingSpan(above), context)
        kind = api.SpanKind.CLIENT if span.name.startswith("chat ") else api.SpanKind.INTERNAL
        known = {key: value for key, value in span.attributes.items() if value is not None}
        with self._lock:
            self._ids.trace = trace
            self._ids.span = int(span.id or "0", 16)
            made = self._tracer.start_span(span.name, context, kind, known, start_time=span.started_ms * 10**6)
        if "error.type" in known:
            made.set_status(api.StatusCode.ERROR)
        made.end(span.ended_ms * 10**6)
