"""The overview, which leads with what needs attention, and the way from any id to its page."""

import re
from datetime import timedelta

from django.db.models.functions import Now
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from fanout_apps.console.pages import Request, show
from fanout_apps.console.stuck import among, stuck_fanouts
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.fleet import lost_workers
from fanout_apps.console.views.questions import asked_of
from fanout_apps.fanouts import outbox
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import ApiKey, TenantOwned

SHOWN = 6
LAGGING_SECONDS = 60
RECENT = timedelta(hours=1)
PUBLIC_ID = re.compile(r"(fan|run|exe|apr)_[0-9a-f]{32}|(key|hook)_[0-9a-f]{12}")
ROUTES = {
    "fan": "fanout_console:fanout",
    "run": "fanout_console:run",
    "exe": "fanout_console:execution",
    "apr": "fanout_console:approval",
}
ON_TENANT_PAGE: dict[str, type[TenantOwned]] = {"key": ApiKey, "hook": Webhook}


def home(request: Request) -> HttpResponse:
    viewer = request.viewer
    stuck = stuck_fanouts(viewer)
    # Those that wait for an approval are listed as their approvals.
    keys = [key for key, why in stuck.items() if why.code != "awaiting_approval"]
    roots = list(
        viewer.rows(Fanout).filter(among(keys), parent_run=None).order_by("id")[: SHOWN + 1]
    )
    pending = viewer.approvals().filter(tenant__in=viewer.tenants, status="pending")
    waiting = list(pending.defer("proposal").order_by("id")[: SHOWN + 1])
    questions = list(asked_of(viewer).order_by("id")[: SHOWN + 1])
    refusals = Event.all_tenants.filter(
        tenant__in=viewer.tenants, kind="agent.limit.refused", at__gt=Now() - RECENT
    )
    return show(
        request,
        "home",
        "Overview",
        live=True,
        stuck=stuck,
        stuck_rows=roots[:SHOWN],
        more_stuck=len(roots) > SHOWN,
        waiting=waiting[:SHOWN],
        more_waiting=len(waiting) > SHOWN,
        questions=questions[:SHOWN],
        more_questions=len(questions) > SHOWN,
        lost=list(lost_workers(viewer)[:SHOWN]),
        refusals=list(refusals.order_by("tenant", "-at").distinct("tenant")[:SHOWN]),
        lags=_lags(viewer),
        recent=viewer.rows(Fanout).filter(depth=1).select_related("root").order_by("-id")[:SHOWN],
    )


def _lags(viewer: Viewer) -> list[tuple[str, outbox.Lag]]:
    lags = outbox.lag(*viewer.tenants) if viewer.tenants else {}
    return [
        (consumer.partition(":")[0], lag)
        for consumer, lag in sorted(lags.items())
        if lag.oldest_seconds > LAGGING_SECONDS
    ][:SHOWN]


def go(request: Request, public_id: str) -> HttpResponse:
    if not PUBLIC_ID.fullmatch(public_id):
        raise Http404
    kind = public_id.partition("_")[0]
    if kind in ROUTES:
        return redirect(ROUTES[kind], public_id)
    row = get_object_or_404(request.viewer.rows(ON_TENANT_PAGE[kind]), public_id=public_id)
    return redirect("fanout_console:tenant", request.viewer.tenants[row.tenant_id].name)
