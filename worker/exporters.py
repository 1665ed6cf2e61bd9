"""Where telemetry goes, by OpenTelemetry's standard variables."""

import base64
import json
import os
import sys
from importlib import import_module
from typing import Any, Literal, cast

from ..core.errors import TimewardError, suggest
from .logs import logger

Signal = Literal["TRACES", "METRICS"]
_PROTOCOLS = ("http/protobuf", "http/json", "grpc")
_OTLP = {"TRACES": ("trace_exporter", "OTLPSpanExporter"), "METRICS": ("metric_exporter", "OTLPMetricExporter")}
_IDS = ("traceId", "spanId", "parentSpanId")


def chosen(signal: Signal) -> list[str]:
    """Which of `otlp` and `console` a signal goes to. With nothing set, it goes nowhere."""
    env = os.environ
    if env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    has_collector = env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    choice = env.get(f"OTEL_{signal}_EXPORTER", "").strip() or ("otlp" if has_collector else "none")
    names = [name.strip() for name in choice.lower().split(",")]
    for name in set(names) - {"otlp", "console", "none"}:
        logger.warning('OTEL_%s_EXPORTER: nothing is sent to "%s"; timeward has otlp and console', signal, name)
    return [name for name in ("otlp", "console") if name in names]


def exporters(signal: Signal) -> list[Any]:
    return [_otlp(signal) if name == "otlp" else _console(signal) for name in chosen(signal)]


def _console(signal: Signal) -> Any:
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    # Standard output is for results.
    return (ConsoleSpanExporter if signal == "TRACES" else ConsoleMetricExporter)(out=sys.stderr)


def _otlp(signal: Signal) -> Any:
    names = (f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    variable = next((name for name in names if os.environ.get(name, "").strip()), "")
    protocol = os.environ.get(variable, _PROTOCOLS[0]).strip().lower()
    if protocol not in _PROTOCOLS:
        raise TimewardError(f'{variable}: there is no protocol "{protocol}"; {suggest(protocol, _PROTOCOLS)}')
    module, name = _OTLP[signal]
    make = getattr(import_module(f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}.{module}"), name)
    if protocol != "http/json":
        return make()
    from opentelemetry.exporter.otlp.proto.http import Compression

    return make(session=_json_session(signal), compression=Compression.NoCompression)


def _json_session(signal: Signal) -> Any:
    """A session that sends the exporter's protobuf as OTLP's JSON, for which the SDK has no exporter."""
    import requests
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    shape = ExportTraceServiceRequest if signal == "TRACES" else ExportMetricsServiceRequest

    def as_json(request: Any) -> Any:
        fields = MessageToDict(shape.FromString(request.body), use_integers_for_enums=True)
        request.body = json.dumps(_with_hex_ids(fields)).encode()
        request.headers["Content-Type"] = "application/json"
        return request

    session = requests.Session()
    # This hook sees each request before its length is set.
    session.auth = as_json
    return session


def _with_hex_ids(value: Any) -> Any:
    """OTLP's JSON has IDs in hex, where protobuf's has base64."""
    if isinstance(value, list):
        return list(map(_with_hex_ids, cast(list[Any], value)))
    if not isinstance(value, dict):
        return value
    fields = cast(dict[str, Any], value)
    return {key: base64.b64decode(item).hex() if key in _IDS else _with_hex_ids(item) for key, item in fields.items()}
