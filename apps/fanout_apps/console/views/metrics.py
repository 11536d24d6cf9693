from django.http import HttpResponse

from fanout_apps.console.actions.base import named
from fanout_apps.console.charts import charts
from fanout_apps.console.pages import Request, show
from fanout_apps.telemetry.metrics import measure
from fanout_apps.telemetry.windows import Window

WINDOWS = {"1 h": 3600, "6 h": 6 * 3600, "24 h": 24 * 3600, "7 d": 7 * 24 * 3600}


def metrics(request: Request) -> HttpResponse:
    tenants = request.viewer.tenants
    name, span = request.GET.get("tenant"), request.GET.get("window", "")
    span = span if span in WINDOWS else "1 h"
    window = Window([named(tenants, name).id] if name else tenants, WINDOWS[span])
    return show(
        request,
        "metrics",
        "Metrics",
        windows=WINDOWS,
        window=span,
        charts=charts(window),
        figures=sorted(measure(window).figures, key=lambda each: each.target is None),
    )
