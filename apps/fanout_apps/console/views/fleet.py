"""Workers and holds. Staff see those that can serve their tenants."""

from itertools import chain

from django.db.models import Count, Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse

from fanout_apps.console.pages import PAGE_SIZE, Request, show
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.models import Run, Throttle, Worker
from fanout_apps.fanouts.transitions.holds import list_all
from fanout_apps.telemetry.health import RECENT
from fanout_platform.contracts.admin import Hold

SHOWN_WORKERS = 200


def workers(request: Request) -> HttpResponse:
    viewer = request.viewer
    lately = Worker.objects.filter(ended_at__gt=Now() - RECENT).order_by("-ended_at")
    ended = _serving(viewer, lately)
    groups = {
        "crashed": list(ended.exclude(crash=None)[:PAGE_SIZE]),
        "lost": list(_serving(viewer, Worker.objects.lost()).order_by("-seen_at")[:PAGE_SIZE]),
        "live": list(_serving(viewer, Worker.live.order_by("name"))[:SHOWN_WORKERS]),
        "stopped": list(ended.filter(crash=None)[:PAGE_SIZE]),
    }
    runs = viewer.rows(Run).filter(status="running")
    held = dict(runs.values_list("claimed_by").annotate(Count("id")))
    # A worker that claims ahead holds more for a moment, but the code of those has ended.
    running = {each.id: min(held.get(each.id, 0), each.slots) for each in chain(*groups.values())}
    return show(request, "workers", "Workers", live=True, groups=groups, running=running)


def holds(request: Request) -> HttpResponse:
    viewer = request.viewer
    held = viewer.throttles().filter(hold_until__gt=Now()).order_by("-hold_until")
    throttles = {each.key: each for each in held[: PAGE_SIZE + 1]}
    found = list_all(list(throttles)[:PAGE_SIZE], list(viewer.tenants))
    return show(
        request,
        "holds",
        "Holds",
        live=True,
        holds=[_as_seen(viewer, each, throttles[each.limit_key]) for each in found],
        more=len(throttles) > PAGE_SIZE,
    )


def _as_seen(viewer: Viewer, hold: Hold, throttle: Throttle) -> dict[str, object]:
    owner = throttle.tenant_id
    return dict(hold) | {
        "throttle": throttle,
        "capabilities": [c for c in viewer.capabilities.values() if c.throttle_id == throttle.id],
        "may_lift": viewer.may_in("operate", owner) if owner else viewer.sees_all,
    }


def _serving(viewer: Viewer, rows: QuerySet[Worker]) -> QuerySet[Worker]:
    if viewer.sees_all:
        return rows
    shared = Q(tenant=None, capability_ids__overlap=list(viewer.capabilities))
    return rows.filter(shared | Q(tenant__in=viewer.tenants))
