"""The overview, which leads with the health verdict, and the way from any id to its page."""

import re

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from fanout_apps.console.pages import Request, show
from fanout_apps.console.stuck import among, by_fanout
from fanout_apps.console.views.questions import asked_of
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries.stuck import find_stuck
from fanout_apps.telemetry.health import assess
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import ApiKey, TenantOwned

SHOWN = 6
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
    held = find_stuck(viewer.tenants)
    stuck = by_fanout(held)
    # Those that wait for an approval are listed as their approvals.
    keys = [key for key, why in stuck.items() if why.code != "awaiting_approval"]
    roots = list(
        viewer.rows(Fanout).filter(among(keys), parent_run=None).order_by("id")[: SHOWN + 1]
    )
    pending = viewer.approvals().filter(tenant__in=viewer.tenants, status="pending")
    waiting = list(pending.defer("proposal").order_by("id")[: SHOWN + 1])
    questions = list(asked_of(viewer).order_by("id")[: SHOWN + 1])
    return show(
        request,
        "home",
        "Overview",
        live=True,
        health=assess(viewer.tenants.values(), everything=viewer.sees_all, stuck=held),
        stuck=stuck,
        stuck_rows=roots[:SHOWN],
        more_stuck=len(roots) > SHOWN,
        waiting=waiting[:SHOWN],
        more_waiting=len(waiting) > SHOWN,
        questions=questions[:SHOWN],
        more_questions=len(questions) > SHOWN,
        recent=viewer.rows(Fanout).filter(depth=1).select_related("root").order_by("-id")[:SHOWN],
    )


def go(request: Request, public_id: str) -> HttpResponse:
    if not PUBLIC_ID.fullmatch(public_id):
        raise Http404
    kind = public_id.partition("_")[0]
    if kind in ROUTES:
        return redirect(ROUTES[kind], public_id)
    row = get_object_or_404(request.viewer.rows(ON_TENANT_PAGE[kind]), public_id=public_id)
    return redirect("fanout_console:tenant", request.viewer.tenants[row.tenant_id].name)
