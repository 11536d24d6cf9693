"""The figures in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from fanout_platform.contracts.health import HealthState
from fanout_platform.contracts.insight import Metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATE = "1 if the health verdict gives this state, and 0 if not"
REASON = "How many things a reason for the verdict concerns"
HEALTHY = "1 if the figure meets its healthy value, and 0 if not"


def exposition(by_tenant: Mapping[str, Metrics]) -> bytes:
    """Each figure covers a window, so none is a counter, and any web process gives the same."""
    families: dict[str, Metric] = {}
    for tenant, metrics in by_tenant.items():
        for name, title, labels, value in _samples(metrics):
            family = families.setdefault(name, Metric(name, title, "gauge"))
            family.add_sample(name, {"tenant": tenant, **labels}, value)
    return generate_latest(SimpleNamespace(collect=families.values))


def _samples(metrics: Metrics) -> Iterator[tuple[str, str, dict[str, str], float]]:
    yield "fanout_window_seconds", "The time that the figures cover", {}, metrics.window_seconds
    for state in get_args(HealthState):
        yield "fanout_health", STATE, {"state": state}, state == metrics.health.state
    counts: Counter[tuple[str, str]] = Counter()
    for reason in metrics.health.reasons:
        counts[reason.code, reason.severity] += reason.count
    for (code, severity), count in counts.items():
        yield "fanout_health_reason", REASON, {"code": code, "severity": severity}, count
    for figure in metrics.figures:
        if figure.value is not None:
            yield f"fanout_{figure.name}", figure.title, figure.labels, figure.value
        if figure.healthy is not None:
            yield "fanout_healthy", HEALTHY, {"figure": figure.name}, figure.healthy
