"""From any public id to its page."""

import re

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from fanout_apps.console.pages import Request
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import ApiKey, TenantOwned

PUBLIC_ID = re.compile(r"(fan|run|exe|apr)_[0-9a-f]{32}|(key|hook)_[0-9a-f]{12}")
ROUTES = {
    "fan": "admin:fanout",
    "run": "admin:run",
    "exe": "admin:execution",
    "apr": "admin:approval",
}
ON_TENANT_PAGE: dict[str, type[TenantOwned]] = {"key": ApiKey, "hook": Webhook}


def go(request: Request, public_id: str) -> HttpResponse:
    if not PUBLIC_ID.fullmatch(public_id):
        raise Http404
    kind = public_id.partition("_")[0]
    if kind in ROUTES:
        return redirect(ROUTES[kind], public_id)
    row = get_object_or_404(request.viewer.rows(ON_TENANT_PAGE[kind]), public_id=public_id)
    return redirect("admin:tenant", request.viewer.tenants[row.tenant_id].name)
