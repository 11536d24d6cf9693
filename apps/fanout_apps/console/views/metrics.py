"""The figures, and small bar charts that are drawn on the server to refresh with the page."""

from dataclasses import dataclass
from datetime import UTC, datetime

from django.http import HttpResponse

from fanout_apps.console.pages import Request, show
from fanout_apps.console.rendering import render
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.models import Fanout
from fanout_apps.telemetry.metrics import Window, measure, series

SPANS = {"30 s": 30, "10 min": 600, "1 h": 3600}
WINDOWS = {"1 h": 3600, "6 h": 6 * 3600, "24 h": 24 * 3600, "7 d": 7 * 24 * 3600}
STEPS = 30
# Title, field of a point, unit, tone, and how the steps make the headline.
CHARTS = (
    ("Runs completed", "completed", "runs", "completed", sum),
    ("Longest queue wait", "queue_seconds", "seconds", "waiting", max),
    ("Runs failed", "failed", "runs", "failed", sum),
    ("Spend", "cost_usd", "usd", "running", sum),
    ("Tokens saved", "tokens_saved", "tokens", "completed", sum),
)


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    tone: str
    headline: float
    peak: float
    steps: list[tuple[datetime, float]]


def metrics(request: Request) -> HttpResponse:
    span = _chosen_span(request) or "1 h"
    everything = request.viewer.sees_all and not request.GET.get("tenant")
    measured = measure(_window(request, span), everything=everything)
    return show(
        request,
        "metrics",
        "Metrics",
        windows=WINDOWS,
        window=span,
        health=measured.health,
        figures=sorted(measured.figures, key=lambda each: each.target is None),
    )


def drawn_charts(request: Request) -> HttpResponse:
    """Charts are loaded separately, so that no page waits while a busy hour is summed."""
    span = _chosen_span(request) or _fitting_span(request.viewer)
    drawn = _charts(_window(request, span))
    return render(request, "console/parts/charts.html", {"charts": drawn, "window": span})


def _window(request: Request, span: str) -> Window:
    viewer, name = request.viewer, request.GET.get("tenant")
    return Window([viewer.tenant(name).id] if name else viewer.tenants, (SPANS | WINDOWS)[span])


def _chosen_span(request: Request) -> str | None:
    return span if (span := request.GET.get("window")) in WINDOWS else None


def _fitting_span(viewer: Viewer) -> str:
    """An hour, or less if all work so far is so recent that it would fill only one bar."""
    first = viewer.rows(Fanout).order_by("id").values_list("created_at", flat=True).first()
    age = (datetime.now(UTC) - first).total_seconds() if first else 0
    return next((words for words, seconds in SPANS.items() if 0 < age < seconds), "1 h")


def _charts(window: Window) -> list[Chart]:
    points = series(window, STEPS)
    drawn = []
    for title, field, unit, tone, combine in CHARTS:
        values = [getattr(point, field) for point in points]
        headline = round(combine(values)) if unit == "runs" else combine(values)
        steps = [(point.at, value) for point, value in zip(points, values, strict=True)]
        drawn.append(Chart(title, unit, tone, headline, max(values), steps))
    return drawn
