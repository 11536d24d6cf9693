"""OpenTelemetry traces. While nothing asks for them, none of its code is even imported."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

logger = logging.getLogger("fanout_apps.tracing")

ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")

tracer: "Tracer | None" = None


def start() -> None:
    """Trace in this process, if its code has set up a provider or the OTEL_ variables name one."""
    global tracer
    exporter = _exporter_name()
    if not exporter and "opentelemetry.trace" not in sys.modules:
        return
    from opentelemetry import trace

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        if not (provider := exporter and _provider(exporter)):
            return
        trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("fanout")


def flush() -> None:
    """For a process that ends without running its exit handlers."""
    if tracer:
        from opentelemetry import trace

        getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()


def current_traceparent() -> str | None:
    """That of the current span, in a program that traces."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


def begin(name: str, kind: str, traceparent: str | None, attributes: dict[str, Any]) -> "Span":
    """Start a span under `traceparent`. It needs `tracer`."""
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    assert tracer
    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
    return tracer.start_span(name, parent, SpanKind[kind], attributes)


@contextmanager
def dispatching(traceparent: str | None, tasks: int) -> Iterator[str | None]:
    """Gives the parent of a new fan-out's runs: a span of its own, or else the caller's."""
    traceparent = traceparent or current_traceparent()
    if not tracer:
        yield traceparent
        return
    from opentelemetry.trace import use_span

    span = begin("dispatch", "PRODUCER", traceparent, {"fanout.tasks": tasks})
    with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        yield current_traceparent()


def _exporter_name() -> str | None:
    variable = os.environ.get
    name = variable("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(variable, ENDPOINTS)) else "none")
    if name == "none" or variable("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if name != "otlp":
        return name
    protocol = variable(
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    )
    return "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"


def _provider(exporter: str) -> Any:
    from importlib.metadata import entry_points

    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    for entry in entry_points(group="opentelemetry_traces_exporter", name=exporter):
        resource = Resource.create({SERVICE_NAME: "fanout"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(entry.load()()))
        return provider
    logger.warning("No traces are sent: install OpenTelemetry's exporter %r.", exporter)
    return None
