"""OpenTelemetry spans and metrics, made from receipts as activities carry them. A replay carries none."""

import os
import threading
from functools import cache
from importlib import import_module
from time import monotonic, time_ns
from typing import Any

from ..config.prices import split_model
from ..core.digest import span_id
from ..core.events import Event
from ..core.journal import Ended
from ..core.protocol import Request
from ..core.receipt import MODEL_ROLES, Receipt

_FLUSH_S = 1
_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1800)
_TOKENS = tuple(4**power for power in range(12))


def telemetry() -> "Telemetry | None":
    """One for each process and setting. None unless the standard variables name a collector."""
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("OTEL_")))
    return _telemetry(settings) if _wanted("TRACES") or _wanted("METRICS") else None


@cache
def _telemetry(_: object) -> "Telemetry":
    return Telemetry()


def _wanted(signal: str) -> bool:
    env, choice = os.environ, os.environ.get(f"OTEL_{signal}_EXPORTER", "")
    named = (
        env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or "otlp" in choice
    )
    return bool(named) and choice != "none" and env.get("OTEL_SDK_DISABLED", "").lower() != "true"


def _exporter(signal: str, module: str, name: str) -> Any:
    protocol = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    return getattr(
        import_module(f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol == 'grpc' else 'http'}.{module}"), name
    )()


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
    def __init__(self) -> None:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({"service.name": "timeward"}).merge(OTELResourceDetector().detect())
        self._ids: Any = _GivenIds()
        self._lock = threading.Lock()
        traces = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        if _wanted("TRACES"):
            traces.add_span_processor(BatchSpanProcessor(_exporter("TRACES", "trace_exporter", "OTLPSpanExporter")))
        exporters = [_exporter("METRICS", "metric_exporter", "OTLPMetricExporter")] if _wanted("METRICS") else []
        metrics = MeterProvider(
            [PeriodicExportingMetricReader(one) for one in exporters], resource, shutdown_on_exit=False
        )
        self._providers, self._tracer, meter = (
            (traces, metrics),
            traces.get_tracer("timeward"),
            metrics.get_meter("timeward"),
        )
        self._durations = {
            True: meter.create_histogram(
                "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
            ),
            False: meter.create_histogram("timeward.tool.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS),
        }
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._counters = {
            name: meter.create_counter(f"timeward.{name}") for name in ("timeouts", "retries", "dead_letters")
        }
        self._with_content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

    def record(self, request: Request, event: Event) -> None:
        trace, _, run_span = request.trace.partition("-")
        common = {"gen_ai.agent.name": "/".join(request.agent), "gen_ai.conversation.id": event.run}
        if event.receipt:
            self._attempt(trace, run_span, event.receipt, common)
        elif event.ended:
            self._run(trace, event.ended, common)

    def flush(self) -> None:
        """A collector that is down holds up an exit for no more than a second."""
        threads = [threading.Thread(target=provider.force_flush, daemon=True) for provider in self._providers]
        deadline = monotonic() + _FLUSH_S
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - monotonic()))

    def _attempt(self, trace: str, run_span: str, receipt: Receipt, common: dict[str, Any]) -> None:
        is_model, usage = receipt.role in MODEL_ROLES, receipt.usage
        if is_model:
            provider, name = split_model(receipt.tool)
            labels = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}
        else:
            name, labels = receipt.tool, {"gen_ai.tool.name": receipt.tool}
        operation = "chat" if is_model else "execute_tool"
        labels |= {"gen_ai.operation.name": operation, "timeward.class": receipt.tool_class}
        labels |= {} if receipt.result == "ok" else {"error.type": receipt.failure or "cancelled"}
        details: dict[str, Any] = {
            f"timeward.{field}": getattr(receipt, field)
            for field in (
                "step",
                "attempt",
                "role",
                "result",
                "decision",
                "outcome_unknown",
                "queued_ms",
                "signal",
                "exit_code",
            )
        }
        details |= {
            "timeward.budget.soft_ms": receipt.budget.soft_ms,
            "timeward.budget.hard_ms": receipt.budget.hard_ms,
        }
        if is_model and usage:
            details["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_input_tokens
            details["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_creation_input_tokens
            for kind, count in (("input", usage.prompt_tokens), ("output", usage.output_tokens)):
                details[f"gen_ai.usage.{kind}_tokens"] = count
                self._tokens.record(count, {**labels, "gen_ai.token.type": kind})
        if not is_model:
            details["gen_ai.tool.call.id"] = receipt.tool_use_id
            details["gen_ai.tool.call.result"] = receipt.captured_tail if self._with_content else None
        own = span_id(run_span, receipt.step, receipt.tool_use_id, receipt.tool, receipt.role, receipt.attempt)
        times = receipt.started_at * 10**6, (receipt.started_at + receipt.duration_ms) * 10**6
        self._span(f"{operation} {name}", (trace, run_span, own), times, {**common, **labels, **details})
        self._durations[is_model].record(receipt.duration_ms / 1000, labels)
        happened = (receipt.result == "timed_out", receipt.decision == "retry", bool(receipt.dead_letter))
        for counter, counts in zip(self._counters.values(), happened, strict=True):
            if counts:
                counter.add(1, labels)

    def _run(self, trace: str, ended: Ended, common: dict[str, Any]) -> None:
        state = ended.state
        attributes = {
            **common,
            "gen_ai.operation.name": "invoke_agent",
            "timeward.stop_reason": ended.stop_reason,
            "timeward.confidence": state.confidence,
            "timeward.steps": state.step,
            "error.type": None if ended.stop_reason == "end_turn" else ended.stop_reason,
        }
        ids = trace, state.parent_span, state.span
        self._span(
            f"invoke_agent {common['gen_ai.agent.name']}", ids, (state.started_at * 10**6, time_ns()), attributes
        )

    def _span(self, name: str, ids: tuple[str, str, str], times: tuple[int, int], attributes: dict[str, Any]) -> None:
        from opentelemetry import trace as api
        from opentelemetry.context import Context

        trace, parent, own = (int(part or "0", 16) for part in ids)
        context = Context()
        if parent:
            above = api.SpanContext(trace, parent, True, api.TraceFlags(api.TraceFlags.SAMPLED))
            context = api.set_span_in_context(api.NonRecordingSpan(above), context)
        kind = api.SpanKind.CLIENT if name.startswith("chat ") else api.SpanKind.INTERNAL
        known = {key: value for key, value in attributes.items() if value is not None}
        with self._lock:
            self._ids.trace, self._ids.span = trace, own
            span = self._tracer.start_span(name, context, kind, known, start_time=times[0])
        if "error.type" in known:
            span.set_status(api.StatusCode.ERROR)
        span.end(times[1])
