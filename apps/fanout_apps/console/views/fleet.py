"""Workers and capabilities. Staff see those that can serve their tenants."""

from datetime import timedelta

from django.db.models import Count, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse

from fanout_apps.console.pages import PAGE_SIZE, Request, show
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.models import Run, Worker

LOST_FOR = timedelta(hours=1)
SHOWN_WORKERS = 200


def workers(request: Request) -> HttpResponse:
    viewer = request.viewer
    stopped = _serving(viewer, Worker.objects.filter(ended_at__gt=Now() - LOST_FOR))
    return show(
        request,
        "workers",
        "Workers",
        live=True,
        groups={
            "lost": list(lost_workers(viewer)[:PAGE_SIZE]),
            "live": list(_serving(viewer, Worker.live.order_by("name"))[:SHOWN_WORKERS]),
            "stopped": list(stopped.order_by("-ended_at")[:PAGE_SIZE]),
        },
        running=_running_by(viewer, "claimed_by"),
    )


def capabilities(request: Request) -> HttpResponse:
    return show(
        request,
        "capabilities",
        "Capabilities",
        live=True,
        workers=dict(Worker.live.offers()),
        running=_running_by(request.viewer, "capability"),
    )


def lost_workers(viewer: Viewer) -> QuerySet[Worker]:
    """Those that fell silent in the last hour without saying that they had stopped."""
    silent = Worker.objects.filter(ended_at=None, seen_at__gt=Now() - LOST_FOR)
    return _serving(viewer, silent.exclude(id__in=Worker.live.all())).order_by("-seen_at")


def _serving(viewer: Viewer, rows: QuerySet[Worker]) -> QuerySet[Worker]:
    if viewer.sees_all:
        return rows
    return rows.filter(capability_ids__overlap=list(viewer.capabilities))


def _running_by(viewer: Viewer, column: str) -> dict[object, int]:
    running = viewer.rows(Run).filter(status="running")
    return dict(running.values_list(column).annotate(Count("id")))
