"""The first page: what needs attention, then how things are going."""

from datetime import timedelta

from django.db.models.functions import Now
from django.http import HttpResponse

from fanout_apps.console.charts import charts
from fanout_apps.console.pages import Request, show
from fanout_apps.console.stuck import stuck_fanouts
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.fleet import lost_workers
from fanout_apps.fanouts import outbox
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.telemetry.windows import Window

SHOWN = 6
LAGGING_SECONDS = 60
RECENT = timedelta(hours=1)


def home(request: Request) -> HttpResponse:
    viewer = request.viewer
    stuck = stuck_fanouts(viewer)
    top_level = viewer.rows(Fanout).filter(depth=1)
    refusals = Event.all_tenants.filter(
        tenant__in=viewer.tenants, kind="agent.limit.refused", at__gt=Now() - RECENT
    )
    return show(
        request,
        "home",
        "Overview",
        live=True,
        stuck=stuck,
        stuck_rows=list(top_level.filter(id__in=stuck).order_by("id")[:SHOWN]),
        stuck_count=top_level.filter(id__in=stuck).count(),
        lost=list(lost_workers(viewer)[:SHOWN]),
        refusals=list(refusals.order_by("tenant", "-at").distinct("tenant")[:SHOWN]),
        lags=_lags(viewer),
        charts=charts(Window(viewer.tenants, RECENT.total_seconds())),
        recent=top_level.order_by("-id")[:SHOWN],
    )


def _lags(viewer: Viewer) -> list[tuple[str, outbox.Lag]]:
    lags = outbox.lag(*viewer.tenants) if viewer.tenants else {}
    return [
        (consumer.partition(":")[0], lag)
        for consumer, lag in sorted(lags.items())
        if lag.oldest_seconds > LAGGING_SECONDS
    ][:SHOWN]
